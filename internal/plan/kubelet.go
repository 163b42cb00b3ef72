package plan

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// kubeletState is what a plan reports of a kubelet's files.
type kubeletState struct {
	Layouts map[string]int `json:"layouts"`
	// Held has the pods that count but are not in the input, named by UID.
	Held  []render.Pod      `json:"held"`
	Leaks []checkpoint.Leak `json:"leakedCPUs"`
	Gone  []gonePod         `json:"gone"`

	// unshown has the restored pods that the input has yet to come to.
	unshown map[placement.PodUID]bool
}

// gonePod is a pod in the files that has ended, or is missing from the pod list.
type gonePod struct {
	UID        placement.PodUID   `json:"uid"`
	Pod        string             `json:"pod"`
	Containers []render.Container `json:"containers"`
	Freed      bool               `json:"freed"`
}

// load reads all the input first, as its pods name the files' UIDs.
func (k KubeletDir) load(r *run, how decide.Placement) (*placement.State, error) {
	pods, err := r.queueInput()
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(k.Path); err != nil {
		return nil, document.FileError(k.Path, err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s: --kubelet-dir takes the folder that has the state files", k.Path)
	}
	restored, err := k.Restore(how, pods)
	if err == nil && how == decide.Kubelet {
		err = restored.State.Apply(restored.Account)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.Path, err)
	}
	warnings := restored.unlisted
	if unknown := UnknownMemoryWarning(restored.State.Machine()); unknown != "" {
		warnings = append(warnings, unknown)
	}
	for _, warning := range warnings {
		r.Console.Warn(warning)
	}
	for _, warning := range slices.Concat(restored.disagreements, restored.Warnings) {
		r.Console.Warn(k.Path + ": " + warning)
	}
	r.kubelet = newKubeletState(restored, r.queued)
	return restored.State, nil
}

// UnknownMemoryWarning returns the one that a machine's reader has given, or "". A plan
// from a KubeletDir gives it itself, unless the files supply the memory.
func UnknownMemoryWarning(machine *topology.Machine) string {
	var unknown []int
	for i := range machine.Nodes {
		if machine.Nodes[i].MemoryBytes == nil {
			unknown = append(unknown, machine.Nodes[i].ID)
		}
	}
	if len(unknown) == 0 {
		return ""
	}
	return phrase.UnknownMemory(idset.Of(unknown...))
}

// queueInput keeps the events for later, and returns their pods.
func (r *run) queueInput() (pods []*corev1.Pod, err error) {
	if len(r.Input.Paths) == 0 {
		return nil, nil
	}
	r.Input.Statuses = true
	err = workload.Read(r.Input, func(event *workload.Event) error {
		r.queued = append(r.queued, event)
		// A bare deletion says nothing of how the pod was at the start.
		phase := event.Pod.Status.Phase
		if event.Action != replay.Remove || phase == corev1.PodSucceeded || phase == corev1.PodFailed {
			pods = append(pods, event.Pod)
		}
		return nil
	})
	return pods, err
}

func newKubeletState(restored *Restored, events []*workload.Event) *kubeletState {
	leaks := append([]checkpoint.Leak{}, restored.Leaks...)
	k := &kubeletState{restored.layouts, []render.Pod{}, leaks, []gonePod{}, map[placement.PodUID]bool{}}
	arrives := map[placement.PodUID]bool{}
	for _, event := range events {
		arrives[event.Request.UID] = arrives[event.Request.UID] || event.Action != replay.Remove
	}
	for _, change := range restored.Grants {
		if arrives[change.Pod] {
			k.unshown[change.Pod] = true
			continue
		}
		k.Held = append(k.Held, render.Admitted(change.Grant))
	}
	for _, stale := range restored.Stale {
		r := &stale.Grant.Request
		k.Gone = append(k.Gone, gonePod{r.UID, r.String(), render.Admitted(stale.Grant).Containers, stale.Freed})
	}
	return k
}

// restored returns the grant from the files if an event is their pod's first, and an arrival.
func (k *kubeletState) restored(event *workload.Event, s *placement.State) *placement.Grant {
	if k == nil || !k.unshown[event.Request.UID] {
		return nil
	}
	delete(k.unshown, event.Request.UID)
	if event.Action == replay.Remove {
		return nil
	}
	return s.Grant(event.Request.UID)
}

func (k *kubeletState) writeText(out *bufio.Writer, machine *topology.Machine) {
	writePods(out, "Held at the start, by pod UID:", machine, k.Held)
	for _, leak := range k.Leaks {
		fmt.Fprintf(out, "Leaked: init container %s of %s has ended, but keeps CPUs %s until the pod goes\n",
			printable.Line(leak.Container), printable.Line(leak.Pod), leak.CPUs)
	}
	for _, gone := range k.Gone {
		fate := "counted as free, as the kubelet frees it before its next admission"
		if !gone.Freed {
			fate = "still counted as held, as the pod list looks incomplete"
		}
		fmt.Fprintf(out, "Gone: pod %s is not listed as running, but the files give it %s; %s\n",
			printable.Line(gone.Pod), printable.Line(gone.holdings()), fate)
	}
	if len(k.Leaks)+len(k.Gone) > 0 {
		fmt.Fprintln(out)
	}
}

func (g *gonePod) holdings() string {
	var parts []string
	for _, c := range g.Containers {
		if !c.CPUs.IsZero() {
			parts = append(parts, "CPUs "+c.CPUs.String())
		}
		for _, block := range c.Memory {
			parts = append(parts, fmt.Sprintf("%s on node %d", block.Resource.Phrase(block.Bytes), block.Node))
		}
		for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
			parts = append(parts, fmt.Sprintf("%s %s", resource, c.Devices[resource]))
		}
	}
	return strings.Join(parts, ", ")
}
