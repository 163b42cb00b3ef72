package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"

	cadvisor "github.com/google/cadvisor/lib/model"

	"github.com/berth/berth/test/conformance/managers"
)

const (
	mi = 1 << 20
	gi = 1 << 30
)

// dice draws everything random in a history.
type dice struct{ *rand.Rand }

func (d dice) chance(percent int) bool   { return d.IntN(100) < percent }
func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// machine draws a machine as cAdvisor describes one. It is small, so that it
// fills up and the real managers stay quick.
func (d dice) machine() *cadvisor.MachineInfo {
	shape := oneOf(d, [][2]int{{1, 1}, {2, 1}, {1, 2}, {2, 2}, {2, 2}, {2, 2}, {1, 3}, {3, 3}, {1, 4}, {2, 4}, {2, 4}, {4, 4}, {4, 2}, {1, 5}, {2, 6}, {2, 8}}...)
	sockets, nodes := shape[0], shape[1]
	domains := max(sockets, nodes)
	threads := oneOf(d, 1, 2, 2, 2, 4)
	coresEach := d.between(2, max(24/domains/max(threads/2, 1), 3))
	uneven, hybrid := d.chance(20), threads == 2 && d.chance(10)
	cachesEach, siblingsApart, interleaved := oneOf(d, 0, 1, 2, 2, 3, -1), d.chance(50), d.chance(25)

	m := &cadvisor.MachineInfo{NumSockets: sockets}
	for id := range nodes + oneOf(d, 0, 0, 0, 0, 0, min(1, 8-nodes)) {
		m.Topology = append(m.Topology, cadvisor.Node{Id: id})
	}
	var domainOfCore []int
	for i := range domains * coresEach {
		if domain := i / coresEach; interleaved {
			domainOfCore = append(domainOfCore, i%domains)
		} else if !uneven || i%coresEach < 2 || d.chance(70) {
			domainOfCore = append(domainOfCore, domain)
		}
	}
	seen := make([]int, domains)
	for i, domain := range domainOfCore {
		core := cadvisor.Core{Id: i, SocketID: domain * sockets / domains}
		for thread := range threads {
			if hybrid && thread > 0 && seen[domain] > coresEach/2 {
				break
			}
			if siblingsApart {
				core.Threads = append(core.Threads, thread*len(domainOfCore)+i)
			} else {
				core.Threads = append(core.Threads, i*threads+thread)
			}
		}
		if cachesEach != 0 {
			id := core.SocketID
			if cachesEach > 0 {
				id = domain*cachesEach + seen[domain]*cachesEach/coresEach
			}
			core.UncoreCaches = []cadvisor.Cache{{Id: id, Level: 3, Type: "Unified", Size: 32 * mi}}
		}
		seen[domain]++
		m.NumCores += len(core.Threads)
		node := &m.Topology[domain*nodes/domains]
		node.Cores = append(node.Cores, core)
	}
	m.NumPhysicalCores = len(domainOfCore)
	d.addMemory(m)
	return m
}

func (d dice) addMemory(m *cadvisor.MachineInfo) {
	m.HugePages = []cadvisor.HugePagesInfo{{PageSize: 2 << 10}, {PageSize: 1 << 20}}
	alike := d.chance(60)
	for i := range m.Topology {
		node := &m.Topology[i]
		node.Memory = 20 * gi
		node.HugePages = []cadvisor.HugePagesInfo{{PageSize: 2 << 10, NumPages: 1024}, {PageSize: 1 << 20, NumPages: 2}}
		if !alike {
			node.Memory = uint64(d.between(12, 28)) * gi
			node.HugePages[0].NumPages, node.HugePages[1].NumPages = uint64(512*d.IntN(4)), uint64(d.IntN(4))
		}
		m.MemoryCapacity += node.Memory
		for size, pages := range node.HugePages {
			m.HugePages[size].NumPages += pages.NumPages
		}
		node.Distances = make([]uint64, len(m.Topology))
		node.Distances[i] = 10
		for j := range i {
			node.Distances[j] = oneOf[uint64](d, 12, 21, 21, 32)
			m.Topology[j].Distances[i] = node.Distances[j]
		}
	}
}

// spreadIDs gives the nodes ids with gaps, as on POWER.
func spreadIDs(m *cadvisor.MachineInfo) {
	for i := range m.Topology {
		m.Topology[i].Id = 8 * i
	}
}

var deviceKinds = []string{"example.com/gpu", "example.com/nic"}

// devices draws up to two kinds, each on at most four nodes: the real merge
// takes the product of the lists' lengths. Ids of devices with no node sort last,
// so that a plugin that prefers low ids keeps to the kubelet's classes.
func (d dice) devices(m *cadvisor.MachineInfo) []managers.Device {
	var devices []managers.Device
	for _, kind := range deviceKinds[:oneOf(d, 0, 1, 1, 2)] {
		homes := d.Perm(len(m.Topology))[:d.between(1, min(len(m.Topology), 4))]
		homeless, straddling := oneOf(d, 0, 0, 0, 20, 100), oneOf(d, 0, 0, 0, 30)
		for i := range d.between(1, 9) {
			device := managers.Device{Resource: kind, ID: fmt.Sprint("z", i), Unhealthy: d.chance(8)}
			if !d.chance(homeless) {
				device.ID, device.Nodes = fmt.Sprint("d", i), []int{m.Topology[oneOf(d, homes...)].Id}
				if other := m.Topology[oneOf(d, homes...)].Id; d.chance(straddling) && !slices.Contains(device.Nodes, other) {
					device.Nodes = append(device.Nodes, other)
				}
			}
			devices = append(devices, device)
		}
	}
	return devices
}
