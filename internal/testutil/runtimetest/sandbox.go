package runtimetest

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/nri/pkg/api"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Sandbox is one sandbox of a pod.
type Sandbox struct {
	Pod *corev1.Pod
	// Cgroup is the pod's, for Host.Read.
	Cgroup string

	r            *Runtime
	message      *api.PodSandbox
	stopped      bool
	graceSeconds *int64
	// containers has every run, oldest first.
	containers []*Container
}

func (r *Runtime) nextID() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serial++
	return fmt.Sprintf("%064x", r.serial)
}

// Sandbox starts a pod's sandbox, and none of its containers.
func (r *Runtime) Sandbox(pod *corev1.Pod) *Sandbox {
	r.tb.Helper()
	defer r.operate()()
	totals, cgroup := r.totals(pod)
	s := &Sandbox{Pod: pod, Cgroup: cgroup, r: r, graceSeconds: pod.Spec.TerminationGracePeriodSeconds, message: &api.PodSandbox{
		Id: r.nextID(), Uid: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name, RuntimeHandler: ptr.Deref(pod.Spec.RuntimeClassName, ""),
		Annotations: map[string]string{"kubernetes.io/config.source": "api", "kubernetes.io/config.seen": "2026-01-01T00:00:00.000000000Z"},
		Labels:      map[string]string{"io.kubernetes.pod.name": pod.Name, "io.kubernetes.pod.namespace": pod.Namespace, "io.kubernetes.pod.uid": string(pod.UID)},
		Linux:       &api.LinuxPodSandbox{CgroupParent: cgroup, PodResources: totals},
	}}
	maps.Copy(s.message.Annotations, pod.Annotations)
	if s.message.Annotations["kubernetes.io/config.source"] == "api" {
		r.API.Put(pod)
	}
	r.Kubelet.admit(pod)
	r.check(r.Host.create(cgroup))
	r.check(r.Host.Write(cgroup, settingsOf(totals)))
	r.mu.Lock()
	r.sandboxes[s.message.Id] = s
	r.mu.Unlock()
	r.tell(func() error {
		return r.nri.RunPodSandbox(context.Background(), &api.RunPodSandboxRequest{Pod: s.message})
	})
	return s
}

func (r *Runtime) tell(event func() error) {
	r.events.Lock()
	defer r.events.Unlock()
	if err := event(); err != nil {
		r.tb.Errorf("the plugin failed an event: %v", err)
	}
}

// Run starts a pod as the kubelet does. Its init containers have then ended.
func (r *Runtime) Run(pod *corev1.Pod) *Sandbox {
	r.tb.Helper()
	s := r.Sandbox(pod)
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if c := s.Start(spec.Name); i < len(pod.Spec.InitContainers) && spec.RestartPolicy == nil {
			c.Exit(0)
		}
	}
	return s
}

// Start creates and starts a container, which must not be refused.
func (s *Sandbox) Start(name string) *Container {
	s.r.tb.Helper()
	c, err := s.Create(name, Creation{})
	s.r.check(err)
	c.Start()
	return c
}

// Container returns the latest run of a container, or nil.
func (s *Sandbox) Container(name string) *Container {
	for _, c := range slices.Backward(s.Containers()) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// Containers returns every run, oldest first.
func (s *Sandbox) Containers() []*Container {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return slices.Clone(s.containers)
}

// Terminate deletes the pod with a grace period of an hour, and stops a container as Container.Stop does.
func (s *Sandbox) Terminate(container string) (end func()) {
	deleted := s.Pod.DeepCopy()
	deleted.DeletionTimestamp, deleted.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64(3600))
	s.r.API.Put(deleted)
	return s.Container(container).Stop()
}

// Stop ends the sandbox and its containers. The runtime still lists them.
func (s *Sandbox) Stop() {
	for _, c := range s.Containers() {
		if c.Running() {
			c.Exit(137)
		}
	}
	s.End()
	s.TellStopped()
}

// End is Stop without a word to the plugin.
func (s *Sandbox) End() {
	for _, c := range s.Containers() {
		c.End(137)
	}
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	s.stopped = true
}

// TellStopped sends the event alone, which may thus be late or repeated.
func (s *Sandbox) TellStopped() {
	s.r.tell(func() error {
		return s.r.nri.StopPodSandbox(context.Background(), &api.StopPodSandboxRequest{Pod: s.message})
	})
}

// Remove is the end of the pod.
func (s *Sandbox) Remove() {
	r := s.r
	s.Stop()
	for _, c := range s.Containers() {
		c.Remove()
	}
	r.mu.Lock()
	delete(r.sandboxes, s.message.Id)
	r.mu.Unlock()
	r.tell(func() error {
		return r.nri.RemovePodSandbox(context.Background(), &api.RemovePodSandboxRequest{Pod: s.message})
	})
	r.check(r.Host.remove(s.Cgroup))
	r.Kubelet.Free(s.Pod)
	r.API.Delete(s.Pod)
}
