package render

import (
	"io"

	"github.com/berth/berth/topology"
)

// PairTable writes each container as the two placements have it.
type PairTable struct{ table }

// NewPairTable is like NewPodTable.
func NewPairTable(w io.Writer, m *topology.Machine) *PairTable {
	return &PairTable{table{w: w, machine: m}}
}

// Add adds both answers for one pod, with any further lines to go below them.
func (t *PairTable) Add(kubelet, joint *Pod, below ...string) error {
	t.start(podRow{[]string{"POD", "CONTAINER", "KUBELET", "NODES", "JOINT"}, "NODES"})
	containers := kubelet.Containers
	if containers == nil {
		containers = joint.Containers
	}
	for i := range max(len(containers), 1) {
		name, container := "", "-"
		if i == 0 {
			name = kubelet.String()
		}
		if i < len(containers) {
			container = containerCell(&containers[i])
		}
		kubeletCPUs, kubeletNodes := t.cells(kubelet, i)
		jointCPUs, jointNodes := t.cells(joint, i)
		t.rows = append(t.rows, podRow{[]string{name, container, kubeletCPUs, kubeletNodes, jointCPUs}, jointNodes})
	}
	var lines []string
	for i, pod := range []*Pod{kubelet, joint} {
		side := [...]string{"kubelet: ", "joint: "}[i]
		if pod.Refusal != nil {
			lines = append(lines, side+pod.Error())
		}
		for _, note := range pod.Notes {
			lines = append(lines, side+note)
		}
	}
	return t.endPod(append(lines, below...))
}

func (t *PairTable) cells(pod *Pod, container int) (cpus, nodes string) {
	if container >= len(pod.Containers) {
		return "refused", "-"
	}
	c := &pod.Containers[container]
	if cpus = cpusCell(c); len(c.Devices) > 0 {
		cpus += " + " + devicesCell(c)
	}
	return cpus, t.nodesCell(c)
}
