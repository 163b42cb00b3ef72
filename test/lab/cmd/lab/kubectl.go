//go:build linux

package main

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
)

// addKubectl puts kubectl and the plugin into a guest's programs, if their tests are to run.
func (j jobDisks) addKubectl(ctx context.Context, bin string, packages []testPackage) error {
	if j.short || !slices.ContainsFunc(packages, func(p testPackage) bool { return p.ImportPath == labPackage+"/kubectl" }) {
		return nil
	}
	tools, err := output(command(ctx, "", "deploy/tool.sh", "cluster"))
	if err != nil {
		return err
	}
	if err := execute(ctx, "", "cp", "--dereference", filepath.Join(strings.TrimSpace(string(tools)), "kubectl"), bin); err != nil {
		return err
	}
	return execute(ctx, "", "go", "build", "-ldflags=-s -w", "-o", bin+"/", "./cmd/kubectl-berth")
}
