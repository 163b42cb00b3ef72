//go:build !linux

package daemon

import (
	"context"
	"errors"

	"github.com/berth/berth/cgroup"
)

func (localHost) SetSliceQuota(context.Context, string, cgroup.Limit) error {
	return errors.ErrUnsupported
}
