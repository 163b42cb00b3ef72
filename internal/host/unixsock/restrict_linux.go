package unixsock

import (
	"errors"
	"syscall"
)

// restrict sets the mode before the bind, so that the socket is never open to others.
func restrict(_, _ string, conn syscall.RawConn) error {
	var chmodErr error
	err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmodErr)
}
