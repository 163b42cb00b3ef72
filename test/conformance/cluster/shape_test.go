//go:build release && linux

package cluster

import (
	"fmt"
	"maps"
	"slices"

	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/test/conformance/managers"
)

const (
	gpu       = "example.com/gpu"
	nic       = "example.com/nic"
	hugePages = "hugepages-1Gi"

	single     = placement.TopologySingleNode
	restricted = placement.TopologyRestricted
	bestEffort = placement.TopologyBestEffort
)

// shape is a kind of machine, and how it is run. It has 4 GiB for each CPU.
type shape struct {
	nodes, threads int
	// cores, hugeGi and devices are by node.
	cores, hugeGi int
	devices       map[string]int

	policy               placement.TopologyPolicy
	podScope, wholeCores bool
	// freeMemory leaves memory unpinned. With it pinned, the real managers take
	// seconds to merge the hints for 8 nodes.
	freeMemory bool

	serve bool
	// devicesUnder is the policy of a kubelet that chooses the devices for serve.
	devicesUnder placement.TopologyPolicy
}

var shapes = []*shape{
	{nodes: 2, threads: 2, cores: 12, hugeGi: 16, devices: map[string]int{nic: 4}, policy: single},
	{nodes: 2, threads: 2, cores: 12, hugeGi: 16, devices: map[string]int{nic: 4}, policy: single, serve: true},
	{nodes: 4, threads: 2, cores: 8, devices: map[string]int{gpu: 2}, policy: restricted},
	{nodes: 2, threads: 1, cores: 20, devices: map[string]int{gpu: 4, nic: 2}, policy: single, podScope: true},
	{nodes: 4, threads: 2, cores: 8, devices: map[string]int{gpu: 2, nic: 1}, policy: restricted, podScope: true, wholeCores: true, serve: true},
	{nodes: 8, threads: 2, cores: 4, hugeGi: 8, devices: map[string]int{nic: 1}, policy: single, wholeCores: true},
	{nodes: 2, threads: 2, cores: 10, hugeGi: 16, devices: map[string]int{nic: 3}, policy: single, serve: true, devicesUnder: single},
	{nodes: 4, threads: 1, cores: 10, devices: map[string]int{nic: 2}, policy: bestEffort},
	{nodes: 2, threads: 2, cores: 12, hugeGi: 16, devices: map[string]int{nic: 3}, policy: restricted, podScope: true, wholeCores: true},
	{nodes: 8, threads: 2, cores: 3, devices: map[string]int{gpu: 1}, policy: bestEffort, serve: true},
	{nodes: 2, threads: 1, cores: 16, devices: map[string]int{gpu: 3}, policy: restricted, serve: true, devicesUnder: placement.TopologyNone},
	{nodes: 8, threads: 1, cores: 5, policy: bestEffort, podScope: true, freeMemory: true},
}

func (s *shape) String() string {
	name := fmt.Sprintf("%s-%dx%d-%s", s.placement(), s.nodes, s.cores*s.threads, s.policy)
	if s.devicesUnder != "" {
		name += "-follows"
	}
	return name
}

func (s *shape) cpus() int { return s.nodes * s.cores * s.threads }

func (s *shape) placement() decide.Placement {
	if s.serve {
		return decide.Joint
	}
	return decide.Kubelet
}

func (s *shape) scope() placement.Scope {
	if s.podScope {
		return placement.PodScope
	}
	return placement.ContainerScope
}

func (s *shape) rules() decide.Rules {
	rules := decide.Rules{Placement: s.placement()}
	if s.devicesUnder != "" {
		rules.KubeletDevices = decide.KubeletDevices{Topology: s.devicesUnder, Scope: s.scope()}
		for _, kind := range slices.Sorted(maps.Keys(s.devices)) {
			rules.KubeletDevices.Resources = append(rules.KubeletDevices.Resources, placement.Resource(kind))
		}
	}
	return rules
}

// idle is the machine as berth reads it.
func (s *shape) idle() *placement.State {
	mirror := must(s.static().Mirror())
	if !s.serve {
		mirror.Policy = must(kubelet.Resolve(mirror.Machine, mirror.Policy))
	}
	return must(placement.NewState(mirror.Machine, mirror.Policy, mirror.Devices))
}

// kubelet pins nothing under serve.
func (s *shape) kubelet() managers.Config {
	config := s.static()
	if k := config.Kubelet; s.serve {
		k.CPUManagerPolicy, k.CPUManagerPolicyOptions = "none", nil
		k.MemoryManagerPolicy, k.ReservedMemory = "None", nil
		k.TopologyManagerPolicy = string(s.devicesUnder)
	}
	return config
}

func (s *shape) static() managers.Config {
	k := &v1beta1.KubeletConfiguration{
		TypeMeta:         metav1.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: "KubeletConfiguration"},
		CPUManagerPolicy: "static", TopologyManagerPolicy: string(s.policy), TopologyManagerScope: string(s.scope()),
		KubeReserved: map[string]string{"cpu": "2", "memory": "924Mi"},
	}
	if s.wholeCores {
		k.CPUManagerPolicyOptions = map[string]string{"full-pcpus-only": "true"}
	}
	if !s.freeMemory {
		k.MemoryManagerPolicy = "Static"
		k.ReservedMemory = []v1beta1.MemoryReservation{{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}}
	}
	config := managers.Config{Machine: s.hardware(), Kubelet: k}
	for kind, each := range s.devices {
		for i := range each * s.nodes {
			config.Devices = append(config.Devices, managers.Device{Resource: kind, ID: fmt.Sprintf("0000:%02x:00.0", i), Nodes: []int{i / each}})
		}
	}
	return config
}

func (s *shape) hardware() *cadvisor.MachineInfo {
	pages := func(count int) []cadvisor.HugePagesInfo {
		return []cadvisor.HugePagesInfo{{PageSize: 1 << 20, NumPages: uint64(count)}}
	}
	allCores, perSocket := s.nodes*s.cores, s.nodes/2
	m := &cadvisor.MachineInfo{
		NumSockets: 2, NumPhysicalCores: allCores, NumCores: s.cpus(), MemoryCapacity: uint64(s.cpus()) << 32, HugePages: pages(s.hugeGi * s.nodes),
	}
	for id := range s.nodes {
		node := cadvisor.Node{Id: id, Memory: m.MemoryCapacity / uint64(s.nodes), HugePages: pages(s.hugeGi)}
		for core := id * s.cores; core < (id+1)*s.cores; core++ {
			node.Cores = append(node.Cores, cadvisor.Core{Id: core, SocketID: id / perSocket, Threads: []int{core, allCores + core}[:s.threads]})
		}
		node.Distances = slices.Repeat([]uint64{32}, s.nodes)
		copy(node.Distances[id-id%perSocket:], slices.Repeat([]uint64{12}, perSocket))
		node.Distances[id] = 10
		m.Topology = append(m.Topology, node)
	}
	return m
}
