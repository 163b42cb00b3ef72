//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/berth/berth/test/lab/internal/guests"
)

const containerdModule = "test/lab/containerd"

var (
	condaPackages = []string{"kubernetes-node=1.34", "kubernetes-server=1.34", "runc=1.4", "etcd"}
	// condaFiles is all of them that the guest needs. Debian 12's libseccomp is too old for this runc.
	condaFiles = []string{"bin/kubelet", "bin/kube-apiserver", "bin/kube-scheduler", "bin/etcd", "bin/runc", "lib/libseccomp.so.2"}
)

// kubernetesDisk returns an image with the programs of a one-node cluster, and its container images.
func kubernetesDisk(ctx context.Context, runtime guests.Runtime, busybox string) (string, error) {
	conda, err := condaPrograms(ctx)
	if err != nil {
		return "", err
	}
	build := buildContainerd
	if runtime == guests.CRIO {
		build = buildCRIO
	}
	programs, err := build(ctx)
	if err != nil {
		return "", err
	}
	dir, err := cached(ctx, "kubernetes", []string{conda, programs, fmt.Sprint(imageCommands)}, func(out, scratch string) error {
		tree := filepath.Join(scratch, "tree")
		if err := errors.Join(os.CopyFS(tree, os.DirFS(conda)), os.CopyFS(filepath.Join(tree, "bin"), os.DirFS(programs))); err != nil {
			return err
		}
		if err := writeImages(ctx, filepath.Join(tree, "images.tar"), busybox, scratch); err != nil {
			return err
		}
		return makeDisk(ctx, filepath.Join(out, "kubernetes.img"), tree)
	})
	return filepath.Join(dir, "kubernetes.img"), err
}

func condaPrograms(ctx context.Context) (string, error) {
	return cached(ctx, "conda", slices.Concat(condaPackages, condaFiles), func(out, scratch string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return fmt.Errorf("the Kubernetes guests take their programs from conda-forge: %w", err)
		}
		prefix := filepath.Join(scratch, "prefix")
		create := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
		if err := execute(ctx, "", "micromamba", append(create, condaPackages...)...); err != nil {
			return err
		}
		return execute(ctx, prefix, "cp", append([]string{"--dereference", "--parents", "--target-directory", out}, condaFiles...)...)
	})
}

// buildContainerd builds from source, as neither Debian 12 nor conda-forge has version 2.
func buildContainerd(ctx context.Context) (string, error) {
	pins, err := os.ReadFile(filepath.Join(containerdModule, "go.mod"))
	if err != nil {
		return "", err
	}
	flags := []string{"build", "-trimpath", "-buildvcs=false", "-tags=no_btrfs,no_devmapper,no_zfs,no_aufs", "-ldflags=-s -w"}
	return cached(ctx, "containerd", append([]string{string(pins)}, flags...), func(out, _ string) error {
		return execute(ctx, containerdModule, "go", append(flags, "-o", out+"/", "tool")...)
	})
}

// imageCommands gives each container image its command, in JSON. All hold only busybox.
var imageCommands = [][2]string{{"busybox", `["sh"]`}, {"pause", `["sleep","2147483647"]`}}

// writeImages writes an archive in the form of `docker save`.
func writeImages(ctx context.Context, archive, busybox, scratch string) error {
	content, staging := filepath.Join(scratch, "layer"), filepath.Join(scratch, "images")
	if err := errors.Join(makeDirs(scratch, "layer/bin", "images"), os.Link(busybox, filepath.Join(content, "bin/busybox")), linkApplets(ctx, content)); err != nil {
		return err
	}
	layer, err := output(command(ctx, content, "tar", "-c", "--owner=0", "--group=0", "bin"))
	if err != nil {
		return err
	}
	members, manifest := map[string]string{"layer.tar": string(layer)}, ""
	for _, image := range imageCommands {
		name, cmd := image[0], image[1]
		members[name+".json"] = fmt.Sprintf(`{"os": "linux", "architecture": "amd64", "config": {"Cmd": %s, "Env": ["PATH=/bin"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, cmd, sha256.Sum256(layer))
		manifest += fmt.Sprintf(`,{"RepoTags": ["localhost/%s:lab"], "Config": "%[1]s.json", "Layers": ["layer.tar"]}`, name)
	}
	members["manifest.json"] = "[" + manifest[1:] + "]"
	args := []string{"-cf", archive}
	for name, data := range members {
		if err := os.WriteFile(filepath.Join(staging, name), []byte(data), 0o644); err != nil {
			return err
		}
		args = append(args, name)
	}
	return execute(ctx, staging, "tar", args...)
}
