// Command kubectl-berth is the kubectl plugin.
package main

import (
	"os"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // The same ways to log in as kubectl has.

	"github.com/berth/berth/internal/kubectl"
)

func main() { os.Exit(kubectl.Main(os.Args, os.Stdin, os.Stdout, os.Stderr)) }
