package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	// twoSocketCPUs is the size from which a machine more likely has two sockets than one.
	twoSocketCPUs = 32
	// mostDevices tells devices from resources that only count, such as KubeVirt's thousand /dev/kvm.
	mostDevices = 256
)

func (k *Kubelet) guessTopology(node *corev1.Node) *topology.Machine {
	cpus := int(node.Status.Capacity.Cpu().Value())
	sockets, cores := k.Sockets, k.Cores
	if sockets == 0 {
		sockets = 1 + min(cpus/twoSocketCPUs, 1)
	}
	// On x86 cAdvisor counts the distinct core ids, which begin anew on each socket.
	switch isX86 := node.Status.NodeInfo.Architecture == "amd64"; {
	case isX86 && cores*sockets == cpus:
		cores = cpus
	case isX86 && cores != cpus:
		cores = cpus / 2
	}
	// A reservation can show a node that the sockets do not account for.
	for _, block := range k.configPolicy(node).ReservedMemory {
		sockets = max(sockets, block.Node+1)
	}
	machine := guessTopology(node, sockets, cores)
	k.Notef("the topology is a guess: %s, with %s a core", phrase.Count(len(machine.Nodes), "equal node"), phrase.Count(machine.Cores[0].Len(), "thread"))
	if k.Sockets == 0 {
		k.Notef("the sockets could not be counted, and are taken to be two from %d CPUs on", twoSocketCPUs)
	}
	return machine
}

// guessTopology spreads a Kubernetes node's capacity over nodes, or over one if that does not come out even.
func guessTopology(node *corev1.Node, nodes, cores int) *topology.Machine {
	cpus := int(min(max(node.Status.Capacity.Cpu().Value(), 1), topology.MaxCPUs))
	if cores <= 0 || cpus%cores != 0 {
		cores = cpus
	}
	memory := "," + memoryOf(node)
	var machine *topology.Machine
	for _, shape := range []string{fmt.Sprintf(",sockets=%d%s", nodes, memory), memory, ""} {
		if machine, _, _ = topology.Read(strings.NewReader(fmt.Sprintf("cores=%d,threads=%d%s", cores, cpus/cores, shape))); machine != nil {
			return machine
		}
	}
	machine, _, _ = topology.Read(strings.NewReader("cores=1"))
	return machine
}

// memoryOf words a Kubernetes node's memory and hugepages as a machine's description does.
func memoryOf(node *corev1.Node) string {
	capacity := Amounts(node.Status.Capacity)
	memory := fmt.Sprintf("memory=%d", capacity[placement.Memory])
	for _, resource := range slices.Sorted(maps.Keys(capacity)) {
		if page := resource.PageBytes(); page > 0 && capacity[resource] > 0 {
			memory += fmt.Sprintf(",%s=%d", resource, capacity[resource]/page)
		}
	}
	return memory
}

// DeviceResources returns the extended resources of a Kubernetes node that are taken for devices.
func DeviceResources(node *corev1.Node) []placement.Resource {
	capacity := Amounts(node.Status.Capacity)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(capacity)), func(resource placement.Resource) bool {
		return !strings.Contains(string(resource), "/") || capacity[resource] == 0 || capacity[resource] > mostDevices
	})
}

// devices completes those that the kubelet's records name. They give nodes only for the held ones.
func (k *Kubelet) devices(node *corev1.Node, machine *topology.Machine, known []placement.Device, pods []*corev1.Pod) (all []placement.Device) {
	allocatable := Amounts(node.Status.Allocatable)
	for _, resource := range DeviceResources(node) {
		devices := slices.DeleteFunc(slices.Clone(known), func(d placement.Device) bool { return d.Resource != resource })
		// A plugin that names no node for the devices in use names none for any.
		unaligned := len(devices) > 0 && isInUse(resource, pods) && !slices.ContainsFunc(devices, func(d placement.Device) bool { return !d.Nodes.IsZero() })
		// What the kubelet's file does not name has no device plugin.
		for i := len(devices); k.Files == nil && i < int(min(allocatable[resource], mostDevices)); i++ {
			devices = append(devices, placement.Device{Resource: resource, ID: placement.DeviceID(fmt.Sprint("unknown-", i))})
		}
		if !unaligned && k.locate(devices, machine) {
			k.Notef("the free devices of %s are taken to even out the nodes", resource)
			k.guessedDevices = append(k.guessedDevices, resource)
		}
		all = append(all, devices...)
	}
	return all
}

func isInUse(resource placement.Resource, pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		r, err := kube.Request(Plain(pod))
		return err == nil && pod.Status.Phase == corev1.PodRunning && r.Effective(resource) > 0
	})
}

// locate gives each device a node, and reports whether it had to guess one.
func (k *Kubelet) locate(devices []placement.Device, machine *topology.Machine) (guessed bool) {
	nodes := machine.NodesOf(machine.CPUs).Slice()
	count := map[int]int{}
	for i := range devices {
		d := &devices[i]
		if node, found := k.DeviceNodes[d.ID]; found && d.Nodes.IsZero() && node >= 0 {
			d.Nodes = idset.Of(node)
		}
		if !d.Nodes.IsZero() {
			count[d.Nodes.Min()]++
		}
	}
	for i := range devices {
		if _, found := k.DeviceNodes[devices[i].ID]; devices[i].Nodes.IsZero() && !found {
			emptiest := slices.MinFunc(nodes, func(a, b int) int { return cmp.Compare(count[a], count[b]) })
			devices[i].Nodes, guessed = idset.Of(emptiest), len(nodes) > 1
			count[emptiest]++
		}
	}
	return guessed
}
