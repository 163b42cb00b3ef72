//go:build !linux

package child

import "errors"

// Process needs Linux.
type Process struct{ PID int }

// Start needs Linux.
func Start(*Command) (*Process, error) { return nil, errors.ErrUnsupported }

// Proceed needs Linux.
func (*Process) Proceed(bool) error { return errors.ErrUnsupported }

// Wait needs Linux.
func (*Process) Wait() (status int, orphans bool) { return 0, false }

// Close needs Linux.
func (*Process) Close() {}

// CheckMemoryPolicy needs Linux.
func CheckMemoryPolicy() error { return errors.ErrUnsupported }
