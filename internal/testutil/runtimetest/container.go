package runtimetest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"time"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/protobuf/proto"
)

// Container is one run of a container.
type Container struct {
	ID, Name string
	// Adjustment is what the plugin had it created with.
	Adjustment *api.ContainerAdjustment
	// Took is how long the plugin held up its creation.
	Took time.Duration

	sandbox *Sandbox
	cgroup  string
	message *api.Container
}

// Creation is what is unusual about one.
type Creation struct {
	// Pinned is what the kubelet or an earlier plugin has set.
	Pinned Settings
	// TimesOut loses the plugin's reply. The runtime then drops the plugin and goes on.
	TimesOut bool
	// Unseen passes the plugin over, as CRI-O can while it synchronizes.
	Unseen bool
	// Annotations are the container's own, which a client of CRI other than a kubelet can set.
	Annotations map[string]string
	// Limit, if set, is how long the runtime waits for the plugin.
	Limit time.Duration
}

// Create returns the plugin's refusal, if there is one.
func (s *Sandbox) Create(name string, how Creation) (*Container, error) {
	r := s.r
	c := s.newContainer(name, how.Pinned)
	maps.Copy(c.message.Annotations, how.Annotations)
	defer r.nri.BlockPluginSync().Unblock()
	if err := c.adjust(how); err != nil {
		c.Tell(Stopped, Removed)
		return nil, err
	}
	r.mu.Lock()
	c.message.State = api.ContainerState_CONTAINER_CREATED
	r.containers[c.ID], s.containers = c, append(s.containers, c)
	r.mu.Unlock()
	c.Tell(Created)
	return c, nil
}

func (s *Sandbox) newContainer(name string, pinned Settings) *Container {
	c := &Container{ID: s.r.nextID(), Name: name, sandbox: s}
	c.cgroup = path.Join(s.Cgroup, c.ID)
	linux := &api.LinuxContainer{CgroupsPath: c.cgroup, Resources: linuxResources(s.Pod, name)}
	if path.Ext(s.Cgroup) == ".slice" {
		c.cgroup, linux.CgroupsPath = path.Join(s.Cgroup, "cri-containerd-"+c.ID+".scope"), path.Base(s.Cgroup)+":cri-containerd:"+c.ID
	}
	merge(linux.Resources, pinned.resources())
	c.message = &api.Container{
		Id: c.ID, PodSandboxId: s.message.Id, Name: name, Labels: s.message.Labels, Annotations: map[string]string{}, Linux: linux,
	}
	return c
}

func (s Settings) resources() *api.LinuxResources {
	cpu := &api.LinuxCPU{Cpus: s.CPUs, Mems: s.MemoryNodes}
	if s.Quota != 0 {
		cpu.Quota = api.Int64(s.Quota)
	}
	return &api.LinuxResources{Cpu: cpu}
}

func (c *Container) adjust(how Creation) error {
	if how.Unseen {
		return nil
	}
	r, limit := c.sandbox.r, cmp.Or(how.Limit, patience)
	r.events.Lock()
	defer r.events.Unlock()
	if how.TimesOut {
		r.wire.deafen()
		limit = 50 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	request, began := &api.CreateContainerRequest{Pod: c.sandbox.message, Container: c.snapshot()}, time.Now()
	reply, err := r.nri.CreateContainer(ctx, request)
	if c.Took = time.Since(began); err != nil {
		return err
	}
	r.applyReply(reply.Update)
	c.Adjustment = reply.Adjust
	merge(c.message.Linux.Resources, reply.Adjust.GetLinux().GetResources())
	proto.Merge(c.message, &api.Container{Annotations: reply.Adjust.GetAnnotations()})
	return nil
}

func (c *Container) snapshot() *api.Container {
	c.sandbox.r.mu.Lock()
	defer c.sandbox.r.mu.Unlock()
	return proto.CloneOf(c.message)
}

// Start gives the container its cgroup.
func (c *Container) Start() {
	r := c.sandbox.r
	r.mu.Lock()
	c.message.State = api.ContainerState_CONTAINER_RUNNING
	err := errors.Join(r.Host.create(c.cgroup), r.Host.Write(c.cgroup, settingsOf(c.message.Linux.Resources)))
	r.mu.Unlock()
	r.check(err)
	c.Tell(Started)
}

// Running reports whether it has started and not ended.
func (c *Container) Running() bool { return c.snapshot().State == api.ContainerState_CONTAINER_RUNNING }

// Has returns what its cgroup holds.
func (c *Container) Has() Settings { return c.sandbox.r.Host.Read(c.cgroup) }

// Cgroup returns its path, for Host.Read.
func (c *Container) Cgroup() string { return c.cgroup }

// Spec returns what the runtime would write to its cgroup at the next update.
func (c *Container) Spec() Settings { return settingsOf(c.snapshot().Linux.Resources) }

// Tamper writes to its cgroup behind the runtime's back.
func (c *Container) Tamper(s Settings) { c.sandbox.r.check(c.sandbox.r.Host.Write(c.cgroup, s)) }

// Exit ends the container.
func (c *Container) Exit(code int32) {
	c.End(code)
	c.Tell(Stopped)
}

// End is Exit without a word to the plugin.
func (c *Container) End(code int32) {
	r := c.sandbox.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := c.message; m.State != api.ContainerState_CONTAINER_STOPPED {
		m.State, m.ExitCode, m.FinishedAt = api.ContainerState_CONTAINER_STOPPED, code, 1
		r.check(r.Host.remove(c.cgroup))
	}
}

// Remove deletes a container that has ended.
func (c *Container) Remove() {
	r := c.sandbox.r
	r.mu.Lock()
	delete(r.containers, c.ID)
	r.mu.Unlock()
	c.Tell(Removed)
}

// Event is one that a plugin cannot refuse.
type Event int

// The events.
const (
	Created Event = iota
	Started
	Updated
	Stopped
	Removed
)

// Tell sends events alone, which may thus be late, repeated or out of order.
func (c *Container) Tell(events ...Event) {
	r, pod, ctx := c.sandbox.r, c.sandbox.message, context.Background()
	for _, event := range events {
		r.tell(func() error {
			switch now := c.snapshot(); event {
			case Created:
				return r.nri.PostCreateContainer(ctx, &api.PostCreateContainerRequest{Pod: pod, Container: now})
			case Started:
				return r.nri.PostStartContainer(ctx, &api.PostStartContainerRequest{Pod: pod, Container: now})
			case Updated:
				return r.nri.PostUpdateContainer(ctx, &api.PostUpdateContainerRequest{Pod: pod, Container: now})
			case Stopped:
				reply, err := r.nri.StopContainer(ctx, &api.StopContainerRequest{Pod: pod, Container: now})
				r.applyReply(reply.GetUpdate())
				return err
			default:
				return r.nri.RemoveContainer(ctx, &api.RemoveContainerRequest{Pod: pod, Container: now})
			}
		})
	}
}

// Resize changes amounts such as "cpu=4,memory=1Gi" in place, as the kubelet does:
// in the manifest, in the pod's cgroup, and then through the runtime.
func (c *Container) Resize(amounts string) error {
	s, r := c.sandbox, c.sandbox.r
	next := s.Pod.DeepCopy()
	specOf(next, c.Name).Resources = resourcesOf(amounts)
	r.API.Put(next)
	totals, _ := r.totals(next)
	r.check(r.Host.Write(s.Cgroup, settingsOf(totals)))
	if err := c.update(linuxResources(next, c.Name)); err != nil {
		return err
	}
	s.Pod = next
	return nil
}

// Repin is an update over CRI by another manager.
func (c *Container) Repin(s Settings) { c.sandbox.r.check(c.update(s.resources())) }

func (c *Container) update(to *api.LinuxResources) error {
	r := c.sandbox.r
	defer r.nri.BlockPluginSync().Unblock()
	r.events.Lock()
	reply, err := r.nri.UpdateContainer(context.Background(), &api.UpdateContainerRequest{Pod: c.sandbox.message, Container: c.snapshot(), LinuxResources: to})
	if err == nil {
		// The last is the container's own, and replaces the request if it is there.
		last := len(reply.Update) - 1
		if r.applyReply(reply.Update[:last]); reply.Update[last] != nil {
			to = reply.Update[last].GetLinux().GetResources()
		}
	}
	r.events.Unlock()
	if err == nil {
		err = r.apply(c.ID, to)
	}
	if err == nil {
		c.Tell(Updated)
	}
	return err
}
