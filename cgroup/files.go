package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// MissingError names something that the kernel, or one cgroup, does not offer.
// It matches errors.ErrUnsupported.
type MissingError struct {
	Feature string
	// Since is the first version of Linux that has the feature.
	Since string
	// Where is the cgroup that lacks it, if the kernel may not.
	Where string
}

func (e *MissingError) Error() string {
	if e.Where != "" {
		return fmt.Sprintf("%s lacks %s (in Linux since %s, where enabled)", e.Where, e.Feature, e.Since)
	}
	return fmt.Sprintf("this system lacks %s (in Linux since %s, where enabled)", e.Feature, e.Since)
}

// Unwrap returns errors.ErrUnsupported.
func (*MissingError) Unwrap() error { return errors.ErrUnsupported }

var controllerSince = map[Version]map[Controller]string{
	V1: {Cpuset: "2.6.24", CPU: "2.6.24", Memory: "2.6.25", HugeTLB: "3.6"},
	V2: {Cpuset: "5.0", CPU: "4.15", Memory: "4.5", HugeTLB: "5.6"},
}

// Require returns a *MissingError unless the group has a folder for the controller.
func (g Group) Require(c Controller) error {
	if g.Has(c) {
		return nil
	}
	return g.missing(c, "")
}

func (g Group) missing(c Controller, where string) error {
	version := cmp.Or(g.Version, V2)
	return &MissingError{fmt.Sprintf("the cgroup v%d %s controller", version, c), controllerSince[version][c], where}
}

// pick returns the name that a file has in the group's version.
func (g Group) pick(v1, v2 string) string {
	if g.Version == V1 {
		return v1
	}
	return v2
}

func (g Group) read(c Controller, file string) (string, error) {
	if err := g.Require(c); err != nil {
		return "", err
	}
	text, err := readFile(filepath.Join(g.Dirs[c], file))
	return strings.TrimSpace(string(text)), g.explain(c, err)
}

func (g Group) write(c Controller, file, value string) error {
	if err := g.Require(c); err != nil {
		return err
	}
	return g.explain(c, writeFile(filepath.Join(g.Dirs[c], file), value))
}

// explain tells a controller that a v2 parent has not handed down from a group
// that is gone.
func (g Group) explain(c Controller, err error) error {
	if g.Version == V2 && errors.Is(err, fs.ErrNotExist) {
		offered, listErr := os.ReadFile(filepath.Join(g.Dirs[c], "cgroup.controllers"))
		if listErr == nil && !hasWord(string(offered), string(c)) {
			return g.missing(c, g.Dirs[c])
		}
	}
	return err
}

// readCounters reads a file of "name number" lines.
func (g Group) readCounters(c Controller, file string) (map[string]int64, error) {
	text, err := g.read(c, file)
	counters := map[string]int64{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.ParseInt(value, 10, 64); err == nil {
			counters[name] = number
		}
	}
	return counters, err
}

// readFile is os.ReadFile in half the system calls: that registers each file with
// the poller, and the daemon reads a thousand at every check.
func readFile(path string) ([]byte, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if errors.Is(err, syscall.EINTR) {
		return os.ReadFile(path)
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer syscall.Close(fd)
	for content := make([]byte, 0, 64); ; content = slices.Grow(content, len(content)) {
		n, err := syscall.Read(fd, content[len(content):cap(content)])
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return content, nil
		default:
			content = content[:len(content)+n]
		}
	}
}

func writeFile(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	if err = cmp.Or(err, file.Close()); err != nil {
		return fmt.Errorf("%q was refused: %w", value, err)
	}
	return nil
}

func exists(dir, file string) bool {
	_, err := os.Stat(filepath.Join(dir, file))
	return err == nil
}

func hasWord(list, word string) bool {
	for field := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r <= ' ' }) {
		if field == word {
			return true
		}
	}
	return false
}
