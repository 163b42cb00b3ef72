// Package clustertest makes clusters for the tests of `kubectl berth`: machines that have
// really placed their pods, and the objects that an API server would have of them.
package clustertest

import (
	"fmt"
	"strings"
	"testing/fstest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
	"github.com/berth/berth/topology"
)

// GPU is the resource of Idle's devices.
const GPU = "example.com/gpu"

// Now is when every Snapshot is taken. Pods started in the day before.
var Now = time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)

// Must is for what cannot fail in a test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Idle returns a described machine with its first core and 1Gi reserved, and a GPU on each node given.
func Idle(description string, alignment placement.TopologyPolicy, gpuNodes ...int) *placement.State {
	machine, _, err := topology.Load(description)
	policy := placement.DefaultPolicy()
	policy.Topology, policy.ReservedCPUs = alignment, Must(machine, err).Cores[0]
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Bytes: 1 << 30}}
	var devices []placement.Device
	for i, node := range gpuNodes {
		devices = append(devices, placement.Device{Resource: GPU, ID: placement.DeviceID(fmt.Sprint("gpu-", i)), Nodes: idset.Of(node)})
	}
	return Must(placement.NewState(machine, policy, devices))
}

// Sysfs returns the files from which a machine is read.
func Sysfs(m *topology.Machine) fstest.MapFS {
	files := fstest.MapFS{}
	write := func(name string, content any) {
		files["sys/devices/system/"+name] = &fstest.MapFile{Data: fmt.Appendln(nil, content), Mode: 0o644}
	}
	write("cpu/online", m.CPUs)
	for file, groups := range map[string][]idset.Set{"thread_siblings_list": m.Cores, "core_siblings_list": m.Sockets} {
		for _, group := range groups {
			for cpu := range group.All() {
				write(fmt.Sprintf("cpu/cpu%d/topology/%s", cpu, file), group)
			}
		}
	}
	for _, node := range m.Nodes {
		write(fmt.Sprintf("node/node%d/cpulist", node.ID), node.CPUs)
		write(fmt.Sprintf("node/node%d/meminfo", node.ID), fmt.Sprintf("\nNode %d MemTotal: %d kB", node.ID, *node.MemoryBytes>>10))
		write(fmt.Sprintf("node/node%d/distance", node.ID), strings.Trim(fmt.Sprint(node.Distances), "[]"))
	}
	return files
}

// Machine has a daemon that keeps its object.
type Machine struct {
	Node  *corev1.Node
	Rules decide.Rules
	State *placement.State
	Pods  []*corev1.Pod
}

// NewMachine returns one that runs nothing.
func NewMachine(name string, how decide.Placement, idle *placement.State) *Machine {
	node := controlplane.Node(name, idle)
	node.Status.NodeInfo.Architecture = "amd64"
	node.Status.Capacity = node.Status.Allocatable.DeepCopy()
	node.Status.Capacity[corev1.ResourceCPU] = *resource.NewQuantity(int64(idle.Machine().CPUs.Len()), resource.DecimalSI)
	node.Status.Capacity[corev1.ResourceMemory] = *resource.NewQuantity(*idle.Machine().MemoryBytes, resource.BinarySI)
	return &Machine{Node: node, Rules: decide.Rules{Placement: how}, State: idle.Clone()}
}

// Send binds pods to the machine, where each then runs or has been refused.
func (m *Machine) Send(pods ...*corev1.Pod) *Machine {
	for _, pod := range pods {
		decision := Must(replay.Admit(m.State, decide.New(m.Rules.Placement, nil), Must(kube.Request(pod))))
		pod.Spec.NodeName = m.Node.Name
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: Now.Add(time.Duration(len(m.Pods)-1440) * time.Minute)}}
		if decision.Refusal != nil {
			pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: string(decision.Refusal.Reason)}
		}
		m.Pods = append(m.Pods, pod)
	}
	return m
}

// Object returns what the daemon would publish.
func (m *Machine) Object() *machinestate.MachineState {
	status := machinestate.StatusOf(m.State, m.Pods, nil)
	status.BootID = controlplane.BootID
	return Must(machinestate.New(m.Node.Name, machinestate.SpecOf(m.State, m.Rules), status))
}

// Pod returns a waiting pod of a ReplicaSet, given "namespace/name", with containers such as "cpu=2,memory=1Gi".
// Those are limits too, unless a container begins "~". One that begins "init:" is an init container.
func Pod(name string, containers ...string) *corev1.Pod {
	namespace, name, _ := strings.Cut(name, "/")
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, UID: types.UID(namespace + "-" + name),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name, UID: types.UID("of-" + name), Controller: new(true)}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	for _, amounts := range containers {
		amounts, isInit := strings.CutPrefix(amounts, "init:")
		amounts, unlimited := strings.CutPrefix(amounts, "~")
		list := corev1.ResourceList{}
		for item := range strings.FieldsFuncSeq(amounts, func(r rune) bool { return r == ',' }) {
			key, quantity, _ := strings.Cut(item, "=")
			list[corev1.ResourceName(key)] = resource.MustParse(quantity)
		}
		c := corev1.Container{Name: "app" + strings.Repeat("x", len(pod.Spec.Containers)), Image: "app", Resources: corev1.ResourceRequirements{Requests: list, Limits: list}}
		if unlimited {
			c.Resources.Limits = nil
		}
		if isInit {
			c.Name = "setup"
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

// Snapshot returns the machines and their pods, beside some that wait.
func Snapshot(machines []*Machine, waiting ...*corev1.Pod) *snapshot.Snapshot {
	s := snapshot.New()
	s.Taken = Now
	for _, m := range machines {
		s.AddNode(m.Node)
		s.AddPublished(m.Object())
		for _, pod := range m.Pods {
			s.AddPod(pod)
		}
	}
	for _, pod := range waiting {
		s.AddPod(pod)
	}
	return s
}

// Example is the cluster of the docs, with a pod in each kind of trouble.
func Example() (machines []*Machine, waiting []*corev1.Pod) {
	const shape = "sockets=2,cores=16,threads=2,memory=128Gi"
	add := func(name, pool string, how decide.Placement, idle *placement.State) *Machine {
		m := NewMachine(name, how, idle)
		m.Node.Labels["pool"], machines = pool, append(machines, m)
		return m
	}
	in := func(pool string, pod *corev1.Pod) *corev1.Pod {
		pod.Spec.NodeSelector = map[string]string{"pool": pool}
		if pool == "gpu" {
			pod.Spec.Tolerations = []corev1.Toleration{{Key: GPU, Operator: corev1.TolerationOpExists}}
		}
		return pod
	}
	search := in("db", Pod("db/search-0", "init:cpu=1,memory=1Gi", "cpu=8,memory=16Gi"))
	search.Spec.InitContainers[0].Name, search.Spec.Containers[0].Name = "migrate", "engine"
	postgres := Pod("db/postgres-0", "cpu=12,memory=32Gi")
	postgres.Spec.Priority = new(int32(1000))
	add("worker-1", "db", decide.Kubelet, Idle(shape, placement.TopologySingleNode)).Send(postgres, search, Pod("web/api", "~cpu=4,memory=2Gi"))
	add("worker-2", "db", decide.Kubelet, Idle(shape, placement.TopologySingleNode)).Send(
		in("db", Pod("db/cache-0", "cpu=4,memory=48Gi")), in("db", Pod("db/cache-1", "cpu=2,memory=24Gi")), Pod("web/render", "cpu=2500m,memory=4Gi"))
	gpu := add("gpu-1", "gpu", decide.Joint, Idle(shape, placement.TopologyBestEffort, 0, 0, 1, 1)).Send(
		in("gpu", Pod("ml/prepare", "cpu=14,memory=16Gi")), in("gpu", Pod("ml/train", "cpu=8,memory=32Gi,"+GPU+"=2")), in("gpu", Pod("ml/serve", "cpu=2,memory=8Gi,"+GPU+"=1")))
	gpu.Node.Spec.Taints = []corev1.Taint{{Key: GPU, Effect: corev1.TaintEffectNoSchedule}}
	return machines, []*corev1.Pod{in("db", Pod("db/analytics", "cpu=16,memory=32Gi"))}
}
