//go:build release && linux

package cluster

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/conformance/managers"
)

// serve asks package decide when, and as, the daemon does. A nil one does nothing.
type serve struct {
	decider *decide.Decider
	state   *placement.State
	// chooser is the kubelet if it chooses the devices, and otherwise nil.
	chooser *managers.Node
	// orphans were deleted by force, and still run.
	orphans []placement.PodUID
}

func wantsDevices(pod *v1.Pod) bool {
	request := must(kube.Request(pod))
	return slices.ContainsFunc(request.AppendResources(nil), placement.Resource.IsDevice)
}

func orderOf(pod *v1.Pod) decide.Order {
	return decide.Order{Request: must(kube.Request(pod)), Promise: must(decide.ParsePromise(pod.Annotations[decide.PromiseKey])), MayRefuse: true}
}

// admit answers the kubelet about each container's devices in turn.
func (s *serve) admit(pod *v1.Pod) *placement.Refusal {
	if s == nil || s.chooser != nil {
		return nil
	}
	order := orderOf(pod)
	for i, c := range order.Request.Containers {
		for _, resource := range slices.Sorted(maps.Keys(c.Requests)) {
			if !resource.IsDevice() {
				continue
			}
			question := decide.Admission{Order: order, Container: c.Name, Resource: resource, Leaving: s.orphans}
			choice, err := s.decider.Choose(s.state, question)
			if refusal := decide.RefusalIn(err); refusal != nil {
				return refusal
			}
			if must(choice, err).Deferred {
				s.giveWay()
			}
			order.Request = decide.CloneRequest(order.Request)
			fixed := decide.Devices{resource: choice.Grant.Containers[i].Devices[resource]}
			maps.Copy(fixed, order.Request.Containers[i].FixedDevices)
			order.Request.Containers[i].FixedDevices = fixed
			check(s.state.Apply(placement.Change{Pod: order.Request.UID, Grant: choice.Grant}))
		}
	}
	return nil
}

// create also counts as refused a pod that a loose policy lets run without its CPUs or memory.
func (s *serve) create(pod *v1.Pod) *placement.Refusal {
	if s == nil {
		return nil
	}
	order := orderOf(pod)
	order.Starting = order.Request.Containers[0].Name
	if chosen := s.state.Grant(order.Request.UID); chosen != nil {
		order.Request = chosen.Request
	} else if s.chooser != nil {
		order.Request = decide.Beside(order.Request, s.kubeletsChoice(&order.Request))
	}
	if !s.decider.Fits(s.state, order, s.orphans) {
		s.giveWay()
	}
	change, err := s.decider.Fill(s.state, order)
	if refusal := decide.RefusalIn(err); refusal != nil {
		return refusal
	}
	check(s.state.Apply(must(change, err)))
	if short := s.state.Grant(order.Request.UID).Shortfall; short != nil && short.Reason != placement.TopologyAffinityError {
		return short
	}
	return nil
}

func (s *serve) kubeletsChoice(r *placement.Request) *placement.Grant {
	choice := &placement.Grant{}
	for _, c := range r.Containers {
		devices := decide.Devices{}
		for resource, ids := range s.chooser.Devices.GetDevices(string(r.UID), c.Name) {
			for _, id := range slices.Sorted(maps.Keys(ids)) {
				devices[placement.Resource(resource)] = append(devices[placement.Resource(resource)], placement.DeviceID(id))
			}
		}
		choice.Containers = append(choice.Containers, placement.ContainerGrant{Devices: devices})
	}
	return choice
}

// given returns the devices that the kubelet keeps for each pod.
func (s *serve) given(pods []*v1.Pod) map[placement.PodUID]decide.Devices {
	if s == nil || s.chooser == nil {
		return nil
	}
	given := map[placement.PodUID]decide.Devices{}
	for _, pod := range pods {
		if pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed {
			continue
		}
		r, all := must(kube.Request(pod)), decide.Devices{}
		for _, c := range s.kubeletsChoice(&r).Containers {
			for resource, ids := range c.Devices {
				all[resource] = append(all[resource], ids...)
			}
		}
		given[r.UID] = all
	}
	return given
}

func (s *serve) endInits(pod *v1.Pod) {
	if s == nil {
		return
	}
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy == nil {
			check(s.state.Apply(s.decider.Finish(s.state, placement.PodUID(pod.UID), c.Name)))
		}
	}
}

func (s *serve) release(pod *v1.Pod) {
	if uid := placement.PodUID(pod.UID); s != nil {
		s.orphans = slices.DeleteFunc(s.orphans, func(orphan placement.PodUID) bool { return orphan == uid })
		check(s.state.Apply(s.decider.Release(s.state, uid)))
	}
}

func (s *serve) orphan(pod *v1.Pod) {
	if s != nil {
		s.orphans = append(s.orphans, placement.PodUID(pod.UID))
	}
}

func (s *serve) giveWay() {
	for _, uid := range s.orphans {
		check(s.state.Apply(s.decider.Release(s.state, uid)))
	}
	s.orphans = nil
}

// job is a command of `berth run`, with all the CPUs of one node.
const job placement.PodUID = "job"

func (s *serve) startJob() {
	cpus := placement.Amounts{placement.CPU: 1000 * int64(s.state.Machine().Nodes[0].CPUs.Len()), placement.Memory: 1 << 30}
	request := placement.Request{UID: job, Name: "job", QoS: placement.Guaranteed, Containers: []placement.Container{{Name: "job", Requests: cpus}}}
	check(s.state.Apply(must(s.decider.Place(s.state, request))))
}

func (s *serve) endJob() { check(s.state.Apply(s.decider.Release(s.state, job))) }

// takes tries on a copy a pod that the kubelet has admitted.
func (s *serve) takes(pod *v1.Pod) bool {
	if s == nil {
		return true
	}
	trial := &serve{s.decider, s.state.Clone(), s.chooser, s.orphans}
	return trial.admit(pod) == nil && trial.create(pod) == nil
}
