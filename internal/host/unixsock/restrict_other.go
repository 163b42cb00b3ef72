//go:build !linux

package unixsock

import "syscall"

// restrict does nothing: only Linux lets a socket have a mode before it is bound.
func restrict(string, string, syscall.RawConn) error { return nil }
