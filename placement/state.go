package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// State is a machine, a policy, the devices, and every grant. Reading it from
// many goroutines is safe while nobody calls Apply.
//
// It never lets two pods hold one CPU or device. It does keep grants that no
// longer suit a changed machine or policy; Conflicts lists them.
type State struct {
	machine *topology.Machine
	policy  Policy
	grants  map[PodUID]*Grant
	homes   map[PodUID]*Home
	// use is never changed, so copies share it.
	use []Block

	// The rest follows from the above, and is kept so that no decision has to
	// visit every grant.
	resources   []Resource
	grantable   idset.Set
	held        idset.Set
	memory      map[Resource]*memoryBook
	devices     deviceBook
	nodes       []nodeBook
	allocatable Amounts
	requested   Amounts
	holders     *holderMemo
}

// nodeBook is what the state knows about one node beyond amounts.
type nodeBook struct {
	narrow, wide int
	hasAccount   bool
	group        idset.Set
	assignments  int
}

// NewState returns a state in which nothing is held.
func NewState(machine *topology.Machine, policy Policy, devices []Device) (*State, error) {
	if err := machine.Validate(); err != nil {
		return nil, fmt.Errorf("machine: %w", err)
	}
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	policy, err := policy.resolved(machine)
	if err != nil {
		return nil, err
	}
	stocks, err := newStocks(machine, devices)
	if err != nil {
		return nil, err
	}
	s := &State{
		machine:   machine,
		policy:    policy,
		grants:    map[PodUID]*Grant{},
		grantable: machine.CPUs.Minus(policy.ReservedCPUs),
		memory:    newMemoryBooks(machine, policy.ReservedMemory),
		devices:   deviceBook{stocks, map[deviceKey]PodUID{}},
		nodes:     make([]nodeBook, len(machine.Nodes)),
		requested: Amounts{},
		holders:   &holderMemo{},
	}
	s.resources = s.sortedResources()
	s.allocatable = s.allocatableTotals()
	return s, nil
}

// With returns a state that has the same grants under another machine, policy
// or list of devices.
func (s *State) With(machine *topology.Machine, policy Policy, devices []Device) (*State, error) {
	next, err := NewState(machine, policy, devices)
	if err != nil {
		return nil, err
	}
	next.use = s.use
	for _, change := range s.Snapshot() {
		if err := next.Apply(change); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// Clone returns a state that changes independently of s.
func (s *State) Clone() *State {
	clone := *s
	clone.holders = &holderMemo{}
	clone.grants = maps.Clone(s.grants)
	clone.homes = maps.Clone(s.homes)
	clone.nodes = slices.Clone(s.nodes)
	clone.requested = maps.Clone(s.requested)
	clone.memory = make(map[Resource]*memoryBook, len(s.memory))
	for resource, book := range s.memory {
		clone.memory[resource] = &memoryBook{book.allocatable, slices.Clone(book.used)}
	}
	clone.devices = deviceBook{make(map[Resource][]Stock, len(s.devices.stocks)), maps.Clone(s.devices.holders)}
	for resource, stocks := range s.devices.stocks {
		clone.devices.stocks[resource] = slices.Clone(stocks)
	}
	return &clone
}

// Machine returns the machine, which must not be changed.
func (s *State) Machine() *topology.Machine { return s.machine }

// Policy returns the policy with its reservations filled in. It must not be changed.
func (s *State) Policy() *Policy { return &s.policy }

// Grant returns what a pod holds, or nil.
func (s *State) Grant(pod PodUID) *Grant { return s.grants[pod] }

// Grants returns every grant, sorted by namespace, name and UID.
func (s *State) Grants() []*Grant {
	return slices.SortedFunc(maps.Values(s.grants), func(a, b *Grant) int {
		return cmp.Or(cmp.Compare(a.Request.Namespace, b.Request.Namespace),
			cmp.Compare(a.Request.Name, b.Request.Name), cmp.Compare(a.Request.UID, b.Request.UID))
	})
}

// GrantableCPUs returns the online CPUs that are not reserved, held or not.
func (s *State) GrantableCPUs() idset.Set { return s.grantable }

// HeldCPUs returns the CPUs that some pod holds.
func (s *State) HeldCPUs() idset.Set { return s.held }

// FreeCPUs returns the grantable CPUs that nobody holds.
func (s *State) FreeCPUs() idset.Set { return s.grantable.Minus(s.held) }

// SharedCPUs returns the shared pool: the online CPUs that nobody holds, less
// the reserved ones under strict-cpu-reservation. It includes Machine.Isolated,
// as the kubelet's does.
func (s *State) SharedCPUs() idset.Set {
	if s.policy.CPUOptions.StrictReservation {
		return s.FreeCPUs()
	}
	return s.machine.CPUs.Minus(s.held)
}

// Resources returns CPU, the kinds of memory and the kinds of device, in that
// order and otherwise sorted. The slice must not be changed.
func (s *State) Resources() []Resource { return slices.Clip(s.resources) }

func (s *State) sortedResources() []Resource {
	resources := []Resource{CPU, Memory}
	for _, resource := range slices.Sorted(maps.Keys(s.memory)) {
		if resource != Memory {
			resources = append(resources, resource)
		}
	}
	return append(resources, slices.Sorted(maps.Keys(s.devices.stocks))...)
}
