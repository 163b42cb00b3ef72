package berth

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Runtime is the caller's container runtime.
type Runtime interface {
	List(ctx context.Context) (Inventory, error)
	// Update sets a running container's cpuset to CPUs and, unless it is empty,
	// MemoryNodes.
	Update(ctx context.Context, id containermap.ID, to Assignment) error
}

// Inventory is what exists on the machine.
type Inventory struct {
	// Pods are the active ones. List a pod from before you admit it, or its grant
	// may be freed before its first container runs. Those that have ended for good
	// are left out.
	Pods []placement.Request
	// Containers includes init containers.
	Containers []Container
	// Complete says that no active pod and no container is missing. Until it is
	// set, nothing is freed or forgotten for being absent.
	Complete bool
}

// Container is one run of a container, as the runtime reports it.
type Container struct {
	ID    containermap.ID
	Pod   placement.PodUID
	Name  string
	State ContainerState
	// CPUs and MemoryNodes are its cpuset. Empty means that none was set.
	CPUs        idset.Set
	MemoryNodes idset.Set
	// Devices, where they are known, are booked if the container is adopted.
	Devices map[placement.Resource][]placement.DeviceID
}

// ContainerState says whether a container uses its grant.
type ContainerState int

// The states.
const (
	// Running includes a container that is created or paused.
	Running ContainerState = iota
	// Exited is a container that may be started again.
	Exited
	// Completed is an init container that has succeeded.
	Completed
)

func (inv *Inventory) validate() error {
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

// sighting is what an inventory says of one pod.
type sighting struct {
	// request is nil if the pod is not listed.
	request    *placement.Request
	containers []Container
}

func (inv *Inventory) byPod() map[placement.PodUID]sighting {
	seen := make(map[placement.PodUID]sighting, len(inv.Pods))
	for i := range inv.Pods {
		seen[inv.Pods[i].UID] = sighting{request: &inv.Pods[i]}
	}
	for _, c := range inv.Containers {
		s := seen[c.Pod]
		s.containers = append(s.containers, c)
		seen[c.Pod] = s
	}
	return seen
}

// running returns the running container of this name, or nil.
func (s sighting) running(name string) *Container {
	i := slices.IndexFunc(s.containers, func(c Container) bool { return c.Name == name && c.State == Running })
	if i < 0 {
		return nil
	}
	return &s.containers[i]
}

func (s sighting) anyRunning() bool {
	return slices.ContainsFunc(s.containers, func(c Container) bool { return c.State == Running })
}

// ended returns the init containers that have completed, or must have because a
// later container runs.
func (s sighting) ended(containers []placement.Container) (ended []placement.Container) {
	overtaken := false
	for _, c := range slices.Backward(containers) {
		completed := slices.ContainsFunc(s.containers, func(run Container) bool { return run.Name == c.Name && run.State == Completed })
		if s.running(c.Name) != nil {
			overtaken = true
		} else if c.Role == placement.Init && (overtaken || completed) {
			ended = append(ended, c)
		}
	}
	slices.Reverse(ended)
	return ended
}
