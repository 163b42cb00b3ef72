//go:build linux

package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berth/berth/test/lab/internal/guests"
)

// installPackage tests what buildRelease makes.
const installPackage = labPackage + "/install"

// getsRelease leaves out guests without systemd, for which neither the package nor the chart's defaults are made.
func getsRelease(guest guests.Guest) bool { return guest.Kubernetes && guest.Systemd }

// buildRelease fills dir with berth as people get it: the packages, the image and the chart's DaemonSet.
func buildRelease(ctx context.Context, dir string, guest guests.Guest) error {
	log.Print("building the packages and the image")
	packages := command(ctx, "", "deploy/dist.sh", "linux/amd64")
	image := command(ctx, "", "deploy/image.sh", guests.Repository, guests.Version, filepath.Join(dir, guests.ImageFile))
	for _, script := range []*exec.Cmd{packages, image} {
		// Trimmed paths would need a build cache of their own.
		script.Env = append(script.Env, "TRIMPATH=false", "DIST="+dir, "VERSION="+guests.Version)
		if _, err := output(script); err != nil {
			return err
		}
	}
	tools, err := output(command(ctx, "", "deploy/tool.sh", "cluster"))
	if err != nil {
		return err
	}
	rendered, err := output(command(ctx, "", filepath.Join(strings.TrimSpace(string(tools)), "helm"),
		"template", "berth", "deploy/helm/berth", "--show-only=templates/daemonset.yaml", "--values=test/lab/install/values.yaml",
		"--set=runtime="+string(guest.Runtime)+",image.repository="+guests.Repository+",image.tag="+guests.Version))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, guests.DaemonSetFile), rendered, 0o644)
}
