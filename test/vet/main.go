// Command vet type-checks packages and runs the checks of `go vet` on them, from
// source. For another GOOS that takes seconds, where `go vet` would first compile
// every dependency.
package main

import (
	"golang.org/x/tools/go/analysis/multichecker"
	"golang.org/x/tools/go/analysis/suite/vet"
)

func main() { multichecker.Main(vet.Suite...) }
