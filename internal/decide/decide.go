// Package decide holds every rule that turns a state and a request into a grant:
// admission, best effort, adoption, moves, and the shared pool. `plan`, `run`,
// `serve` and the library all ask it, so they cannot disagree.
//
// It is pure: it changes none of its arguments, reads no clock or file, and gives
// equal answers to equal questions. Package engine commits what it returns.
package decide

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
)

// Placement names a way of deciding.
type Placement string

// The placements.
const (
	Joint   Placement = "joint"
	Kubelet Placement = "kubelet"
	// Noop admits every pod and pins nothing, for a system without cpusets.
	Noop Placement = "noop"
)

// Decider is a placement.Placer that keeps to a config's limits. It is safe for
// concurrent use, and worth keeping, as it remembers the machine's layout.
type Decider struct {
	placement Placement
	limits    Limits
	placer
	// joint also adopts under the kubelet placement, which has no rule for that.
	joint *joint.Placer
}

// placer is embedded under this name so that nobody outside can pass by the limits.
type placer = placement.Placer

// New returns a Decider. The kubelet placement reads no annotation, and so has no limits.
func New(how Placement, limits Limits) *Decider {
	return newDecider(how, limits, joint.New(), kubelet.New())
}

// NewDiscreet is New for refusals that the owners of pods will read; see joint.NewDiscreet.
func NewDiscreet(how Placement, limits Limits) *Decider {
	return newDecider(how, limits, joint.NewDiscreet(), kubelet.NewDiscreet())
}

func newDecider(how Placement, limits Limits, j *joint.Placer, k *kubelet.Placer) *Decider {
	d := &Decider{placement: how, joint: j}
	switch how {
	case Kubelet:
		d.placer = k
	case Noop:
		d.placer = noopPlacer{}
	default:
		d.placer = d.joint
		d.limits = limits
	}
	return d
}

// Placement returns the way in which d decides.
func (d *Decider) Placement() Placement { return d.placement }

// Place implements placement.Placer: a pod is admitted whole, or refused.
func (d *Decider) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if refusal := d.limits.Check(&r, s.Grant(r.UID)); refusal != nil {
		return placement.Change{}, refusal
	}
	if d.placement != Joint {
		r.MemoryLimit, r.Intent.Home = 0, ""
	}
	return d.placer.Place(s, asStored(s, r))
}

// CanRevise returns an errors.ErrUnsupported unless the placement can change a grant.
func (d *Decider) CanRevise() error {
	if d.placement == Kubelet {
		return fmt.Errorf("the %s placement cannot change a grant: %w", d.placement, errors.ErrUnsupported)
	}
	return nil
}

// EndInits runs the init containers of a grant to their end. Unlike all else here, it changes s.
func EndInits(s *placement.State, placer placement.Placer, g *placement.Grant) error {
	for _, c := range g.Request.Containers {
		if c.Role == placement.Init {
			if err := s.Apply(placer.Finish(s, g.Request.UID, c.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// noopPlacer admits every valid pod, and grants it nothing.
type noopPlacer struct{}

func (noopPlacer) Place(_ *placement.State, r placement.Request) (placement.Change, error) {
	grant := &placement.Grant{Request: r, Containers: make([]placement.ContainerGrant, len(r.Containers))}
	return placement.Change{Pod: r.UID, Grant: grant}, nil
}

func (noopPlacer) Finish(*placement.State, placement.PodUID, string) placement.Change {
	return placement.Change{}
}

func (noopPlacer) Release(s *placement.State, pod placement.PodUID) placement.Change {
	if s.Grant(pod) == nil {
		return placement.Change{}
	}
	return placement.Change{Pod: pod}
}

// Same compares values as they are stored, where an empty map and none are one.
func Same[T any](a, b *T) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	first, err := json.Marshal(a)
	second, otherErr := json.Marshal(b)
	return err == nil && otherErr == nil && bytes.Equal(first, second)
}

// Devices lists devices by resource.
type Devices = map[placement.Resource][]placement.DeviceID

// CloneRequest returns a request that shares no map or slice with r.
func CloneRequest(r placement.Request) placement.Request {
	r.Overhead = maps.Clone(r.Overhead)
	r.PodLevel = maps.Clone(r.PodLevel)
	r.Containers = slices.Clone(r.Containers)
	for i := range r.Containers {
		c := &r.Containers[i]
		c.Requests = maps.Clone(c.Requests)
		c.FixedDevices = CloneDevices(c.FixedDevices)
	}
	return r
}

// CloneDevices returns a copy that shares no slice.
func CloneDevices(devices Devices) Devices {
	clone := maps.Clone(devices)
	for resource, ids := range clone {
		clone[resource] = slices.Clone(ids)
	}
	return clone
}

// IndexOf returns the position of the named container, or -1.
func IndexOf(containers []placement.Container, name string) int {
	return slices.IndexFunc(containers, func(c placement.Container) bool { return c.Name == name })
}

// RefusalIn returns the refusal that an error is or wraps, or nil.
func RefusalIn(err error) *placement.Refusal {
	refusal, _ := errors.AsType[*placement.Refusal](err)
	return refusal
}
