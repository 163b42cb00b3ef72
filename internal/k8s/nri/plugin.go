package nri

import (
	"context"
	"sync/atomic"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/k8s/cri"
)

// plugin serves one connection. The stub subscribes to the events for which it
// has a method; all of these exist in NRI v0.6.1, the oldest that berth joins.
type plugin struct {
	handler Handler
	runtime cri.Identity
	// synchronized tells a connection that worked from one that did not.
	synchronized atomic.Bool
}

func (p *plugin) Synchronize(ctx context.Context, sandboxes []*api.PodSandbox, all []*api.Container) ([]*api.ContainerUpdate, error) {
	pods, containers := Read(p.runtime, sandboxes, all)
	p.handler.Synchronize(p.runtime.String(), pods, containers)
	p.synchronized.Store(ctx.Err() == nil)
	return nil, nil
}

func (p *plugin) CreateContainer(ctx context.Context, pod *api.PodSandbox, c *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	container := readContainer(c)
	adjustment, updates, err := p.handler.Create(ctx, readPod(pod, p.runtime), container)
	if err != nil {
		return nil, nil, err
	}
	adjust, err := writeAdjustment(&adjustment, container)
	return adjust, writeUpdates(updates), err
}

func (p *plugin) UpdateContainer(ctx context.Context, _ *api.PodSandbox, c *api.Container, to *api.LinuxResources) ([]*api.ContainerUpdate, error) {
	updates, err := p.handler.Resize(ctx, containermap.ID(c.GetId()), readResources(to))
	return writeUpdates(updates), err
}

func (p *plugin) PostCreateContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	p.handler.Changed(readContainer(c))
	return nil
}

func (p *plugin) StartContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	p.handler.Starting(containermap.ID(c.GetId()))
	return nil
}

func (p *plugin) PostStartContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	started := readContainer(c)
	started.Started = true
	p.handler.Changed(started)
	return nil
}

func (p *plugin) PostUpdateContainer(ctx context.Context, pod *api.PodSandbox, c *api.Container) error {
	return p.PostCreateContainer(ctx, pod, c)
}

func (p *plugin) StopContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) ([]*api.ContainerUpdate, error) {
	// Older runtimes send neither the time nor the code of the exit.
	p.handler.Stopped(containermap.ID(c.GetId()), c.GetFinishedAt() != 0 && c.GetExitCode() == 0)
	return nil, nil
}

func (p *plugin) RemoveContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	p.handler.Stopped(containermap.ID(c.GetId()), false)
	return nil
}

func (p *plugin) StopPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	p.handler.SandboxStopped(pod.GetId())
	return nil
}

func (p *plugin) RemovePodSandbox(_ context.Context, pod *api.PodSandbox) error {
	p.handler.SandboxRemoved(readUID(pod), pod.GetId())
	return nil
}
