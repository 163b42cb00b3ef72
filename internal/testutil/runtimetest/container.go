package runtimetest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"sync"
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
	// inner is where it runs, which is below cgroup under crun.
	cgroup, inner string
	message       *api.Container
	// created is the resources that it was created with.
	created *api.LinuxResources
	// launched is set while it has its cgroup, and told once the plugin knows that it starts.
	launched, told bool
	// stopping is CRI-O's lock of the container.
	stopping sync.RWMutex
	// updating keeps a stop from beginning during an update, which blocks CRI-O whatever a plugin does.
	updating sync.Mutex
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
	defer r.operate()()
	if err := c.adjust(how); err != nil {
		c.Tell(Stopped, Removed)
		return nil, err
	}
	r.mu.Lock()
	c.message.State = api.ContainerState_CONTAINER_CREATED
	c.created = proto.CloneOf(c.message.Linux.Resources)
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
	if c.inner = c.cgroup; s.r.Crun {
		c.inner = path.Join(c.cgroup, "container")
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

// describe is snapshot as the runtime makes it for NRI.
func (c *Container) describe() *api.Container {
	c.awaitUnlocked()
	return c.snapshot()
}

func (c *Container) awaitUnlocked() {
	c.stopping.RLock()
	defer c.stopping.RUnlock()
}

// leastQuota is what systemd makes of the overflow in crun 1.21.
const leastQuota = 1000

// write is the OCI runtime's. crun lifts no quota without a period, and never that of the outer cgroup.
// With a period, version 1.21 takes -1 for a huge quota.
func (c *Container) write(to *api.LinuxResources) error {
	host, inner := c.sandbox.r.Host, settingsOf(to)
	// berth reads these only on CRI-O.
	if c.sandbox.r.product.Name == CRIO.Name {
		if err := host.writeAmounts(c.inner, int64(to.GetCpu().GetShares().GetValue()), to.GetMemory().GetLimit().GetValue()); err != nil {
			return err
		}
	}
	if c.inner == c.cgroup {
		return host.Write(c.cgroup, inner)
	}
	outer := inner
	outer.Quota = max(outer.Quota, 0)
	if to.GetCpu().GetPeriod().GetValue() == 0 {
		inner.Quota = outer.Quota
	}
	if inner.Quota < 0 {
		outer.Quota = leastQuota
	}
	return errors.Join(host.Write(c.cgroup, outer), host.Write(c.inner, inner))
}

// Launch is the first step of Start: the container gets its cgroup.
func (c *Container) Launch() {
	r := c.sandbox.r
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.launched {
		r.check(errors.Join(r.Host.create(c.inner), c.write(c.message.Linux.Resources)))
	}
	c.launched = true
}

// Announce is the first two steps of Start: the plugin then knows that the container is about to run.
func (c *Container) Announce() {
	c.Launch()
	if !c.told {
		c.told = true
		c.Tell(Starting)
	}
}

// Start runs the container, after the steps that it has not taken yet.
func (c *Container) Start() {
	r := c.sandbox.r
	defer r.operate()()
	c.Announce()
	r.mu.Lock()
	c.message.State = api.ContainerState_CONTAINER_RUNNING
	r.mu.Unlock()
	c.Tell(Started)
}

// Stop begins a graceful stop of a container that ignores the signal, as at a failed
// liveness probe. The grace period lasts until the call of end, or the end of the test.
func (c *Container) Stop() (end func()) {
	r := c.sandbox.r
	done, unlock := r.operate(), func() {}
	if r.isCRIO() {
		c.updating.Lock()
		c.stopping.Lock()
		c.updating.Unlock()
		unlock = c.stopping.Unlock
	}
	r.mu.Lock()
	r.counts.StopsBegun++
	r.mu.Unlock()
	end = sync.OnceFunc(func() {
		c.End(137)
		unlock()
		c.Tell(Stopped)
		done()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.counts.StopsEnded++
	})
	r.tb.Cleanup(end)
	return end
}

// Running reports whether it has started and not ended.
func (c *Container) Running() bool { return c.snapshot().State == api.ContainerState_CONTAINER_RUNNING }

// Has returns what its cgroup holds, with the quota of the outer one if only that has one.
func (c *Container) Has() Settings {
	has := c.sandbox.r.Host.Read(c.inner)
	if has.Quota < 0 && c.inner != c.cgroup {
		has.Quota = c.sandbox.r.Host.Read(c.cgroup).Quota
	}
	return has
}

// Cgroup returns its path, for Host.Read.
func (c *Container) Cgroup() string { return c.cgroup }

// Spec returns what the runtime would write to its cgroup at the next update.
func (c *Container) Spec() Settings { return settingsOf(c.snapshot().Linux.Resources) }

// Tamper writes to its cgroup behind the runtime's back.
func (c *Container) Tamper(s Settings) { c.sandbox.r.check(c.sandbox.r.Host.Write(c.inner, s)) }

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
		c.launched = false
		r.check(r.Host.remove(c.cgroup))
	}
}

// Remove deletes a container that has ended.
func (c *Container) Remove() {
	r := c.sandbox.r
	defer r.operate()()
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
	Starting
)

// Tell sends events alone, which may thus be late, repeated or out of order.
func (c *Container) Tell(events ...Event) {
	r, pod, ctx := c.sandbox.r, c.sandbox.message, context.Background()
	for _, event := range events {
		r.tell(func() error {
			switch now := c.describe(); event {
			case Starting:
				return r.nri.StartContainer(ctx, &api.StartContainerRequest{Pod: pod, Container: now})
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
	defer r.operate()()
	c.updating.Lock()
	defer c.updating.Unlock()
	c.awaitUnlocked()
	r.events.Lock()
	reply, err := r.nri.UpdateContainer(context.Background(), &api.UpdateContainerRequest{Pod: c.sandbox.message, Container: c.describe(), LinuxResources: to})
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
