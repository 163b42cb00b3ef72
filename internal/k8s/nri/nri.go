// Package nri connects berth to a container runtime as a plugin of the Node
// Resource Interface, and translates between its messages and berth's terms.
//
// It sends no unsolicited updates: in the NRI versions that runtimes ship, one
// can deadlock the runtime. Changes outside a reply go through package cri.
package nri

import (
	"cmp"
	"context"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/device"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/placement"
)

// Handler hears of the runtime's containers. The runtime makes one call at a
// time, but one that has timed out may still be running when the next arrives.
type Handler interface {
	// Synchronize begins each connection. It lists stopped sandboxes too, and
	// no container that has exited.
	Synchronize(runtime string, pods []*Pod, containers []*Container)
	// Create and Resize fail the operation if they return an error.
	Create(ctx context.Context, pod *Pod, c *Container) (Adjustment, []Update, error)
	// Resize is any update of a container's resources; zero fields stay as they are.
	Resize(ctx context.Context, id containermap.ID, to Resources) ([]Update, error)
	// Starting reports a container that has its cgroup, and is about to run.
	Starting(id containermap.ID)
	// Changed reports a container that has been created, started or updated. The
	// updates of all earlier replies have been tried by then.
	Changed(c *Container)
	// Stopped may be called more than once. completed is false when in doubt.
	Stopped(id containermap.ID, completed bool)
	SandboxStopped(sandbox string)
	SandboxRemoved(pod placement.PodUID, sandbox string)
	// Disconnected comes when all calls of the connection have returned.
	Disconnected()
}

// Pod is one sandbox of a pod.
type Pod struct {
	Sandbox         string
	UID             placement.PodUID
	Namespace, Name string
	// Annotations has only those that bear on placement.
	Annotations map[string]string
	// QoS is Burstable for a pod that no kubelet made.
	QoS placement.QoS
	// Cgroup is the path of the cgroup that a kubelet made for the pod, if any.
	Cgroup string
	// Virtualized is set if it runs under a kernel of its own, as in gVisor or Kata.
	Virtualized bool
	// Totals is the most that the pod's containers ask for at one time.
	Totals Resources
}

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// FromAPI reports whether a kubelet has the pod from the API server.
func (p *Pod) FromAPI() bool { return p.Annotations[cri.SourceAnnotation] == "api" }

// Container is one run of a container.
type Container struct {
	ID      containermap.ID
	Sandbox string
	Name    string
	// Annotations has only those that bear on placement.
	Annotations map[string]string
	// Cgroup is its path, as /proc/PID/cgroup spells it.
	Cgroup  string
	Started bool
	Resources
}

// Resources is what the runtime has been told to give a container.
type Resources struct {
	Settings
	Shares, PeriodMicros uint64
	// Limits has memory and hugepages. NRI does not show the request for memory.
	Limits placement.Amounts
}

// NoQuota is the quota of a container that is never throttled.
const NoQuota = -1

// Settings is the part of the resources that berth decides. A zero field is unset.
type Settings struct {
	CPUs, MemoryNodes idset.Set
	QuotaMicros       int64
}

// IsZero reports whether nothing is set.
func (s Settings) IsZero() bool {
	return s.CPUs.IsZero() && s.MemoryNodes.IsZero() && s.QuotaMicros == 0
}

// With returns the settings with those that are set in other in their place.
func (s Settings) With(other Settings) Settings {
	if !other.CPUs.IsZero() {
		s.CPUs = other.CPUs
	}
	if !other.MemoryNodes.IsZero() {
		s.MemoryNodes = other.MemoryNodes
	}
	s.QuotaMicros = cmp.Or(other.QuotaMicros, s.QuotaMicros)
	return s
}

// Beyond returns those of the settings that other does not have already.
func (s Settings) Beyond(other Settings) Settings {
	if s.CPUs.Equal(other.CPUs) {
		s.CPUs = idset.Set{}
	}
	if s.MemoryNodes.Equal(other.MemoryNodes) {
		s.MemoryNodes = idset.Set{}
	}
	if s.QuotaMicros == cmp.Or(other.QuotaMicros, NoQuota) {
		s.QuotaMicros = 0
	}
	return s
}

// Only returns those of the settings that are set in other too.
func (s Settings) Only(other Settings) Settings {
	if other.CPUs.IsZero() {
		s.CPUs = idset.Set{}
	}
	if other.MemoryNodes.IsZero() {
		s.MemoryNodes = idset.Set{}
	}
	if other.QuotaMicros == 0 {
		s.QuotaMicros = 0
	}
	return s
}

// Adjustment is what a container is to be created with.
type Adjustment struct {
	Settings
	device.RunOptions
}

// Update changes the settings of a container that exists.
type Update struct {
	ID containermap.ID
	Settings
}
