//go:build unix

package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// openNonblocking keeps a FIFO in the ledger's place from hanging berth.
const openNonblocking = syscall.O_NONBLOCK

// checkPrivate refuses what another user could have written: berth acts on the
// paths and PIDs in a ledger. A reader also trusts root.
func checkPrivate(path string, info fs.FileInfo, writing bool) error {
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	if user := os.Geteuid(); owner != user && (writing || owner != 0) {
		return fmt.Errorf("%s belongs to user %d, and berth runs as user %d", path, owner, user)
	}
	switch mode := info.Mode().Perm(); {
	case mode&0o022 != 0 && info.Mode()&fs.ModeSticky != 0:
		return fmt.Errorf("other users can write to %s; name a new folder inside it", path)
	case mode&0o022 != 0:
		return fmt.Errorf("other users can write to %s (mode %04o); mend that with chmod go-w", path, mode)
	}
	return nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	// Some file systems cannot sync a folder, and say so with EINVAL.
	if err := folder.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

func lockKind(exclusive bool) int {
	if exclusive {
		return syscall.LOCK_EX
	}
	return syscall.LOCK_SH
}

// queueForLock blocks on a copy of the descriptor. The lock belongs to both, and
// so ends at once if the file has been closed meanwhile.
func (f *diskFile) queueForLock(exclusive bool) <-chan error {
	taken := make(chan error, 1)
	twin, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		taken <- os.NewSyscallError("fcntl", err)
		return taken
	}
	go func() {
		err := error(syscall.EINTR)
		for errors.Is(err, syscall.EINTR) {
			err = syscall.Flock(twin, lockKind(exclusive))
		}
		taken <- errors.Join(os.NewSyscallError("flock", err), syscall.Close(twin))
	}()
	return taken
}

func (f *diskFile) TryLock(exclusive bool) (bool, error) {
	err := syscall.Flock(int(f.Fd()), lockKind(exclusive)|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EINTR) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

func (f *diskFile) Unlock() error {
	return os.NewSyscallError("flock", syscall.Flock(int(f.Fd()), syscall.LOCK_UN))
}
