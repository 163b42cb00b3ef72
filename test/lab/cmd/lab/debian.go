//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// apt fetches from the host's Debian sources with lists of its own, so it needs
// no privilege and does not care what the host has installed.
type apt struct {
	dir string
	// sources are the options that replace the host's sources, if any.
	sources []string
}

// newApt is for the release of this code name, or for the host's if that is empty.
func newApt(ctx context.Context, scratch, release string) (a apt, err error) {
	a.dir = filepath.Join(scratch, "apt")
	if err := makeDirs(a.dir, "lists/partial", "archives/partial"); err != nil {
		return a, err
	}
	if release != "" {
		if a.sources, err = a.sourcesOf(ctx, release); err != nil {
			return a, err
		}
	}
	_, err = a.run(ctx, "apt-get", "update")
	return a, err
}

// sourcesOf takes another release from the mirror that the host uses.
func (a apt) sourcesOf(ctx context.Context, release string) ([]string, error) {
	listed, err := a.run(ctx, "apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", "Release: bookworm", "Component: main")
	if err != nil {
		return nil, err
	}
	mirrors := strings.Fields(string(listed))
	if len(mirrors) == 0 {
		return nil, errors.New("apt has no source of Debian 12, whose mirror the lab needs")
	}
	list := filepath.Join(a.dir, "sources.list")
	line := fmt.Sprintf("deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n", mirrors[0], release)
	return []string{"-o", "Dir::Etc::SourceList=" + list, "-o", "Dir::Etc::SourceParts=/dev/null"}, os.WriteFile(list, []byte(line), 0o644)
}

func (a apt) run(ctx context.Context, program string, args ...string) ([]byte, error) {
	return output(command(ctx, filepath.Join(a.dir, "archives"), program, slices.Concat([]string{
		"-o", "Dir::State=" + a.dir, "-o", "Dir::State::status=/dev/null", "-o", "Dir::Cache=" + a.dir,
		"-o", "APT::Architecture=amd64", "-o", "Acquire::Languages=none", "-o", "Acquire::Retries=3",
		"-o", "Debug::NoLocking=true",
	}, a.sources, args)...))
}

// newestKernel names the latest package of a series: Debian drops older ones.
// The cloud flavour has what the tests need and fewer drivers to start.
func (a apt) newestKernel(ctx context.Context, series string) (string, error) {
	prefix := "linux-image-" + series + "."
	listed, err := a.run(ctx, "apt-cache", "pkgnames", prefix)
	if err != nil {
		return "", err
	}
	names := slices.DeleteFunc(strings.Fields(string(listed)), func(name string) bool {
		return !strings.HasSuffix(name, "-cloud-amd64")
	})
	if len(names) == 0 {
		return "", fmt.Errorf("apt knows no %s*-cloud-amd64; the lab needs the sources of Debian 12, with its security updates", prefix)
	}
	return slices.MaxFunc(names, func(a, b string) int { return slices.Compare(numbersIn(a), numbersIn(b)) }), nil
}

var digits = regexp.MustCompile(`[0-9]+`)

func numbersIn(name string) []int {
	var numbers []int
	for _, text := range digits.FindAllString(name, -1) {
		number, _ := strconv.Atoi(text) // At worst it is too large, and then sorts last.
		numbers = append(numbers, number)
	}
	return numbers
}

// unpack runs an apt-get command that downloads, and unpacks all that it got
// into dir. No maintainer script runs.
func (a apt) unpack(ctx context.Context, dir string, download ...string) error {
	if _, err := a.run(ctx, "apt-get", download...); err != nil {
		return err
	}
	debs, err := filepath.Glob(filepath.Join(a.dir, "archives", "*.deb"))
	if err != nil {
		return err
	}
	for _, deb := range debs {
		archive, err := output(command(ctx, "", "dpkg-deb", "--fsys-tarfile", deb))
		if err != nil {
			return err
		}
		if _, err := filter(ctx, archive, dir, "tar", "-x", "--keep-directory-symlink", "--no-same-owner", "--no-same-permissions"); err != nil {
			return err
		}
	}
	return nil
}
