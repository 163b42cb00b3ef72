package topology

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
)

// sysfs reads a machine's files by their paths below its root. Kernels and
// snapshots differ in which files they have, so a missing or empty one is no
// error. The first file that is there but makes no sense is kept in err.
type sysfs struct {
	tree tree
	// The folder at of the tree stands for the machine's folder holds.
	at, holds string
	err       error
	*draft
}

const (
	cpuFolder  = "sys/devices/system/cpu/"
	nodeFolder = "sys/devices/system/node/"
)

func parseSysfs(t tree, withPCI bool) (*draft, error) {
	s, err := findSysfs(t)
	if err != nil {
		return nil, err
	}
	return s.parse(withPCI)
}

func (s *sysfs) parse(withPCI bool) (*draft, error) {
	s.readCPUs()
	s.readNodes()
	if withPCI {
		s.readPCI()
	}
	return s.draft, s.err
}

// findSysfs looks for the cpu folder at the top of the tree, then further down.
func findSysfs(t tree) (*sysfs, error) {
	const maxDepth, maxFolders = 4, 256
	level := []string{"."}
	for depth := 0; depth <= maxDepth; depth++ {
		var found []*sysfs
		for _, at := range level {
			if s := sysfsAt(t, at); s != nil {
				found = append(found, s)
			}
		}
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("it holds several machines, such as %.80q and %.80q; name one", found[0].at, found[1].at)
		}
		var below []string
		for _, at := range level {
			for _, name := range t.list(at) {
				// Links could lead out of a saved folder and into this machine's own sysfs.
				if name = path.Join(at, name); len(below) < maxFolders && t.target(name) == "" {
					below = append(below, name)
				}
			}
		}
		level = below
	}
	return nil, errors.New("it holds no sys/devices/system/cpu folder with CPUs in it")
}

func sysfsAt(t tree, at string) *sysfs {
	for _, holds := range []string{"", "sys/", "sys/devices/", "sys/devices/system/"} {
		if s := openSysfs(t, at, holds); s != nil {
			return s
		}
	}
	return nil
}

// openSysfs returns nil if there are no CPUs where they would be.
func openSysfs(t tree, at, holds string) *sysfs {
	s := &sysfs{tree: t, at: at, holds: holds, draft: &draft{kernelL3IDs: true}}
	if s.CPUs = s.numbered(cpuFolder, "cpu", MaxCPUs); s.CPUs.IsZero() && !slices.Contains(s.list(cpuFolder), "online") {
		return nil
	}
	return s
}

// locate returns the tree's name for a path of the machine, if it can have one.
func (s *sysfs) locate(name string) (string, bool) {
	below, ok := strings.CutPrefix(name, s.holds)
	return path.Join(s.at, below), ok
}

func (s *sysfs) fail(name string, err error) {
	if s.err == nil {
		located, _ := s.locate(name)
		s.err = fmt.Errorf("%s: %w", located, err)
	}
}

// text returns a file's content. tar pads files of a live sysfs with zeros.
func (s *sysfs) text(name string) string {
	text, err := s.tryText(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.fail(name, err)
	}
	return text
}

func (s *sysfs) tryText(name string) (string, error) {
	located, ok := s.locate(name)
	if !ok {
		return "", fs.ErrNotExist
	}
	text, err := s.tree.read(located)
	return strings.Trim(text, " \t\r\n\x00"), err
}

// hint is text for what a machine can do without, and which drivers may refuse to tell.
func (s *sysfs) hint(name string) string {
	text, _ := s.tryText(name)
	return text
}

// numberHint returns 0 where there is no number.
func (s *sysfs) numberHint(name string) int64 {
	number, _ := strconv.ParseInt(s.hint(name), 10, 64)
	return number
}

func (s *sysfs) list(name string) []string {
	if located, ok := s.locate(name); ok {
		return s.tree.list(located)
	}
	return nil
}

func (s *sysfs) target(name string) string {
	if located, ok := s.locate(name); ok {
		return s.tree.target(located)
	}
	return ""
}

func (s *sysfs) number(name string) (int64, bool) {
	text := s.text(name)
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil && text != "" {
		s.fail(name, fmt.Errorf("%.40q is not a number", text))
	}
	return number, err == nil
}

// ids reads the first of the files that has content. The kernel's names tell
// masks from lists.
func (s *sysfs) ids(folder string, files ...string) (idset.Set, bool) {
	masks := []string{"thread_siblings", "core_cpus", "core_siblings", "package_cpus", "shared_cpu_map", "cpumap", "local_cpus"}
	for _, file := range files {
		text, parse := s.text(folder+file), idset.Parse
		// A kernel with no such list prints "(null)".
		if text == "" || text == "(null)" {
			continue
		}
		if slices.Contains(masks, file) {
			parse = idset.ParseMask
		}
		set, err := parse(text)
		if err != nil {
			s.fail(folder+file, err)
		}
		return set, true
	}
	return idset.Set{}, false
}

// numbered returns the N of every entry prefixN of a folder.
func (s *sysfs) numbered(folder, prefix string, limit uint64) idset.Set {
	var ids []int
	for _, name := range s.list(folder) {
		digits, ok := strings.CutPrefix(name, prefix)
		id, err := strconv.ParseUint(digits, 10, 64)
		switch {
		case !ok || err != nil:
		case id >= limit:
			s.fail(folder+name, fmt.Errorf("the id is above the limit of %d", limit-1))
		default:
			ids = append(ids, int(id))
		}
	}
	return idset.Of(ids...)
}
