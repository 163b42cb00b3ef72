package isolation

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockRecord waits for other processes' changes, which may come from other ledgers.
func lockRecord() (unlock func(), err error) {
	if err := os.MkdirAll(recordDir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(recordDir+"/isolation.lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		file.Close()
		return nil, os.NewSyscallError("flock", err)
	}
	return func() { file.Close() }, nil
}
