package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

const daemonLockName = "serve.lock"

// ErrServed means that a daemon holds the folder.
var ErrServed = errors.New("berth serve is running on it")

// Serve marks a folder as a daemon's until the result is closed or the process
// ends. Other processes still share the ledger; only a second daemon is kept out.
func Serve(dir string) (io.Closer, error) {
	err := diskFolder(dir).Prepare(true)
	var file File
	if err == nil {
		file, err = lockAsDaemon(dir, os.O_RDWR|os.O_CREATE)
	}
	if err != nil {
		return nil, fmt.Errorf("state folder %s: %w", dir, err)
	}
	return file, nil
}

// CheckUnserved returns ErrServed while a daemon holds the folder. It creates nothing.
func CheckUnserved(dir string) error {
	file, err := lockAsDaemon(dir, os.O_RDWR)
	switch {
	case err == nil:
		return file.Close()
	case errors.Is(err, fs.ErrNotExist):
		return nil
	}
	return fmt.Errorf("state folder %s: %w", dir, err)
}

func lockAsDaemon(dir string, flag int) (File, error) {
	file, err := diskFolder(dir).Open(daemonLockName, flag)
	if err != nil {
		return nil, err
	}
	if taken, err := file.TryLock(true); !taken {
		file.Close()
		return nil, cmp.Or(err, ErrServed)
	}
	return file, nil
}
