package kubelet

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// admission is one pod on its way through the managers. It reads the state and
// keeps what the pod has taken so far to itself.
type admission struct {
	state   *placement.State
	machine *topology.Machine
	policy  *placement.Policy
	request *placement.Request
	// resources are those that the pod names, sorted.
	resources []placement.Resource
	// guaranteed reports whether the CPU and memory managers act on the pod.
	guaranteed bool

	grant   *placement.Grant
	notes   []string
	budget  budget
	wording wording
	dice    *dice

	picker                 picker
	freeCPUs, reusableCPUs idset.Set
	account                *account
	leftovers              []leftover
	pools                  []*pool
}

func newAdmission(s *placement.State, l *layout, r placement.Request) *admission {
	a := &admission{
		state:      s,
		machine:    s.Machine(),
		policy:     s.Policy(),
		resources:  r.AppendResources(nil),
		guaranteed: r.QoS == placement.Guaranteed && len(r.PodLevel) == 0,
		grant:      &placement.Grant{Request: r, Containers: make([]placement.ContainerGrant, len(r.Containers))},
		freeCPUs:   s.FreeCPUs(),
		account:    newAccount(s),
	}
	a.request = &a.grant.Request
	a.picker = picker{layout: l, options: a.policy.CPUOptions, budget: &a.budget}
	if len(a.machine.Nodes) > maskBits && usesMasks(a.policy) {
		a.budget.spend(maxSteps + 1)
	}
	return a
}

func (a *admission) note(text string) {
	if !slices.Contains(a.notes, text) {
		a.notes = append(a.notes, text)
	}
}

// run fills in the grant, or stops at the first obstacle.
func (a *admission) run() *placement.Refusal {
	var hint affinity
	var refusal *placement.Refusal
	aligns := a.policy.Topology != placement.TopologyNone
	if aligns && a.policy.Scope == placement.PodScope {
		if hint, refusal = a.align(nil, a.podDemand()); refusal != nil {
			return refusal
		}
	}
	for i := range a.request.Containers {
		if c := &a.request.Containers[i]; aligns && a.policy.Scope == placement.ContainerScope {
			if hint, refusal = a.align(c, a.containerDemand(c)); refusal != nil {
				return refusal
			}
		}
		for _, take := range [...]func(int, affinity) *placement.Refusal{a.takeDevices, a.takeCPUs, a.takeMemory} {
			if refusal = take(i, hint); refusal != nil {
				return refusal
			}
		}
		if a.budget.exhausted() {
			return searchLimit(len(a.machine.Nodes))
		}
	}
	return a.fit()
}

// align merges the hints for a container, or for the pod if c is nil.
func (a *admission) align(c *placement.Container, d demand) (affinity, *placement.Refusal) {
	// Memory that fits nowhere has no say here, and fails later.
	offers := slices.DeleteFunc(a.offers(d), func(o *offer) bool { return !o.possible && o.needs[0].resource.IsMemory() })
	hint, ok := merger{a.machine, a.policy, &a.budget}.merge(offers)
	if !ok {
		return affinity{}, a.misaligned(c, offers)
	}
	return hint, nil
}

func (a *admission) offers(d demand) []*offer {
	var offers []*offer
	if d.cpus > 0 {
		offers = append(offers, a.cpuOffer(d.cpus))
	}
	if len(d.memory) > 0 {
		offers = append(offers, a.memoryOffer(d.memory))
	}
	for _, n := range d.devices {
		if o := a.deviceOffer(n, d.fixed[n.resource]); o != nil {
			offers = append(offers, o)
		}
	}
	return offers
}

// fit is the general check. The kubelet leaves out of it every extended resource
// that the Kubernetes node does not have.
func (a *admission) fit() *placement.Refusal {
	checked := append(make([]placement.Resource, 0, 8), placement.Pods, placement.CPU, placement.Memory)
	for _, resource := range a.resources {
		switch {
		case resource == placement.CPU || resource == placement.Memory:
		case resource.IsMemory() || a.isListed(resource) || a.state.Counts(resource):
			checked = append(checked, resource)
		case a.request.Effective(resource) > 0:
			a.note(fmt.Sprintf("no %s is listed, so the kubelet ignores the request for it", resource))
		}
	}
	return a.state.Fit(a.request, checked...)
}

func (a *admission) isListed(resource placement.Resource) bool {
	return len(a.state.Devices(resource)) > 0
}
