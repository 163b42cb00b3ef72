package topology

import (
	"fmt"
	"io"
	"io/fs"

	"github.com/berth/berth/internal/text/textfile"
)

// maxSysfsFileBytes is well above the longest id list that the kernel can print.
const maxSysfsFileBytes = 64 << 10

var errLongSysfsFile = fmt.Errorf("it is longer than the limit of %d KiB for a file of sysfs", maxSysfsFileBytes>>10)

// tree is the little of a file system that reading sysfs takes.
type tree interface {
	// read fails with fs.ErrNotExist for a missing file.
	read(name string) (string, error)
	// list returns the sorted names in a folder; none if it cannot be read.
	list(name string) []string
	// target returns the text of a symbolic link; "" for anything else.
	target(name string) string
}

// folder is a tree on a real file system.
type folder struct {
	fsys   fs.FS
	buffer []byte
}

func (f *folder) read(name string) (string, error) {
	file, err := f.fsys.Open(name)
	if err != nil {
		return "", textfile.WithoutPath(err)
	}
	defer file.Close()
	if f.buffer == nil {
		f.buffer = make([]byte, maxSysfsFileBytes+1)
	}
	switch size, err := io.ReadFull(file, f.buffer); err {
	case nil:
		return "", errLongSysfsFile
	case io.EOF, io.ErrUnexpectedEOF:
		return string(f.buffer[:size]), nil
	default:
		return "", textfile.WithoutPath(err)
	}
}

func (f *folder) list(name string) []string {
	entries, _ := fs.ReadDir(f.fsys, name)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

func (f *folder) target(name string) string {
	target, _ := fs.ReadLink(f.fsys, name)
	return target
}
