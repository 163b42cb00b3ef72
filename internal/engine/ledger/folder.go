package ledger

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Folder is what the ledger needs of a file system, so that tests can crash it.
type Folder interface {
	// Prepare checks that the folder is private, after making it if told to.
	Prepare(create bool) error
	// Open takes the flags of os.OpenFile.
	Open(name string, flag int) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	// Sync makes the folder's names durable.
	Sync() error
}

// File is an open file of a Folder.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
	// Size fails with fs.ErrNotExist once the name that the file was opened by
	// leads to another file, or to none.
	Size() (int64, error)
	// TryLock takes a lock that ends with the process, if nobody else has it.
	TryLock(exclusive bool) (bool, error)
	Unlock() error
}

// diskFolder is the path of a real folder.
type diskFolder string

func (d diskFolder) Prepare(create bool) error {
	info, err := os.Stat(string(d))
	if errors.Is(err, fs.ErrNotExist) && create {
		if err = makeFolder(string(d)); err == nil {
			info, err = os.Stat(string(d))
		}
	}
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return errors.New("it is not a folder")
	}
	return checkPrivate(string(d), info, create)
}

// CheckFolder says why this user could not keep a ledger in a folder that exists.
func CheckFolder(path string) error {
	if _, err := os.Stat(path); err != nil {
		return err
	}
	return diskFolder(path).Prepare(true)
}

// makeFolder is a durable os.MkdirAll.
func makeFolder(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != path {
		if err := makeFolder(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

// Open goes through os.Root, which follows no link out of the folder and, on
// Windows, lets an open file be replaced.
func (d diskFolder) Open(name string, flag int) (File, error) {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, flag|openNonblocking, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New(file.Name() + " is not a plain file")
	}
	if err == nil {
		err = checkPrivate(file.Name(), info, flag != os.O_RDONLY)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &diskFile{file, info}, nil
}

func (d diskFolder) Rename(from, to string) error {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer root.Close()
	return root.Rename(from, to)
}

func (d diskFolder) Remove(name string) error { return os.Remove(filepath.Join(string(d), name)) }

func (d diskFolder) Sync() error { return syncFolder(string(d)) }

type diskFile struct {
	*os.File
	// While the file is open no other can take its identity.
	identity fs.FileInfo
}

func (f *diskFile) Size() (int64, error) {
	info, err := os.Stat(f.Name())
	if err != nil {
		return 0, err
	}
	if !os.SameFile(info, f.identity) {
		return 0, fs.ErrNotExist
	}
	return info.Size(), nil
}
