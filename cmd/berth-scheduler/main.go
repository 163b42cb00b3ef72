// Command berth-scheduler keeps kube-scheduler from sending a pod to a machine that will refuse it.
package main

import (
	"os"

	"github.com/berth/berth/internal/cli/schedulercli"
)

func main() { os.Exit(schedulercli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
