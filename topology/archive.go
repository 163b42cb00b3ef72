package topology

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	maxArchiveBytes   = 512 << 20
	maxArchiveEntries = 250_000
	// maxKeptBytes bounds the memory that an archive's names and small files take.
	maxKeptBytes = 64 << 20
	// entryBytes is about what an entry costs beside its name and content.
	entryBytes = 160
	// maxSteps bounds the work of reading, which links can multiply. A step is an
	// element of a path, an entry of a folder or a short line of a file.
	maxSteps = 20_000_000
	// The kernel's own limits.
	maxLinks     = 40
	maxPathBytes = 4096
)

var errLargeArchive = fmt.Errorf("the archive expands to more than the limit of %d MiB", maxArchiveBytes>>20)

// archive is a tar file as a tree in memory. Its links are resolved within it.
type archive struct {
	root  entry
	kept  int
	steps int
}

type entry struct {
	parent   *entry
	children map[string]*entry
	// text is a file's content or a link's target.
	text    string
	isLink  bool
	tooLong bool
}

func isTar(head string) bool {
	if len(head) > 262 && head[257:262] == "ustar" {
		return true
	}
	// The oldest format has no magic, only a checksum.
	_, err := tar.NewReader(strings.NewReader(head)).Next()
	return err == nil
}

func damaged(err error) error {
	if errors.Is(err, errLargeArchive) {
		return err
	}
	return fmt.Errorf("the archive is damaged or cut short: %w", err)
}

// cappedReader fails where an io.LimitedReader would pass for a clean end.
type cappedReader struct {
	source io.Reader
	left   int64
}

func (c *cappedReader) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	if c.left -= int64(n); c.left < 0 {
		return 0, errLargeArchive
	}
	return n, err
}

func parseArchive(r io.Reader, withPCI bool) (*draft, error) {
	files, err := readArchive(r)
	if err != nil {
		return nil, err
	}
	d, err := parseSysfs(files, withPCI)
	if files.steps > maxSteps {
		return nil, fmt.Errorf("following the archive's links takes more than the limit of %d steps", maxSteps)
	}
	return d, err
}

func readArchive(r io.Reader) (*archive, error) {
	a := &archive{}
	capped := &cappedReader{r, maxArchiveBytes}
	files := tar.NewReader(capped)
	for entries := 0; ; entries++ {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		// Names that lead outside do no harm, as nothing is written.
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, damaged(err)
		}
		if entries == maxArchiveEntries {
			return nil, fmt.Errorf("the archive has more than the limit of %d entries; unpack it and name the folder", maxArchiveEntries)
		}
		if header.Size > capped.left {
			return nil, errLargeArchive
		}
		if err := a.add(header, files); err != nil {
			return nil, err
		}
	}
	// A compressed stream has its checksum at the very end.
	if _, err := io.Copy(io.Discard, capped); err != nil {
		return nil, damaged(err)
	}
	return a, nil
}

func (a *archive) add(header *tar.Header, content io.Reader) error {
	if len(header.Name) > maxPathBytes || len(header.Linkname) > maxPathBytes {
		return fmt.Errorf("the name or link of %.60q is longer than the limit of %d bytes", header.Name, maxPathBytes)
	}
	e := a.create(header.Name)
	if e == &a.root {
		// The root is a folder, whatever an entry named "." claims to be.
		return nil
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		e.text, e.isLink = header.Linkname, true
	case tar.TypeLink:
		original := a.create(header.Linkname)
		e.text, e.isLink, e.tooLong = original.text, original.isLink, original.tooLong
	case tar.TypeReg, tar.TypeGNUSparse:
		if e.tooLong = header.Size > maxSysfsFileBytes; e.tooLong {
			break
		}
		text := make([]byte, header.Size)
		if _, err := io.ReadFull(content, text); err != nil {
			return damaged(err)
		}
		e.text, e.isLink = strings.Clone(strings.TrimRight(string(text), "\x00")), false
	}
	if a.kept += len(e.text); a.kept > maxKeptBytes {
		return fmt.Errorf("the archive's names and small files take more than the limit of %d MiB; "+
			"unpack it and name the folder", maxKeptBytes>>20)
	}
	return nil
}

// create returns the entry with this name, adding it and its folders if need be.
func (a *archive) create(name string) *entry {
	at := &a.root
	for element := range strings.FieldsFuncSeq(path.Clean("/"+name), isSlash) {
		if at.children == nil {
			at.children = map[string]*entry{}
			a.kept += 2 * entryBytes
		}
		if at.children[element] == nil {
			at.children[strings.Clone(element)] = &entry{parent: at}
			a.kept += entryBytes + len(element)
		}
		at = at.children[element]
	}
	return at
}

func isSlash(r rune) bool { return r == '/' }

// walk follows a path and the links on it. It returns nil if that leads nowhere.
func (a *archive) walk(at *entry, name string, links *int) *entry {
	if strings.HasPrefix(name, "/") {
		at = &a.root
	}
	for element := range strings.SplitSeq(name, "/") {
		if a.steps++; a.steps > maxSteps {
			return nil
		}
		switch element {
		case "", ".":
		case "..":
			at = at.parent
		default:
			at = at.children[element]
		}
		if at != nil && at.isLink {
			if *links++; *links > maxLinks {
				return nil
			}
			at = a.walk(at.parent, at.text, links)
		}
		if at == nil {
			return nil
		}
	}
	return at
}

func (a *archive) find(name string) *entry { return a.walk(&a.root, name, new(0)) }

func (a *archive) read(name string) (string, error) {
	switch e := a.find(name); {
	case e == nil:
		return "", fs.ErrNotExist
	case e.tooLong:
		return "", errLongSysfsFile
	default:
		a.steps += len(e.text) / 16
		return e.text, nil
	}
}

func (a *archive) list(name string) []string {
	if e := a.find(name); e != nil {
		a.steps += 4 * len(e.children)
		return slices.Sorted(maps.Keys(e.children))
	}
	return nil
}

func (a *archive) target(name string) string {
	if folder := a.find(path.Dir(name)); folder != nil {
		if e := folder.children[path.Base(name)]; e != nil && e.isLink {
			return e.text
		}
	}
	return ""
}
