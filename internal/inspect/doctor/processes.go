package doctor

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// process is a command line.
type process struct {
	pid  int
	args []string
}

// readProcesses also returns an error if it sees only some of them.
func readProcesses(proc string) (processes []process, err error) {
	entries, err := os.ReadDir(proc)
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if notProcess != nil {
			continue
		}
		// A kernel thread has none, and neither has a process that has just ended.
		if line, _ := os.ReadFile(filepath.Join(proc, entry.Name(), "cmdline")); len(line) > 0 {
			processes = append(processes, process{pid, strings.Split(strings.TrimRight(string(line), "\x00"), "\x00")})
		}
	}
	if _, hidden := os.Stat(filepath.Join(proc, "1")); err == nil && hidden != nil {
		err = errors.New("/proc hides other users' processes")
	}
	return processes, err
}

func (p process) program() string { return path.Base(p.args[0]) }

// flag returns the last value that the process was given for a flag of these names, or "".
func (p process) flag(names ...string) (value string) {
	for i, arg := range p.args {
		name, rest, joined := strings.Cut(arg, "=")
		if !strings.HasPrefix(name, "-") || !slices.Contains(names, strings.TrimLeft(name, "-")) {
			continue
		}
		if joined {
			value = rest
		} else if i+1 < len(p.args) {
			value = p.args[i+1]
		}
	}
	return value
}
