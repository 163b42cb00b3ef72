//go:build !linux

package daemon

import (
	"context"
	"errors"
)

func (localHost) LiftSliceQuota(context.Context, string) error { return errors.ErrUnsupported }
