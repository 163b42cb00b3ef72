//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// hostTools gives the Debian package of each program that the driver runs.
var hostTools = map[string]string{
	"qemu-system-x86_64": "qemu-system-x86",
	"mke2fs":             "e2fsprogs",
	"cpio":               "cpio",
	"lz4":                "lz4",
	"xz":                 "xz-utils",
	"zstd":               "zstd",
}

func installHostTools(ctx context.Context) error {
	// mke2fs needs no privilege, but lies outside an ordinary user's PATH.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return err
	}
	var missing []string
	for program, pkg := range hostTools {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, pkg)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	if os.Geteuid() != 0 {
		return fmt.Errorf("programs are missing; run: sudo apt-get install %s", strings.Join(missing, " "))
	}
	log.Printf("installing %s", strings.Join(missing, " "))
	if err := execute(ctx, "", "apt-get", "update"); err != nil {
		return err
	}
	return execute(ctx, "", "apt-get", append([]string{"install", "-y", "--no-install-recommends"}, missing...)...)
}

// command prepares a program to run in dir. Whatever it builds is for the guest.
func command(ctx context.Context, dir, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64", "GOAMD64=v1", "DEBIAN_FRONTEND=noninteractive")
	return cmd
}

// output returns a program's standard output; an error quotes its standard error.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}

func execute(ctx context.Context, dir, program string, args ...string) error {
	_, err := output(command(ctx, dir, program, args...))
	return err
}

// filter passes input through a program.
func filter(ctx context.Context, input []byte, dir, program string, args ...string) ([]byte, error) {
	cmd := command(ctx, dir, program, args...)
	cmd.Stdin = bytes.NewReader(input)
	return output(cmd)
}

func makeDirs(root string, names ...string) error {
	for _, name := range names {
		if err := os.MkdirAll(filepath.Join(root, name), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// makeDisk writes a sparse ext4 image of a folder.
func makeDisk(ctx context.Context, image, dir string) error {
	return execute(ctx, "", "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-E", "root_owner=0:0", "-d", dir, image, "4G")
}
