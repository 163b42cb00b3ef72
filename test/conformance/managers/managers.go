// Package managers runs the kubelet's own topology, device, CPU and memory
// managers in this process, with no runtime and no API server.
//
// Call Isolate first. The device manager's folder is fixed, so several Nodes can be
// open only if each has a StateDir.
package managers

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/cm/containermap"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/kube/checkpoint"
)

// Dir is the kubelet's folder. After Isolate it is on a private tmpfs.
const Dir = "/var/lib/kubelet"

// Config describes a Kubernetes node.
type Config struct {
	// Name is for pods that are bound.
	Name    string
	Machine *cadvisor.MachineInfo
	// Kubelet's feature gates hold for the whole process, until the next Start.
	Kubelet *v1beta1.KubeletConfiguration
	Devices []Device
	// PreferLowest makes the plugins prefer the lowest ids. Otherwise they have no
	// preference, and the device manager picks at random.
	PreferLowest bool
	// StateDir takes the state files in place of Dir. It must be on the same file system.
	StateDir string
}

// Node is the four managers, wired as in the kubelet. Read the managers freely,
// but change them through the methods.
type Node struct {
	Topology topologymanager.Manager
	Devices  *devicemanager.ManagerImpl
	CPU      cpumanager.Manager
	Memory   memorymanager.Manager
	// Allocatable is what the kubelet tells the API server.
	Allocatable v1.ResourceList

	fit      lifecycle.PodAdmitHandler
	pods     podSource
	stateDir string
}

var (
	silent = logr.Discard()
	ctx    = klog.NewContext(context.Background(), silent)
)

func init() { klog.SetLogger(silent) }

// Start starts the managers with nothing held. It fails where the kubelet's
// managers refuse the configuration.
func Start(config Config) (*Node, error) {
	if errNotIsolated != nil {
		return nil, errNotIsolated
	}
	n := &Node{stateDir: config.StateDir}
	defer n.borrowDir()()
	if err := errors.Join(os.RemoveAll(Dir), setGates(config.Kubelet.FeatureGates)); err != nil {
		return nil, err
	}
	reserved, err := n.construct(config)
	if err != nil {
		return nil, err
	}
	if err := n.start(config); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	var node v1.Node
	node.Name = config.Name
	node.Status.Capacity, node.Status.Allocatable, _ = n.Devices.GetCapacity(silent)
	addAllocatable(node.Status.Allocatable, config.Machine, reserved, cmp.Or(config.Kubelet.MaxPods, 110))
	n.Allocatable = node.Status.Allocatable
	n.fit = lifecycle.NewPredicateAdmitHandler(func(context.Context, bool) (*v1.Node, error) { return &node, nil },
		lifecycle.NewAdmissionFailureHandlerStub(), n.Devices.UpdatePluginResources)
	return n, nil
}

var dirInUse sync.Mutex

// borrowDir gives the device manager its turn in Dir, and then moves what it wrote to StateDir.
func (n *Node) borrowDir() (giveBack func()) {
	if n.stateDir == "" {
		return func() {}
	}
	dirInUse.Lock()
	return func() {
		defer dirInUse.Unlock()
		own := filepath.Join(n.stateDir, checkpoint.DeviceFile)
		err := errors.Join(os.MkdirAll(filepath.Dir(own), 0o700), os.Rename(filepath.Join(Dir, checkpoint.DeviceFile), own))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			panic(err)
		}
	}
}

// gatesBefore has the first value of each gate that a Node has changed.
var gatesBefore = map[string]bool{}

func setGates(gates map[string]bool) error {
	all := utilfeature.DefaultMutableFeatureGate
	for name := range gates {
		if _, saved := gatesBefore[name]; !saved && all.GetAll()[featuregate.Feature(name)].PreRelease != "" {
			gatesBefore[name] = all.Enabled(featuregate.Feature(name))
		}
	}
	wanted := maps.Clone(gatesBefore)
	maps.Copy(wanted, gates)
	return all.SetFromMap(wanted)
}

func (n *Node) construct(config Config) (v1.ResourceList, error) {
	k, machine, dir := config.Kubelet, config.Machine, cmp.Or(config.StateDir, Dir)
	reservedCPUs, reserved, err := reservation(k)
	if err != nil {
		return nil, err
	}
	n.Topology, err = topologymanager.NewManager(silent, machine.Topology,
		cmp.Or(k.TopologyManagerPolicy, "none"), cmp.Or(k.TopologyManagerScope, "container"), k.TopologyManagerPolicyOptions)
	if err != nil {
		return nil, err
	}
	if n.Devices, err = devicemanager.NewManagerImpl(silent, machine.Topology, n.Topology); err != nil {
		return nil, err
	}
	// The reconcile loop cannot be stopped, so it is made to sleep for good.
	const never = 1e6 * time.Hour
	n.CPU, err = cpumanager.NewManager(silent, cmp.Or(k.CPUManagerPolicy, "none"), k.CPUManagerPolicyOptions, never, machine, reservedCPUs, reserved, dir, n.Topology)
	if err != nil {
		return nil, err
	}
	var reservedMemory []kubeletconfig.MemoryReservation
	for _, r := range k.ReservedMemory {
		reservedMemory = append(reservedMemory, kubeletconfig.MemoryReservation(r))
	}
	n.Memory, err = memorymanager.NewManager(silent, cmp.Or(k.MemoryManagerPolicy, "None"), machine, reserved, reservedMemory, dir, n.Topology)
	return reserved, err
}

func (n *Node) start(config Config) error {
	for _, provider := range []topologymanager.HintProvider{n.Devices, n.CPU, n.Memory} {
		n.Topology.AddHintProvider(silent, provider)
	}
	source := &n.pods
	asked := make(chan struct{}, 2)
	activeForCPUs := func() []*v1.Pod {
		pods := source.active()
		select {
		case asked <- struct{}{}:
		default:
		}
		return pods
	}
	if err := errors.Join(
		n.Devices.Start(silent, source.active, source, containermap.NewContainerMap(), nil),
		n.CPU.Start(ctx, activeForCPUs, source, source, nil, containermap.NewContainerMap()),
		n.Memory.Start(ctx, source.active, source, source, nil, containermap.NewContainerMap()),
	); err != nil {
		return err
	}
	if config.Kubelet.CPUManagerPolicy == string(cpumanager.PolicyStatic) {
		// The reconcile loop's one round asks twice. Left to come late, it could
		// write into the next Node's folder.
		<-asked
		<-asked
	}
	for resource, p := range newPlugins(config.Devices, config.PreferLowest) {
		if err := n.Devices.PluginConnected(ctx, resource, p); err != nil {
			return err
		}
		n.Devices.PluginListAndWatchReceiver(silent, resource, &pluginapi.ListAndWatchResponse{Devices: p.devices})
	}
	return nil
}

// Close stops what can be stopped, and leaves the state files.
func (n *Node) Close() error {
	n.pods.set(nil)
	return n.Devices.Stop(silent)
}

// Admit offers a defaulted pod to the managers, and does nothing else. Follow a
// refusal with Delete.
func (n *Node) Admit(pod *v1.Pod) lifecycle.PodAdmitResult {
	defer n.borrowDir()()
	return n.admit(pod)
}

func (n *Node) admit(pod *v1.Pod) lifecycle.PodAdmitResult {
	n.pods.set(append(n.pods.active(), pod))
	return n.Topology.Admit(ctx, &lifecycle.PodAdmitAttributes{Pod: pod, Operation: lifecycle.AddOperation})
}

// Fit is the kubelet's general check, which follows Admit.
func (n *Node) Fit(pod *v1.Pod) lifecycle.PodAdmitResult {
	return n.fit.Admit(ctx, &lifecycle.PodAdmitAttributes{Pod: pod, OtherPods: n.pods.without(pod.UID), Operation: lifecycle.AddOperation})
}

// Run tells the managers that each of the pod's containers has started.
func (n *Node) Run(pod *v1.Pod) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		id := string(pod.UID) + "-" + c.Name
		n.CPU.AddContainer(silent, pod, &c, id)
		n.Memory.AddContainer(silent, pod, &c, id)
	}
}

// Forget removes a pod. As in a kubelet, the managers keep what it held until they sweep.
func (n *Node) Forget(uid types.UID) { n.pods.set(n.pods.without(uid)) }

// SweepCPUs is what the CPU manager does every ten seconds. It sweeps before it gives hints.
func (n *Node) SweepCPUs() { n.CPU.GetPodTopologyHints(silent, &v1.Pod{}, lifecycle.AddOperation) }

// Delete removes a pod and has the managers sweep at once.
func (n *Node) Delete(uid types.UID) {
	n.Forget(uid)
	n.Devices.UpdateAllocatedDevices(silent)
	n.SweepCPUs()
	n.Memory.GetPodTopologyHints(silent, &v1.Pod{}, lifecycle.AddOperation)
}

// Try reports whether Admit, Fit and then also pass a pod. Of all that it leaves only the
// sweep with which an admission begins. It needs a StateDir.
func (n *Node) Try(pod *v1.Pod, also func() bool) bool {
	if !n.Fit(pod).Admit {
		return false
	}
	dirInUse.Lock()
	defer dirInUse.Unlock()
	defer os.Remove(filepath.Join(Dir, checkpoint.DeviceFile))
	n.Delete(pod.UID)
	// The memory manager does not always give back to the nodes that it took from.
	memory := n.Memory.State().(memorystate.State)
	defer memory.SetMachineState(memory.GetMachineState())
	defer n.Delete(pod.UID)
	return n.admit(pod).Admit && also()
}

// podSource is the rest of the kubelet, as far as the managers ask.
type podSource struct {
	mu   sync.Mutex
	pods []*v1.Pod
}

func (s *podSource) set(pods []*v1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods = pods
}

func (s *podSource) active() []*v1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.pods)
}

func (s *podSource) without(uid types.UID) []*v1.Pod {
	return slices.DeleteFunc(s.active(), func(pod *v1.Pod) bool { return pod.UID == uid })
}

func (*podSource) AddSource(string)                            {}
func (*podSource) AllReady() bool                              { return true }
func (*podSource) GetPodStatus(types.UID) (v1.PodStatus, bool) { return v1.PodStatus{}, false }
