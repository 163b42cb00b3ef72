// Package child starts a command in two steps, and then stands in for it towards
// the terminal and whoever sends signals.
//
// The process is first held before its exec, so that it can be bound while it
// has a PID and has run nothing. os/exec cannot do that, and a second start of
// this program would double the time to launch. Hence the package forks by
// itself; see fork_linux.go for the rules that follow.
package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
)

// Command is what to start.
type Command struct {
	// Path is what Find returned.
	Path      string
	Args, Env []string
	// Cgroup, if set, is joined where the kernel has a quick way to. The caller
	// checks whether that worked.
	Cgroup cgroup.Group
	// MemoryPolicy takes effect only if Proceed is told so.
	MemoryPolicy MemoryPolicy
}

// MemoryPolicy says from which nodes a process takes memory.
type MemoryPolicy struct {
	Nodes idset.Set
	// Bind forbids other nodes. Otherwise the first of Nodes is only preferred.
	Bind bool
}

// ExecError means that the command itself cannot be run.
type ExecError struct {
	Name  string
	Cause error
}

func (e *ExecError) Error() string {
	if errors.Is(e.Cause, exec.ErrNotFound) {
		return fmt.Sprintf("%s: command not found", e.Name)
	}
	return fmt.Sprintf("%s: %v", e.Name, e.Cause)
}

// Status returns the exit status that a shell would give.
func (e *ExecError) Status() int {
	if errors.Is(e.Cause, exec.ErrNotFound) || errors.Is(e.Cause, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Find looks a command up as a shell does. Its error is an *ExecError.
func Find(name string) (string, error) {
	if strings.Contains(name, "/") {
		if err := checkExecutable(name); err != nil {
			return "", &ExecError{name, err}
		}
		return name, nil
	}
	search, ok := os.LookupEnv("PATH")
	if !ok {
		search = "/bin:/usr/bin"
	}
	cause := exec.ErrNotFound
	for _, dir := range filepath.SplitList(search) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		if !filepath.IsAbs(path) {
			path = "./" + path
		}
		if cause = checkExecutable(path); cause == nil {
			return path, nil
		}
	}
	return "", &ExecError{name, cause}
}

func checkExecutable(path string) error {
	_, err := exec.LookPath(path)
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
