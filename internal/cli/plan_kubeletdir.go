package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

// kubeletState is what --kubelet-dir found.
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

// replayFromKubelet is the run of events under --kubelet-dir.
func (p *plan) replayFromKubelet(input workload.Options) error {
	events, err := p.startFromKubelet(input)
	if err != nil {
		return err
	}
	if err := p.begin(); err != nil {
		return err
	}
	for _, event := range events {
		if err := p.stepFromKubelet(event); err != nil {
			return err
		}
	}
	return p.finish()
}

// startFromKubelet puts what the kubelet's files hold into the plan's state. The
// pods among the events name the files' UIDs, so it reads them all, and returns them.
func (p *plan) startFromKubelet(input workload.Options) (events []*workload.Event, err error) {
	var pods []*corev1.Pod
	if input.Statuses = true; len(input.Paths) > 0 {
		err = workload.Read(input, func(event *workload.Event) error {
			events = append(events, event)
			// A bare deletion says nothing of how the pod was at the start.
			if event.Action != replay.Remove || event.Pod.Status.Phase == corev1.PodSucceeded || event.Pod.Status.Phase == corev1.PodFailed {
				pods = append(pods, event.Pod)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	dir := p.flags.kubeletDir
	if info, err := os.Stat(dir); err != nil {
		return nil, document.FileError(dir, err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s: --kubelet-dir takes the folder that has the state files", dir)
	}
	if err := p.restore(pods, events); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return events, nil
}

func (p *plan) restore(pods []*corev1.Pod, events []*workload.Event) error {
	files, err := checkpoint.Read(os.DirFS(p.flags.kubeletDir), checkpoint.Containers(pods))
	if err != nil {
		return err
	}
	if err := files.CheckMachine(p.state.Machine()); err != nil {
		return err
	}
	if err := p.completeFrom(files); err != nil {
		return err
	}
	predicts := p.flags.policy.placement == placementKubelet
	disagreements := files.Disagreements(p.state)
	if len(disagreements) > 0 && predicts && len(p.flags.policy.configs) > 0 {
		return fmt.Errorf("the kubelet would not start on these files with this config: %s", strings.Join(disagreements, "; "))
	}
	restored, err := files.Restore(p.state, pods)
	if err != nil {
		return err
	}
	for _, warning := range slices.Concat(disagreements, restored.Warnings) {
		p.console.warn(p.flags.kubeletDir + ": " + warning)
	}
	changes := restored.Grants
	if predicts {
		changes = append(changes, restored.Account)
	}
	for _, change := range changes {
		if err := p.state.Apply(change); err != nil {
			return err
		}
	}
	p.kubelet = newKubeletState(files, restored, events)
	return nil
}

// completeFrom takes from the files what the flags leave out: the memory, what is
// reserved of it and, for the kubelet placement, which would ignore requests for them, the devices.
func (p *plan) completeFrom(files *checkpoint.Files) (err error) {
	if reserved := files.ReservedMemory(); len(p.flags.policy.configs) == 0 && len(reserved) > 0 {
		p.policy.ReservedMemory, p.policy.ReservedBytes = reserved, 0
	}
	for _, device := range files.Devices() {
		switch _, listed := p.state.Device(device.Resource, device.ID); {
		case listed:
		case len(p.state.Devices(device.Resource)) > 0:
			p.console.warn(fmt.Sprintf("the kubelet knows %s %s, which --devices does not list", device.Resource, device.ID))
		case p.flags.policy.placement == placementKubelet:
			// With nodes for the held devices alone, no free one would count in the hints.
			device.Nodes = idset.Set{}
			p.devices = append(p.devices, device)
			p.console.warn(fmt.Sprintf("%s is not aligned, as the kubelet's files lack the nodes of free devices; list them with --devices", device.Resource))
		}
	}
	machine := files.Complete(p.state.Machine())
	if machine == p.state.Machine() {
		warn(p.console.cmd, p.memoryWarnings...)
	}
	p.state, err = placement.NewState(machine, p.policy, p.devices)
	return err
}

func newKubeletState(files *checkpoint.Files, restored *checkpoint.Restored, events []*workload.Event) *kubeletState {
	k := &kubeletState{files.Layouts, []render.Pod{}, append([]checkpoint.Leak{}, restored.Leaks...), []gonePod{}, map[placement.PodUID]bool{}}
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

// stepFromKubelet shows a restored pod as the files have it, and decides on any other.
func (p *plan) stepFromKubelet(event *workload.Event) error {
	uid := event.Request.UID
	restored := p.kubelet.unshown[uid]
	delete(p.kubelet.unshown, uid)
	if g := p.state.Grant(uid); restored && g != nil && event.Action != replay.Remove {
		p.admitted++
		p.subject.consider(&event.Request)
		pod := &plannedPod{Pod: render.Admitted(g)}
		if p.rival != nil {
			p.rival.admitted++
			pod.joint = &pod.Pod
		}
		return p.report.add(pod)
	}
	return p.step(event)
}

func (k *kubeletState) writeText(out io.Writer, s *placement.State) error {
	if err := writePods(out, "Held at the start, by pod UID:", s.Machine(), k.Held); err != nil {
		return err
	}
	var lines []string
	for _, leak := range k.Leaks {
		lines = append(lines, fmt.Sprintf("Leaked: init container %s of %s has ended, but keeps CPUs %s until the pod goes", leak.Container, leak.Pod, leak.CPUs))
	}
	for _, gone := range k.Gone {
		fate := "counted as free, as the kubelet frees it before its next admission"
		if !gone.Freed {
			fate = "still counted as held, as the pod list looks incomplete"
		}
		lines = append(lines, fmt.Sprintf("Gone: pod %s is not listed as running, but the files give it %s; %s", gone.Pod, gone.holdings(), fate))
	}
	if len(lines) == 0 {
		return nil
	}
	for _, line := range lines {
		fmt.Fprintln(out, printable.Line(line))
	}
	_, err := fmt.Fprintln(out)
	return err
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
