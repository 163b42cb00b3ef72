package main

import (
	"fmt"

	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubelet/config/v1beta1"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/conformance/managers"
)

const (
	gpu = "example.com/gpu"
	nic = "example.com/nic"
)

var deviceKinds = []string{gpu, nic}

// scene is a machine and its policy. Each node has 8 cores of 2 threads and 64 GiB.
type scene struct {
	Nodes  int
	Policy placement.TopologyPolicy
	// Kinds counts the kinds of device, and PerNode the devices of each on a node.
	Kinds, PerNode int
}

func (s scene) config() managers.Config {
	kubelet := &v1beta1.KubeletConfiguration{
		TypeMeta:              metav1.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: "KubeletConfiguration"},
		CPUManagerPolicy:      "static",
		MemoryManagerPolicy:   "Static",
		TopologyManagerPolicy: string(s.Policy),
		ReservedSystemCPUs:    "0,1",
		KubeReserved:          map[string]string{"memory": "924Mi"},
		ReservedMemory:        []v1beta1.MemoryReservation{{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}},
	}
	if s.Nodes > 8 {
		kubelet.TopologyManagerPolicyOptions = map[string]string{"max-allowable-numa-nodes": fmt.Sprint(s.Nodes)}
	}
	config := managers.Config{Machine: s.machine(), Kubelet: kubelet}
	for _, kind := range deviceKinds[:s.Kinds] {
		for i := range s.PerNode * s.Nodes {
			config.Devices = append(config.Devices, managers.Device{Resource: kind, ID: fmt.Sprintf("%02d", i), Nodes: []int{i / s.PerNode}})
		}
	}
	return config
}

func (s scene) machine() *cadvisor.MachineInfo {
	const cores, memory = 8, 64 << 30
	m := &cadvisor.MachineInfo{NumSockets: 2, NumPhysicalCores: cores * s.Nodes, NumCores: 2 * cores * s.Nodes, MemoryCapacity: memory * uint64(s.Nodes)}
	socketOf := func(node int) int { return 2 * node / s.Nodes }
	for id := range s.Nodes {
		node := cadvisor.Node{Id: id, Memory: memory}
		for core := id * cores; core < (id+1)*cores; core++ {
			node.Cores = append(node.Cores, cadvisor.Core{Id: core, SocketID: socketOf(id), Threads: []int{2 * core, 2*core + 1}})
		}
		for other := range s.Nodes {
			distance := uint64(32)
			if other == id {
				distance = 10
			} else if socketOf(other) == socketOf(id) {
				distance = 12
			}
			node.Distances = append(node.Distances, distance)
		}
		m.Topology = append(m.Topology, node)
	}
	return m
}

// pod is Guaranteed, and asks for this many devices of each kind.
func (s scene) pod(number int, cpus, memoryGi, devices int64) *v1.Pod {
	limits := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewQuantity(cpus, resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(memoryGi<<30, resource.BinarySI),
	}
	for _, kind := range deviceKinds[:s.Kinds] {
		limits[v1.ResourceName(kind)] = *resource.NewQuantity(devices, resource.DecimalSI)
	}
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("pod-", number), UID: types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", number))},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{Limits: limits}}}},
	}
	corev1.SetObjectDefaults_Pod(pod)
	return pod
}
