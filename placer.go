package berth

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

// Placement names a way of deciding.
type Placement string

// The placements.
const (
	// Joint is berth's own: it decides a pod whole, and admits it if it fits.
	Joint Placement = "joint"
	// Kubelet makes the kubelet's decisions. Like the kubelet it never changes a
	// grant, so Resize, Reserve, Bind, Unbind and Mend return errors.ErrUnsupported.
	Kubelet Placement = "kubelet"
)

// reviser is a placer that can change a grant.
type reviser interface {
	Revise(s *placement.State, r placement.Request) (placement.Change, error)
	Mend(s *placement.State, pod placement.PodUID) (placement.Change, error)
}

func (m *Manager) choosePlacer() error {
	if m.placer = joint.New(); m.placement == Kubelet {
		m.placer = kubelet.New()
	}
	return suggest.OneOf("placement", m.placement, Joint, Kubelet)
}

func (m *Manager) reviser() (reviser, error) {
	if r, ok := m.placer.(reviser); ok {
		return r, nil
	}
	return nil, fmt.Errorf("the %s placement cannot change a grant: %w", m.placement, errors.ErrUnsupported)
}

func (m *Manager) pinsNothing() bool {
	_, ok := m.placer.(unpinned)
	return ok
}

// emptyState checks a configuration, and returns its state with nothing held.
func (m *Manager) emptyState(config Config) (*placement.State, error) {
	policy := config.Policy
	unset := reflect.ValueOf(policy).IsZero()
	if unset {
		policy = placement.DefaultPolicy()
	}
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	if m.pinsNothing() {
		return placement.NewState(plainMachine(), placement.DefaultPolicy(), nil)
	}
	// The default reserves nothing, which a kubelet would refuse.
	if m.placement == Kubelet && !unset {
		err := config.Machine.Validate()
		if err == nil {
			policy, err = kubelet.Resolve(config.Machine, policy)
		}
		if err != nil {
			return nil, err
		}
	}
	return placement.NewState(config.Machine, policy, m.sources.now().Devices(config.Machine, config.Devices))
}

// plainMachine stands in for a machine whose system has no cpusets.
func plainMachine() *topology.Machine {
	cpus := idset.Range(0, runtime.NumCPU()-1)
	machine := &topology.Machine{CPUs: cpus, Sockets: []idset.Set{cpus}, Nodes: []topology.Node{{CPUs: cpus}}}
	for cpu := range cpus.All() {
		machine.Cores = append(machine.Cores, idset.Of(cpu))
	}
	return machine
}

// unpinned admits every valid pod, and grants it nothing.
type unpinned struct{}

func (unpinned) Place(_ *placement.State, r placement.Request) (placement.Change, error) {
	grant := &placement.Grant{Request: r, Containers: make([]placement.ContainerGrant, len(r.Containers))}
	return placement.Change{Pod: r.UID, Grant: grant}, nil
}

func (u unpinned) Revise(s *placement.State, r placement.Request) (placement.Change, error) {
	return u.Place(s, r)
}

func (unpinned) Mend(*placement.State, placement.PodUID) (placement.Change, error) {
	return placement.Change{}, nil
}

func (unpinned) Finish(*placement.State, placement.PodUID, string) placement.Change {
	return placement.Change{}
}

func (unpinned) Release(s *placement.State, pod placement.PodUID) placement.Change {
	if s.Grant(pod) == nil {
		return placement.Change{}
	}
	return placement.Change{Pod: pod}
}
