package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/test/conformance/managers"
)

// errNotIsolated says why the real managers cannot run here.
var errNotIsolated error

func TestMain(m *testing.M) {
	errNotIsolated = managers.Isolate()
	m.Run()
}

func needManagers(t *testing.T) {
	t.Helper()
	if errNotIsolated != nil {
		t.Skipf("the real managers need a private mount namespace (root, or user namespaces): %v", errNotIsolated)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pair is the real managers and berth, on the same node.
type pair struct {
	config managers.Config
	real   *managers.Node
	placer *kubelet.Placer
	state  *placement.State
}

var errBothRefuse = errors.New("both refuse the configuration")

func startPair(config managers.Config) (*pair, error) {
	node, realErr := managers.Start(config)
	state, err := newState(config)
	switch {
	case realErr != nil && err != nil:
		return nil, errBothRefuse
	case realErr != nil:
		return nil, fmt.Errorf("only the kubelet refuses the configuration: %w", realErr)
	case err != nil:
		return nil, errors.Join(fmt.Errorf("only berth refuses the configuration: %w", err), node.Close())
	}
	return &pair{config, node, kubelet.New(), state}, nil
}

func newState(config managers.Config) (*placement.State, error) {
	mirror, err := config.Mirror()
	if err != nil {
		return nil, err
	}
	policy, err := kubelet.Resolve(mirror.Machine, mirror.Policy)
	if err != nil {
		return nil, err
	}
	return placement.NewState(mirror.Machine, policy, mirror.Devices)
}

// decision is berth's answer for a pod, not yet applied.
type decision struct {
	change placement.Change
	reason placement.Reason
	// remarks has the notes or the refusal's message.
	remarks string
}

func (p *pair) decide(pod *v1.Pod) decision {
	change, err := p.placer.Place(p.state, must(kube.Request(pod)))
	if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
		return decision{change, refusal.Reason, refusal.Message}
	}
	return decision{change: must(change, err), remarks: strings.Join(change.Grant.Notes, "; ")}
}

func (p *pair) apply(change placement.Change) {
	if err := p.state.Apply(change); err != nil {
		panic(err)
	}
}

func defaulted(pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	corev1.SetObjectDefaults_Pod(pod)
	return pod
}

// admit gives the pod to both sides, and returns the first difference.
func (p *pair) admit(pod *v1.Pod, mine decision) error {
	pod = defaulted(pod)
	p.apply(mine.change)
	result := p.real.Admit(pod)
	if result.Admit {
		result = p.real.Fit(pod)
	}
	if result.Reason != string(mine.reason) {
		return &reasonError{result.Reason, result.Message, mine}
	}
	if !result.Admit {
		p.real.Delete(pod.UID)
		return p.compareBooks()
	}
	return errors.Join(p.compareContainers(mine.change.Grant, p.describe), p.compareBooks())
}

type reasonError struct {
	reason, message string
	mine            decision
}

func (e *reasonError) Error() string {
	return fmt.Sprintf("the kubelet says %q (%s), berth %q (%s)", e.reason, e.message, e.mine.reason, e.mine.remarks)
}

// run starts an admitted pod's containers.
func (p *pair) run(pod *v1.Pod) error {
	p.real.Run(pod)
	for _, c := range pod.Spec.InitContainers {
		p.apply(p.placer.Finish(p.state, placement.PodUID(pod.UID), c.Name))
	}
	return p.compareBooks()
}

func (p *pair) delete(pod *v1.Pod) error {
	p.real.Delete(pod.UID)
	p.apply(p.placer.Release(p.state, placement.PodUID(pod.UID)))
	return p.compareBooks()
}

// compareCPUsAndDevices leaves out memory, which init containers lose as they end.
func (p *pair) compareCPUsAndDevices(g *placement.Grant) error {
	return p.compareContainers(g, func(c placement.ContainerGrant) string {
		c.MemoryNodes = idset.Set{}
		return p.describe(c)
	})
}

func (p *pair) compareContainers(g *placement.Grant, describe func(placement.ContainerGrant) string) error {
	uid := string(g.Request.UID)
	for i, mine := range g.Containers {
		name := g.Request.Containers[i].Name
		theirs := placement.ContainerGrant{
			CPUs:    idset.Of(p.real.CPU.GetExclusiveCPUs(uid, name).List()...),
			Devices: map[placement.Resource][]placement.DeviceID{},
		}
		for _, block := range p.real.Memory.State().GetMemoryBlocks(uid, name) {
			theirs.MemoryNodes = idset.Of(block.NUMAAffinity...)
		}
		for resource, devices := range p.real.Devices.GetDevices(uid, name) {
			for id := range devices {
				theirs.Devices[placement.Resource(resource)] = append(theirs.Devices[placement.Resource(resource)], placement.DeviceID(id))
			}
		}
		if got, want := describe(mine), describe(theirs); got != want {
			return fmt.Errorf("container %s: the kubelet gives %s, berth %s", name, want, got)
		}
	}
	return nil
}

// describe tells devices apart only by their nodes.
func (p *pair) describe(c placement.ContainerGrant) string {
	var devices []string
	for resource, ids := range c.Devices {
		for _, id := range ids {
			stock, _ := p.state.Device(resource, id)
			devices = append(devices, fmt.Sprintf("%s@%s", resource, stock.Nodes))
		}
	}
	slices.Sort(devices)
	return fmt.Sprintf("CPUs %q, memory on %q, devices %v", c.CPUs, c.MemoryNodes, devices)
}

var errMemoryBooks = errors.New("the books on memory differ")

// compareBooks checks the shared pool and every figure in the memory manager's state.
func (p *pair) compareBooks() error { return p.compareState(p.state) }

func (p *pair) compareState(s *placement.State) error {
	if s.Policy().CPU == placement.CPUStatic {
		if theirs := p.real.CPU.State().GetDefaultCPUSet().String(); theirs != s.SharedCPUs().String() {
			return fmt.Errorf("the kubelet shares CPUs %s, berth %s", theirs, s.SharedCPUs())
		}
	}
	for id, node := range p.real.Memory.State().GetMachineState() {
		position, _ := s.Machine().NodeIndex(id)
		group, blocks := s.KubeletGroup(position)
		if group = group.Union(idset.Of(id)); !group.Equal(idset.Of(node.Cells...)) || blocks != node.NumberOfAssignments {
			return fmt.Errorf("%w: node %d has group %v and %d blocks in the kubelet, %s and %d in berth",
				errMemoryBooks, id, node.Cells, node.NumberOfAssignments, group, blocks)
		}
		for kind, table := range node.MemoryMap {
			allocatable, used := s.MemoryByNode(placement.Resource(kind))
			if allocatable[position] != int64(table.Allocatable) || used[position] != int64(table.Reserved) {
				return fmt.Errorf("%w: node %d uses %d of %d %s in the kubelet, %d of %d in berth",
					errMemoryBooks, id, table.Reserved, table.Allocatable, kind, used[position], allocatable[position])
			}
		}
	}
	return nil
}
