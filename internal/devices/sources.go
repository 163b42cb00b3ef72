// Package devices is what berth knows of a source of devices, be it a plugin or
// a CDI spec. It finds the devices' places in the machine, and prepares the
// granted ones. Package berth imports it, so it must not link gRPC or Kubernetes.
package devices

import (
	"context"
	"slices"

	"github.com/berth/berth/device"
	"github.com/berth/berth/placement"
)

// Sources is what plugins and CDI specs offer at one moment. It is immutable.
type Sources map[placement.Resource]*Supply

// Supply is the source of one resource.
type Supply struct {
	Devices []placement.Device
	// Serials has the UUID or PCI address by which its source also names a device, if any.
	Serials map[placement.DeviceID]string
	// Absence says why its plugin cannot be called, and is empty while it can.
	Absence string
	// Gone means that the plugin has been away for the grace period.
	Gone bool

	Allocate func(context.Context, []placement.DeviceID) (device.RunOptions, error)
	// Prefer and PreStart may be nil.
	Prefer   PreferFunc
	PreStart func(context.Context, []placement.DeviceID) error
}

// PreferFunc asks which size devices a plugin would take out of available, given
// that it must take include. The answer is advice, and may name anything.
type PreferFunc func(ctx context.Context, available, include []placement.DeviceID, size int) ([]placement.DeviceID, error)

// Allocate returns the run options of one container's devices. Those that are
// only listed have none.
func (s Sources) Allocate(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) (device.RunOptions, error) {
	if supply := s[resource]; supply != nil {
		return supply.Allocate(ctx, ids)
	}
	return device.RunOptions{}, nil
}

// PreStart readies a container's devices for one start, where their plugin wants that.
func (s Sources) PreStart(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) error {
	if supply := s[resource]; supply != nil && supply.PreStart != nil {
		return supply.PreStart(ctx, ids)
	}
	return nil
}

// Absent returns a refusal if a resource's plugin is away, and otherwise nil.
// Placement would refuse too, but could only say that no device is free.
func (s Sources) Absent(resource placement.Resource, need int64) error {
	supply := s[resource]
	if supply == nil || supply.Absence == "" {
		return nil
	}
	return &placement.Refusal{
		Reason: placement.UnexpectedAdmissionError, Message: supply.Absence,
		Short: []placement.Shortfall{{Resource: resource, Need: need}},
	}
}

// Equal reports whether two lists describe the same devices in the same order.
func Equal(a, b []placement.Device) bool {
	return slices.EqualFunc(a, b, func(a, b placement.Device) bool {
		return a.Resource == b.Resource && a.ID == b.ID && a.Unhealthy == b.Unhealthy && a.PCI == b.PCI && a.Nodes.Equal(b.Nodes)
	})
}
