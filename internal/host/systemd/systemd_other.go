//go:build !linux

package systemd

import (
	"context"
	"errors"

	"github.com/berth/berth/cgroup"
)

// StartScope needs Linux.
func StartScope(context.Context, string, string, ...int) error { return errors.ErrUnsupported }

// StopEmptyScope needs Linux.
func StopEmptyScope(context.Context, string, func() bool) error { return errors.ErrUnsupported }

// LimitScope needs Linux.
func LimitScope(context.Context, string, *cgroup.Limits) error { return errors.ErrUnsupported }

// SetSliceQuota needs Linux.
func SetSliceQuota(context.Context, string, cgroup.Limit) error { return errors.ErrUnsupported }
