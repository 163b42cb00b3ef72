//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var kernelModules = []string{"virtio_pci", "virtio_blk", "virtio_rng", "virtio_net", "overlay"}

// kernel returns a folder with vmlinux and initrd.
func kernel(ctx context.Context, series, busybox string) (string, error) {
	script, err := files.ReadFile("files/init")
	if err != nil {
		return "", err
	}
	return cached(ctx, "linux-"+series, append([]string{string(script)}, kernelModules...), func(out, scratch string) error {
		apt, err := newApt(ctx, scratch, "")
		if err != nil {
			return err
		}
		name, err := apt.newestKernel(ctx, series)
		if err != nil {
			return err
		}
		tree, initramfs := filepath.Join(scratch, "tree"), filepath.Join(scratch, "initramfs")
		if err := makeDirs(scratch, "tree", "initramfs/bin", "initramfs/dev", "initramfs/root", "initramfs/modules"); err != nil {
			return err
		}
		if err := apt.unpack(ctx, tree, "download", name); err != nil {
			return err
		}
		image := filepath.Join(tree, "boot", "vmlinuz-"+strings.TrimPrefix(name, "linux-image-"))
		if err := errors.Join(
			unpackKernel(ctx, image, filepath.Join(out, "vmlinux")),
			copyModules(ctx, tree, filepath.Join(initramfs, "modules")),
			os.Link(busybox, filepath.Join(initramfs, "bin/busybox")),
			os.WriteFile(filepath.Join(initramfs, "init"), script, 0o755),
		); err != nil {
			return err
		}
		names, err := output(command(ctx, initramfs, "find", "."))
		if err != nil {
			return err
		}
		_, err = filter(ctx, names, initramfs, "cpio", "-o", "-H", "newc", "-R", "0:0", "-O", filepath.Join(out, "initrd"))
		return err
	})
}

// unpackKernel takes the ELF kernel out of a bzImage, which would otherwise
// unpack itself under emulation at every boot.
func unpackKernel(ctx context.Context, bzImage, vmlinux string) error {
	// Fields of the x86 boot protocol's header.
	const setupSectors, payloadOffset, payloadLength = 0x1f1, 0x248, 0x24c
	image, err := os.ReadFile(bzImage)
	if err != nil {
		return err
	}
	start := (int(image[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	// The last four bytes are the unpacked size.
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - 4
	elf, err := decompress(ctx, image[start:end])
	if err != nil {
		return err
	}
	return os.WriteFile(vmlinux, elf, 0o644)
}

func decompress(ctx context.Context, data []byte) ([]byte, error) {
	for magic, program := range map[string]string{"\x02\x21\x4c\x18": "lz4", "\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd"} {
		if bytes.HasPrefix(data, []byte(magic)) {
			return filter(ctx, data, "", program, "-dc")
		}
	}
	if !bytes.HasPrefix(data, []byte("\x7fELF")) {
		return nil, fmt.Errorf("unknown compression, starting with %.6q", data)
	}
	return data, nil
}

var moduleDependencies = regexp.MustCompile("\x00depends=([^\x00]*)")

// copyModules writes kernelModules and what they need, numbered in the order of loading.
func copyModules(ctx context.Context, tree, dir string) error {
	paths := map[string]string{}
	err := filepath.WalkDir(tree, func(path string, _ fs.DirEntry, err error) error {
		if name, _, ok := strings.Cut(filepath.Base(path), ".ko"); ok {
			paths[strings.ReplaceAll(name, "-", "_")] = path
		}
		return err
	})
	if err != nil {
		return err
	}
	var order []string
	var add func(names []string) error
	add = func(names []string) error {
		for _, name := range names {
			path := paths[strings.ReplaceAll(name, "-", "_")]
			if path == "" || slices.Contains(order, path) {
				continue // Built in, or already there.
			}
			module, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			if module, err = decompress(ctx, module); err != nil {
				return err
			}
			if match := moduleDependencies.FindSubmatch(module); match != nil {
				if err := add(strings.Split(string(match[1]), ",")); err != nil {
					return err
				}
			}
			order = append(order, path)
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%02d-%s.ko", len(order), name)), module, 0o644); err != nil {
				return err
			}
		}
		return nil
	}
	return add(kernelModules)
}
