package topology

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// reading is what a reader returned.
type reading struct {
	machine  *Machine
	warnings []string
	err      error
}

func got(machine *Machine, warnings []string, err error) reading {
	return reading{machine, warnings, err}
}

func read(text string) reading { return got(Read(strings.NewReader(text))) }

func (r reading) json(tb testing.TB) string {
	tb.Helper()
	if r.err != nil {
		tb.Fatal(r.err)
	}
	text, err := json.Marshal(r.machine)
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

// has checks that the machine's JSON, without its quotes, contains each part,
// and that the JSON reads back as the same machine.
func (r reading) has(tb testing.TB, parts ...string) reading {
	tb.Helper()
	saved := r.json(tb)
	bare := strings.ReplaceAll(saved, `"`, "")
	for _, part := range parts {
		if !strings.Contains(bare, part) {
			tb.Errorf("want %s\nin   %s", part, bare)
		}
	}
	if again := read(saved).json(tb); again != saved {
		tb.Errorf("saved %s\nread  %s", saved, again)
	}
	return r
}

// warns checks that there is exactly one warning for each part, in order.
func (r reading) warns(tb testing.TB, parts ...string) {
	tb.Helper()
	if !slices.EqualFunc(r.warnings, parts, strings.Contains) {
		tb.Errorf("warnings are %q, want %q", r.warnings, parts)
	}
}

func (r reading) fails(tb testing.TB, part string) {
	tb.Helper()
	if r.err == nil || !strings.Contains(r.err.Error(), part) {
		tb.Errorf("the error is %v, want one with %q", r.err, part)
	}
}

func fixture(tb testing.TB, name string) string {
	tb.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		tb.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// files makes a tree of lines "path = content" and "path -> target". Later lines win.
func files(listing string) fstest.MapFS {
	tree := fstest.MapFS{}
	for line := range strings.SplitSeq(listing, "\n") {
		if name, content, ok := strings.Cut(line, " = "); ok {
			tree[name] = &fstest.MapFile{Data: []byte(content + "\n")}
		} else if name, target, ok := strings.Cut(line, " -> "); ok {
			tree[name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
		}
	}
	return tree
}

func headerOf(name string, file *fstest.MapFile) *tar.Header {
	if file.Mode == fs.ModeSymlink {
		return &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: string(file.Data)}
	}
	return &tar.Header{Name: name, Typeflag: tar.TypeReg, Size: int64(len(file.Data))}
}

// tarOf leaves out the files whose names tar cannot hold.
func tarOf(top string, tree fstest.MapFS) string {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		if header := headerOf(top+name, tree[name]); w.WriteHeader(header) == nil {
			_, _ = w.Write(tree[name].Data[:header.Size])
		}
	}
	_ = w.Close()
	return packed.String()
}

// sysfsOf writes the files of an imagined machine.
func sysfsOf(tb testing.TB, description string) fstest.MapFS {
	tb.Helper()
	m, _, err := Load(description)
	if err != nil {
		tb.Fatal(err)
	}
	var listing strings.Builder
	fmt.Fprintf(&listing, "proc/meminfo = MemTotal: %d kB\n", *m.MemoryBytes>>10)
	fmt.Fprintln(&listing, cpuFolder+"online =", m.CPUs)
	coreOf, socketOf, cacheOf := m.groupOf(m.Cores), m.groupOf(m.Sockets), m.groupOf(m.L3)
	for cpu := range m.CPUs.All() {
		for name, content := range map[string]string{
			"topology/thread_siblings":     m.Cores[coreOf[cpu]].Mask(),
			"cpu_capacity":                 "1024",
			"topology/core_siblings_list":  m.Sockets[socketOf[cpu]].String(),
			"topology/physical_package_id": fmt.Sprint(socketOf[cpu]),
			"cache/index3/level":           "3",
			"cache/index3/id":              fmt.Sprint(cacheOf[cpu]),
			"cache/index3/shared_cpu_list": m.L3[cacheOf[cpu]].String(),
		} {
			fmt.Fprintln(&listing, cpuPath(cpu, name), "=", content)
		}
	}
	for _, node := range m.Nodes {
		fmt.Fprintln(&listing, nodePath(node.ID, "cpumap"), "=", node.CPUs.Mask())
		fmt.Fprintln(&listing, nodePath(node.ID, "meminfo"), "= MemTotal:", *node.MemoryBytes>>10, "kB")
		row, _ := json.Marshal(node.Distances)
		fmt.Fprintln(&listing, nodePath(node.ID, "distance"), "=", strings.ReplaceAll(strings.Trim(string(row), "[]"), ",", " "))
	}
	return files(listing.String())
}
