package checkpoint

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// holding is what the files say that one pod holds.
type holding struct {
	containers map[string]*placement.ContainerGrant
	// budget is set for a pod that the kubelet placed as a whole. It covers the
	// CPUs and memory of every container.
	budget *placement.ContainerGrant
}

type holdings map[placement.PodUID]*holding

func (h holdings) pod(uid placement.PodUID) *holding {
	if h[uid] == nil {
		h[uid] = &holding{containers: map[string]*placement.ContainerGrant{}}
	}
	return h[uid]
}

func (h *holding) container(name string) *placement.ContainerGrant {
	if h.containers[name] == nil {
		h.containers[name] = &placement.ContainerGrant{}
	}
	return h.containers[name]
}

func (h *holding) wholePod() *placement.ContainerGrant {
	if h.budget == nil {
		h.budget = &placement.ContainerGrant{}
	}
	return h.budget
}

// holdings joins the three files, pod by pod.
func (f *Files) holdings() holdings {
	all := holdings{}
	if f.cpu != nil {
		for uid, cpus := range f.cpu.pods {
			all.pod(uid).wholePod().CPUs = cpus
		}
		for uid, containers := range f.cpu.containers {
			for name, cpus := range containers {
				if c := all.pod(uid).container(name); f.cpu.pods[uid].IsZero() {
					c.CPUs = cpus
				}
			}
		}
	}
	if f.memory != nil {
		f.memory.settle(f.memory.claims(all))
	}
	if f.devices != nil {
		for uid, containers := range f.devices.held {
			for name, devices := range containers {
				all.pod(uid).container(name).Devices = devices
			}
		}
	}
	return all
}

func (s *memoryState) claims(all holdings) []claim {
	var claims []claim
	for _, uid := range slices.Sorted(maps.Keys(s.PodEntries)) {
		for _, block := range s.PodEntries[uid].MemoryBlocks {
			claims = append(claims, claim{block, all.pod(uid).wholePod()})
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(s.Entries)) {
		for _, name := range slices.Sorted(maps.Keys(s.Entries[uid])) {
			if c := all.pod(uid).container(name); len(s.PodEntries[uid].MemoryBlocks) == 0 {
				for _, block := range s.Entries[uid][name] {
					claims = append(claims, claim{block, c})
				}
			}
		}
	}
	return claims
}

// guessRequest fills in a pod that is known only by what it holds. Two
// containers that share anything cannot both run, so one is an init container.
func (h *holding) guessRequest(r placement.Request) placement.Request {
	r.QoS = placement.Guaranteed
	if len(h.containers) == 0 {
		h.container("pod")
	}
	names := slices.Sorted(maps.Keys(h.containers))
	// One that has lost its memory has ended.
	slices.SortStableFunc(names, func(a, b string) int {
		return min(len(h.containers[b].Memory), 1) - min(len(h.containers[a].Memory), 1)
	})
	var apps []placement.Container
	for _, name := range names {
		held := h.containers[name]
		c := placement.Container{Name: name, Requests: amounts(held)}
		if slices.ContainsFunc(apps, func(app placement.Container) bool { return share(h.containers[app.Name], held) }) {
			c.Role = placement.Init
			r.Containers = append(r.Containers, c)
		} else {
			apps = append(apps, c)
		}
	}
	r.Containers = append(r.Containers, apps...)
	if h.budget != nil {
		r.PodLevel = amounts(h.budget)
	}
	return r
}

func amounts(c *placement.ContainerGrant) placement.Amounts {
	held := placement.Amounts{}
	if !c.CPUs.IsZero() {
		held[placement.CPU] = 1000 * int64(c.CPUs.Len())
	}
	for _, block := range c.Memory {
		held[block.Resource] += block.Bytes
	}
	for resource, ids := range c.Devices {
		held[resource] = int64(len(ids))
	}
	return held
}

func share(a, b *placement.ContainerGrant) bool {
	for resource, ids := range a.Devices {
		for _, id := range ids {
			if _, found := slices.BinarySearch(b.Devices[resource], id); found {
				return true
			}
		}
	}
	return a.CPUs.Overlaps(b.CPUs)
}

// grant lays the holding out along a request.
func (h *holding) grant(r placement.Request) (*placement.Grant, error) {
	g := &placement.Grant{Request: r, Containers: make([]placement.ContainerGrant, len(r.Containers))}
	for _, name := range slices.Sorted(maps.Keys(h.containers)) {
		i := g.Index(name)
		if i < 0 {
			return nil, fmt.Errorf("the state files have a container %q, which pod %q does not", name, r.String())
		}
		g.Containers[i] = *h.containers[name]
	}
	if h.budget != nil {
		last := &g.Containers[len(g.Containers)-1]
		last.CPUs, last.MemoryNodes = last.CPUs.Union(h.budget.CPUs), last.MemoryNodes.Union(h.budget.MemoryNodes)
		last.Memory = slices.Concat(last.Memory, h.budget.Memory)
		g.Notes = []string{"the kubelet placed the pod as a whole; all its CPUs and memory are shown on its last container"}
	}
	includeReusedMemory(g)
	return g, nil
}

// includeReusedMemory converts init containers' memory. The file has only what
// no later container reuses; a grant has all that the container may use.
func includeReusedMemory(g *placement.Grant) {
	for i := range g.Containers {
		c := &g.Containers[i]
		if g.Request.Containers[i].Role != placement.Init {
			continue
		}
		leftover := amounts(c)
		for _, later := range g.Containers[i+1:] {
			for _, block := range later.Memory {
				if leftover[block.Resource] > 0 && later.MemoryNodes.Equal(c.MemoryNodes) {
					c.Memory = addBlock(c.Memory, block)
				}
			}
		}
	}
}

func addBlock(blocks []placement.Block, block placement.Block) []placement.Block {
	for i := range blocks {
		if blocks[i].Node == block.Node && blocks[i].Resource == block.Resource {
			blocks[i].Bytes = min(blocks[i].Bytes+block.Bytes, placement.MaxAmount)
			return blocks
		}
	}
	return append(blocks, block)
}
