//go:build release && linux

// Package release tests berth as people get it: from the chart, a package or a git URL.
// `make test-cluster` and `make test-install` run it.
package release

import (
	"path/filepath"
	"testing"

	"github.com/berth/berth/test/controlplane"
)

const module = "github.com/berth/berth"

// source is the top of the checkout.
var source = must(filepath.Abs("../.."))

type shell = controlplane.Shell

var eventually = controlplane.Eventually

func toJSON[T any](value T) string { return controlplane.JSON(value) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}
