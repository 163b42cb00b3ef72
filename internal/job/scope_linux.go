package job

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
)

// systemdTimeout is below the ledger's patience, whose lock is held meanwhile.
const systemdTimeout = 45 * time.Second

func withSystemd(use func(context.Context, *systemd.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err == nil {
		defer conn.Close()
		err = use(ctx, conn)
	}
	if err != nil {
		return fmt.Errorf("systemd: %w", err)
	}
	return nil
}

func property[T bool | string | uint64 | []byte](name string, value T) systemd.Property {
	return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

// startScope has systemd move a process into a scope, which ends with its last process.
func startScope(tag Tag, pid int, atTop bool) error {
	slice := scopeSlice
	if atTop {
		slice = "-.slice"
	}
	properties := []systemd.Property{
		systemd.PropDescription("berth job"), systemd.PropSlice(slice), systemd.PropPids(uint32(pid)),
		property("Delegate", true), property("CollectMode", "inactive-or-failed"),
		property("TasksMax", uint64(math.MaxUint64)),
	}
	return withSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		done := make(chan string, 1)
		if _, err := conn.StartTransientUnitContext(ctx, tag.scope(), "fail", properties, done); err != nil {
			return err
		}
		select {
		case result := <-done:
			if result != "done" {
				return fmt.Errorf("starting %s: %s", tag.scope(), result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// limitScope tells systemd the limits, or it would overwrite them at its next
// reload.
func limitScope(tag Tag, limits *cgroup.Limits) error {
	var perSecond cgroup.Limit
	if micros, bounded := limits.Quota.Bound(); bounded {
		perSecond = cgroup.AtMost(micros * (time.Second.Microseconds() / periodMicros))
	}
	properties := []systemd.Property{
		property("AllowedCPUs", byteMask(limits.CPUs)), property("AllowedMemoryNodes", byteMask(limits.MemoryNodes)),
		property("MemoryMax", boundOrInfinity(limits.Memory)), property("MemorySwapMax", boundOrInfinity(limits.Swap)),
		property("CPUWeight", cmp.Or(limits.Weight, math.MaxUint64)), property("CPUQuotaPerSecUSec", boundOrInfinity(perSecond)),
	}
	return withSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		return conn.SetUnitPropertiesContext(ctx, tag.scope(), true, properties...)
	})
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
