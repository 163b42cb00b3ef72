package topology

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"
)

// bzipped is "cores=2"; the standard library cannot write the format.
const bzipped = "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\xfe\x1e\x41\x4b\x00\x00\x01\x09\x80\x10\x02\x0a\x00\x98\x00\x20\x00\x31\x0c\x01\x0d\x31\xa8\x8e\x20\x78\xbb\x92\x29\xc2\x84\x87\xf0\xf2\x0a\x58"

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

func TestArchivesReadLikeFolders(t *testing.T) {
	tree := files(fixture(t, "sysfs.txt"))
	want := got(ReadSysfs(tree)).json(t)
	for _, top := range []string{"", "./", "/", "host-1/", "../../tmp/host-1/"} {
		for _, packed := range []string{tarOf(top, tree), gzipped(tarOf(top, tree))} {
			if have := read(packed).json(t); have != want {
				t.Errorf("under %q:\n got %s\nwant %s", top, have, want)
			}
		}
	}
	read(bzipped).has(t, "cpus:0-1")
}

func TestArchiveLinksStayInside(t *testing.T) {
	for _, target := range []string{"/proc/meminfo", "../../../../../../proc/meminfo", "meminfo"} {
		r := read(tarOf("", files("sys/devices/system/cpu/online = 0\nproc/meminfo -> "+target)))
		if r.has(t); r.machine.MemoryBytes != nil {
			t.Errorf("read memory through a link to %s", target)
		}
	}
}

func TestArchiveRootIsNoLink(t *testing.T) {
	read(tarOf("", files(". -> elsewhere\ncpu/online = 0-1"))).has(t, "cpus:0-1")
}

func TestArchiveOfLiveSysfs(t *testing.T) {
	read(tarOf("", files("cpu/online = 0-3\n\x00\x00\x00"))).has(t, "cpus:0-3")
	tree := files("cpu/online = 0")
	tree["cpu/online"].Data = append([]byte("0-2\n"), make([]byte, 4092)...)
	read(tarOf("", tree)).has(t, "cpus:0-2")
}

func TestBadArchives(t *testing.T) {
	good := tarOf("", files(fixture(t, "sysfs.txt")))
	packed := gzipped(good)
	var bomb bytes.Buffer
	if err := tar.NewWriter(&bomb).WriteHeader(&tar.Header{Name: "zeros", Size: 1 << 32}); err != nil {
		t.Fatal(err)
	}
	var deep strings.Builder
	for i := range 200 {
		fmt.Fprintf(&deep, "%d/%sf = 1\n", i, strings.Repeat("d/", 2000))
	}
	var maze strings.Builder
	maze.WriteString("far -> " + strings.Repeat("./", 2000))
	for cpu := range MaxCPUs {
		fmt.Fprintf(&maze, "\ncpu/cpu%d -> ../far", cpu)
	}
	for _, c := range []struct{ content, want string }{
		{packed[:len(packed)/2], "damaged or cut short"},
		{packed[:len(packed)-8] + "12345678", "checksum"},
		{good[:len(good)/2+100], "damaged or cut short"},
		{bomb.String(), "limit of 512 MiB"},
		{tarOf("", files(deep.String())), "limit of 64 MiB"},
		{tarOf("", files(maze.String())), "limit of 20000000 steps"},
		{gzipped(packed), "gzip a second time"},
		{"\xfd7zXZ\x00", "packed with xz"},
		{tarOf("", files("etc/hosts = x")), "no sys/devices/system/cpu"},
		{tarOf("", files("a/cpu/online = 0\nb/cpu/online = 0")), "several machines"},
		{tarOf("", files("cpu/online = "+strings.Repeat("0,", 40000))), "cpu/online: it is longer than the limit"},
	} {
		read(c.content).fails(t, c.want)
	}
}
