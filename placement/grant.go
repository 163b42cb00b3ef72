package placement

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
)

// Grant is what one pod holds. It is immutable: a change makes a new one.
type Grant struct {
	Request Request `json:"request"`
	// Containers has one entry for each of Request.Containers, in that order.
	Containers []ContainerGrant `json:"containers"`
	// Unproven means that the search ran out of steps: the grant meets the
	// policy, but a narrower one may exist.
	Unproven bool `json:"unproven,omitempty"`
	// Notes tells people what else they should know about the decision.
	Notes []string `json:"notes,omitempty"`
	// Shortfall is set for a pod that could not be refused, and got less than it is
	// due. It has the reason and message of the refusal that it would have met.
	Shortfall *Refusal `json:"shortfall,omitempty"`
}

// ContainerGrant is what one container holds. Containers that do not run at the
// same time may hold the same things.
type ContainerGrant struct {
	// CPUs is empty for a container in the shared pool.
	CPUs idset.Set `json:"cpus,omitzero"`
	// IdleCPUs are siblings of CPUs on which nothing may run.
	IdleCPUs idset.Set `json:"idleCPUs,omitzero"`
	// AlsoShared lets the container use the shared pool beside its CPUs.
	AlsoShared bool `json:"alsoShared,omitempty"`
	// MemoryNodes is empty when memory is not pinned.
	MemoryNodes idset.Set `json:"memoryNodes,omitzero"`
	// Memory says how much is booked on which of MemoryNodes.
	Memory  []Block                 `json:"memory,omitempty"`
	Devices map[Resource][]DeviceID `json:"devices,omitempty"`
	// Returned marks an init container that has ended and holds nothing any more.
	// The other fields still say what it had.
	Returned bool `json:"returned,omitempty"`
}

// Block is an amount of memory or hugepages on one node.
type Block struct {
	Resource Resource `json:"resource"`
	Node     int      `json:"node"`
	Bytes    int64    `json:"bytes"`
}

func (b Block) validate() error {
	if !b.Resource.IsMemory() {
		return fmt.Errorf("%q is not a kind of memory", b.Resource)
	}
	if b.Bytes < 0 || b.Bytes > MaxAmount {
		return fmt.Errorf("%d bytes of %q on node %d is out of range", b.Bytes, b.Resource, b.Node)
	}
	return nil
}

// Index returns the position of the named container, or -1.
func (g *Grant) Index(container string) int {
	return slices.IndexFunc(g.Request.Containers, func(c Container) bool { return c.Name == container })
}

// CPUs returns the CPUs that the pod keeps out of the shared pool.
func (g *Grant) CPUs() idset.Set {
	var cpus idset.Set
	for i := range g.Containers {
		if c := &g.Containers[i]; !c.Returned {
			cpus = cpus.Union(c.CPUs).Union(c.IdleCPUs)
		}
	}
	return cpus
}

// AppendMemory appends what the pod keeps booked: for each node and resource,
// the most that its containers can use at one time.
func (g *Grant) AppendMemory(blocks []Block) []Block {
	start := len(blocks)
	for i := range g.Containers {
		for _, block := range g.Containers[i].Memory {
			if slices.ContainsFunc(blocks[start:], block.samePlace) {
				continue
			}
			if block.Bytes = g.peakAt(block); block.Bytes > 0 {
				blocks = append(blocks, block)
			}
		}
	}
	return blocks
}

func (b Block) samePlace(other Block) bool {
	return b.Node == other.Node && b.Resource == other.Resource
}

func (g *Grant) peakAt(place Block) int64 {
	var peak peakMeter
	for i := range g.Containers {
		if g.Containers[i].Returned {
			continue
		}
		var bytes int64
		for _, block := range g.Containers[i].Memory {
			if block.samePlace(place) {
				bytes += block.Bytes
			}
		}
		peak.add(g.Request.Containers[i].Role, bytes)
	}
	return peak.value()
}

// eachDevice visits the devices that the pod holds; one that containers share
// is visited more than once.
func (g *Grant) eachDevice(visit func(deviceKey)) {
	for i := range g.Containers {
		if g.Containers[i].Returned {
			continue
		}
		for resource, ids := range g.Containers[i].Devices {
			for _, id := range ids {
				visit(deviceKey{resource, id})
			}
		}
	}
}
