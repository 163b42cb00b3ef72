package placement

import (
	"cmp"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// Intent is what a pod asks for beyond amounts. The zero value follows the
// policy. Only the joint placement reads it.
type Intent struct {
	// Topology replaces the policy's for this pod.
	Topology TopologyPolicy `json:"topology,omitempty"`
	Cores    CoreUse        `json:"cores,omitempty"`
	// CoreKind confines the pod to one kind of core. Unset, any kind will do and
	// the fastest is preferred.
	CoreKind CoreKind `json:"coreKind,omitempty"`
	// MemoryKind confines pinned memory to nodes of one kind. Unset, it comes
	// from nodes that have CPUs or are paired with one that has.
	MemoryKind topology.MemoryKind `json:"memoryKind,omitempty"`
	// Isolated asks for CPUs from Machine.Isolated, which nobody else gets.
	Isolated bool `json:"isolated,omitempty"`
	// Near names nodes that each pinned container counts as touching, as if it
	// held a device on every one of them.
	Near idset.Set `json:"near,omitzero"`
	// PCIe requires all the devices of each container to lie this close together.
	PCIe PCIeLevel `json:"pcie,omitempty"`
	Home HomeWish  `json:"home,omitempty"`
	// AllowedCPUs and AllowedMemoryNodes, when not empty, bound what may be granted.
	AllowedCPUs        idset.Set `json:"allowedCPUs,omitzero"`
	AllowedMemoryNodes idset.Set `json:"allowedMemoryNodes,omitzero"`
}

// Pinning overrides, for one container, what its pod's QoS class implies.
// Unset, a container of a Guaranteed pod gets pinned memory, and exclusive CPUs
// if it asks for a whole number.
type Pinning string

// The overrides.
const (
	// PinExclusive treats the container as if its pod were Guaranteed.
	PinExclusive Pinning = "exclusive"
	// PinMixed is PinExclusive, but a request such as 4500m gets four exclusive
	// CPUs and the use of the shared pool.
	PinMixed Pinning = "mixed"
	// PinNone leaves the container in the shared pool with unpinned memory.
	PinNone Pinning = "none"
)

// Pinnings lists the valid overrides.
func Pinnings() []Pinning { return []Pinning{PinExclusive, PinMixed, PinNone} }

// CoreUse says how exclusive CPUs relate to physical cores. Unset, whole cores
// are preferred, or required if the policy has full-pcpus-only.
type CoreUse string

// The uses.
const (
	// WholeCores refuses a count that whole cores cannot make.
	WholeCores CoreUse = "whole"
	// RoundUpCores raises the count to the next that whole cores make.
	RoundUpCores CoreUse = "round-up"
	// IdleSiblings gives each CPU a core of its own and keeps its siblings idle.
	IdleSiblings CoreUse = "idle-siblings"
)

// CoreUses lists the valid uses.
func CoreUses() []CoreUse { return []CoreUse{WholeCores, RoundUpCores, IdleSiblings} }

// CoreKind picks among the cores of a hybrid machine. Where all cores are
// alike, each is of both kinds.
type CoreKind string

// The kinds.
const (
	// FastCores are the first of Machine.CoreKinds.
	FastCores CoreKind = "fast"
	// EfficientCores are all the others.
	EfficientCores CoreKind = "efficient"
)

// CoreKinds lists the valid kinds.
func CoreKinds() []CoreKind { return []CoreKind{FastCores, EfficientCores} }

// PCIeLevel is a place in the PCIe tree that devices can share.
type PCIeLevel string

// The levels, closest first.
const (
	PCIeSwitch   PCIeLevel = "switch"
	PCIeRootPort PCIeLevel = "root-port"
)

// PCIeLevels lists the valid levels.
func PCIeLevels() []PCIeLevel { return []PCIeLevel{PCIeSwitch, PCIeRootPort} }

func (i *Intent) validate() error {
	return cmp.Or(
		oneOfOrUnset("topology policy", i.Topology, TopologyPolicies()...),
		oneOfOrUnset("use of cores", i.Cores, CoreUses()...),
		oneOfOrUnset("kind of core", i.CoreKind, CoreKinds()...),
		oneOfOrUnset("kind of memory", i.MemoryKind, topology.MemoryKinds()...),
		oneOfOrUnset("PCIe level", i.PCIe, PCIeLevels()...),
		oneOfOrUnset("wish for a home", i.Home, HomeWishes()...),
	)
}
