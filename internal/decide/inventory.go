package decide

import (
	"fmt"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Inventory is what exists on the machine. Package berth documents the fields.
type Inventory struct {
	Pods       []placement.Request
	Containers []Container
	Complete   bool
}

// Container is one run of a container, as the runtime reports it.
type Container struct {
	ID   containermap.ID
	Pod  placement.PodUID
	Name string
	// Completed is set for an init container that has succeeded.
	Running, Completed bool
	// CPUs and MemoryNodes are empty if none were set.
	CPUs, MemoryNodes idset.Set
	Devices           Devices
}

// Validate reports a pod or container that cannot be told from the others.
func (inv *Inventory) Validate() error {
	pods := map[placement.PodUID]bool{}
	for i := range inv.Pods {
		r := &inv.Pods[i]
		if r.UID == "" || pods[r.UID] {
			return fmt.Errorf("inventory: pod %q has no UID, or one that is listed twice", r.String())
		}
		pods[r.UID] = true
	}
	ids := map[containermap.ID]bool{}
	for _, c := range inv.Containers {
		if c.ID == "" || ids[c.ID] {
			return fmt.Errorf("inventory: container %q of pod %q has no ID, or one that is listed twice", c.Name, c.Pod)
		}
		ids[c.ID] = true
	}
	return nil
}

// Observed is what an inventory says of one pod.
type Observed struct {
	// Request is nil if the pod is not listed.
	Request    *placement.Request
	Containers []Container
}

// ByPod groups the inventory.
func (inv *Inventory) ByPod() map[placement.PodUID]Observed {
	pods := make(map[placement.PodUID]Observed, len(inv.Pods))
	for i := range inv.Pods {
		pods[inv.Pods[i].UID] = Observed{Request: &inv.Pods[i]}
	}
	for _, c := range inv.Containers {
		pod := pods[c.Pod]
		pod.Containers = append(pod.Containers, c)
		pods[c.Pod] = pod
	}
	return pods
}

// running returns the running container of this name, or nil.
func (o Observed) running(name string) *Container {
	i := slices.IndexFunc(o.Containers, func(c Container) bool { return c.Name == name && c.Running })
	if i < 0 {
		return nil
	}
	return &o.Containers[i]
}

// Runs reports whether the container of this name does.
func (o Observed) Runs(name string) bool { return o.running(name) != nil }

// Active reports whether the pod is listed or has a running container.
func (o Observed) Active() bool {
	return o.Request != nil || slices.ContainsFunc(o.Containers, func(c Container) bool { return c.Running })
}

// Ended returns the init containers that have completed, or must have because a
// later container runs.
func (o Observed) Ended(containers []placement.Container) (ended []placement.Container) {
	overtaken := false
	for _, c := range slices.Backward(containers) {
		completed := slices.ContainsFunc(o.Containers, func(run Container) bool { return run.Name == c.Name && run.Completed })
		if o.Runs(c.Name) {
			overtaken = true
		} else if c.Role == placement.Init && (overtaken || completed) {
			ended = append(ended, c)
		}
	}
	slices.Reverse(ended)
	return ended
}
