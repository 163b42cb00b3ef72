package systemd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
)

// timeout is below the minute for which one job command waits for another.
const timeout = 45 * time.Second

// defaultPeriodMicros is that of a quota, for both the kernel and systemd.
const defaultPeriodMicros = 100000

// StartScope moves processes into a new scope, which ends with its last process. It needs root.
func StartScope(ctx context.Context, scope, slice string, pids ...int) error {
	var ids []uint32
	for _, pid := range pids {
		ids = append(ids, uint32(pid))
	}
	properties := []dbus.Property{
		dbus.PropDescription("berth job"), dbus.PropSlice(slice), dbus.PropPids(ids...),
		property("Delegate", true), property("CollectMode", "inactive-or-failed"),
		property("TasksMax", uint64(math.MaxUint64)),
	}
	return call(ctx, dbus.NewSystemdConnectionContext, func(ctx context.Context, conn *dbus.Conn) error {
		done := make(chan string, 1)
		if _, err := conn.StartTransientUnitContext(ctx, scope, "fail", properties, done); err != nil {
			return err
		}
		select {
		case result := <-done:
			if result != "done" {
				return fmt.Errorf("starting %s: %s", scope, result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// StopEmptyScope ends a scope that has no process. systemd never does so itself if the
// process that it was to move in had just died. isEmpty is asked only of a scope whose start
// is over, so that the stop cannot kill a process that was still on its way in.
func StopEmptyScope(ctx context.Context, scope string, isEmpty func() bool) error {
	return call(ctx, dbus.NewSystemdConnectionContext, func(ctx context.Context, conn *dbus.Conn) error {
		state, err := conn.GetUnitPropertyContext(ctx, scope, "ActiveState")
		if err == nil && state.Value.Value() == "active" && isEmpty() {
			_, err = conn.StopUnitContext(ctx, scope, "replace", nil)
		}
		return unlessGone(err)
	})
}

// LimitScope sets all the limits of a scope that systemd manages. It needs root.
func LimitScope(ctx context.Context, scope string, limits *cgroup.Limits) error {
	var perSecond cgroup.Limit
	if micros, bounded := limits.Quota.Bound(); bounded {
		perSecond = cgroup.AtMost(micros * time.Second.Microseconds() / int64(cmp.Or(limits.PeriodMicros, defaultPeriodMicros)))
	}
	return call(ctx, dbus.NewSystemdConnectionContext, func(ctx context.Context, conn *dbus.Conn) error {
		return conn.SetUnitPropertiesContext(ctx, scope, true,
			property("AllowedCPUs", byteMask(limits.CPUs)),
			property("AllowedMemoryNodes", byteMask(limits.MemoryNodes)),
			property("MemoryMax", boundOrInfinity(limits.Memory)),
			property("MemorySwapMax", boundOrInfinity(limits.Swap)),
			property("CPUWeight", cmp.Or(limits.Weight, math.MaxUint64)),
			property("CPUQuotaPerSecUSec", boundOrInfinity(perSecond)))
	})
}

// SetSliceQuota sets the CPU quota of a slice. It tries the system bus before systemd's
// own socket, as a daemon in a container may have been given either.
func SetSliceQuota(ctx context.Context, slice string, microsPerSecond cgroup.Limit) error {
	quota := property("CPUQuotaPerSecUSec", boundOrInfinity(microsPerSecond))
	return call(ctx, dbus.NewWithContext, func(ctx context.Context, conn *dbus.Conn) error {
		// Its container or pod may just have ended.
		return unlessGone(conn.SetUnitPropertiesContext(ctx, slice, true, quota))
	})
}

func unlessGone(err error) error {
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.NoSuchUnit" {
		return nil
	}
	return err
}

type dialer func(context.Context) (*dbus.Conn, error)

func call(ctx context.Context, dial dialer, use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dial(ctx)
	if err == nil {
		defer conn.Close()
		err = use(ctx, conn)
	}
	if err != nil {
		return fmt.Errorf("systemd: %w", err)
	}
	return nil
}

func property[T bool | string | uint64 | []byte](name string, value T) dbus.Property {
	return dbus.Property{Name: name, Value: godbus.MakeVariant(value)}
}

func byteMask(ids idset.Set) []byte {
	mask := make([]byte, (ids.Max()+8)/8)
	for id := range ids.All() {
		mask[id/8] |= 1 << (id % 8)
	}
	return mask
}

func boundOrInfinity(limit cgroup.Limit) uint64 {
	if value, bounded := limit.Bound(); bounded {
		return uint64(value)
	}
	return math.MaxUint64
}
