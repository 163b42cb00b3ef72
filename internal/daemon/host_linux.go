package daemon

import (
	"context"
	"math"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

func (localHost) LiftSliceQuota(ctx context.Context, slice string) error {
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.SetUnitPropertiesContext(ctx, slice, true,
		systemd.Property{Name: "CPUQuotaPerSecUSec", Value: dbus.MakeVariant(uint64(math.MaxUint64))})
}
