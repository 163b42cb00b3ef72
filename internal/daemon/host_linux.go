package daemon

import (
	"context"
	"math"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/berth/berth/cgroup"
)

func (localHost) SetSliceQuota(ctx context.Context, slice string, microsPerSecond cgroup.Limit) error {
	quota := uint64(math.MaxUint64)
	if micros, bounded := microsPerSecond.Bound(); bounded {
		quota = uint64(micros)
	}
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.SetUnitPropertiesContext(ctx, slice, true,
		systemd.Property{Name: "CPUQuotaPerSecUSec", Value: dbus.MakeVariant(quota)})
}
