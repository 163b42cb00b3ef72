package allocate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// ClaimError is the reason for a claim that no free device would help.
const ClaimError placement.Reason = "ResourceClaimError"

func refusef(format string, args ...any) *placement.Refusal {
	return &placement.Refusal{Reason: ClaimError, Message: fmt.Sprintf(format, args...)}
}

// Choice is the devices of all a pod's claims on one site.
type Choice struct {
	Allocations []Allocation
	// Claimed says where they lie.
	Claimed decide.Claimed
	// Notes names what berth does not know of them, or does not model.
	Notes []string
	// Unlocated means that a device in use is in no slice, or at a PCI address that the machine does not list.
	Unlocated bool
	// Unproven means that a narrower choice may exist.
	Unproven bool
	// request lacks the extended resources that have become a claim.
	request placement.Request
}

// job is the work on one pod's claims on one site.
type job struct {
	*Site
	*budget
	// state is nil where the machine is not known.
	state   *placement.State
	request placement.Request
	choice  Choice
	// pending has the claims without an allocation, and options the slots of each of their requests, the preferred first.
	pending []claim
	options [][]slot
	taken   structured.AllocatedState
	// holders has the devices that a claim has for itself.
	holders map[int]holding
	traits  map[trait]string
}

// Choose allocates the claims in a request so that the pod meets the policy, on as few nodes as can be.
// It is exact unless the refusal is SearchLimit, or the choice Unproven.
func (s *Site) Choose(state *placement.State, r placement.Request, books *Books) (*Choice, *placement.Refusal) {
	return s.allocate(state, r, books, searchSteps, (*job).search)
}

// ChooseBriefly is Choose with a tenth of the steps. If it is final, Choose gives the same.
func (s *Site) ChooseBriefly(state *placement.State, r placement.Request, books *Books) (_ *Choice, _ *placement.Refusal, final bool) {
	choice, refusal := s.allocate(state, r, books, callSteps, (*job).search)
	return choice, refusal, refusal == nil && !choice.Unproven || refusal != nil && refusal.Reason != placement.SearchLimit
}

// FirstFit returns what kube-scheduler would allocate. The state may be nil.
func (s *Site) FirstFit(state *placement.State, r placement.Request, books *Books) (*Choice, *placement.Refusal) {
	return s.Near(state, r, books, nil)
}

// Near prefers the devices on each container's nodes, for a pod whose CPUs do not follow its devices.
func (s *Site) Near(state *placement.State, r placement.Request, books *Books, nodes decide.Claimed) (*Choice, *placement.Refusal) {
	return s.allocate(state, r, books, searchSteps, func(j *job, first []resourceapi.AllocationResult) ([]resourceapi.AllocationResult, *placement.Refusal) {
		if first == nil {
			return nil, searchLimit()
		} else if len(nodes) == 0 {
			return first, nil
		}
		slots := j.slotsOf(first)
		m := j.freeMask(slots)
		for i := range slots {
			for _, user := range slots[i].users {
				if own := nodes[r.Containers[user].Name]; !own.IsZero() {
					m[i] = keep(m[i], func(d int) bool { return j.devices[d].place.Nodes.SubsetOf(own) })
				}
			}
		}
		if near, _ := j.judge(slots, m); near != nil {
			return near, nil
		}
		return first, nil
	})
}

func searchLimit() *placement.Refusal {
	return &placement.Refusal{Reason: placement.SearchLimit, Message: "the search for the devices of its claims ran out of steps"}
}

// chooser is given kube-scheduler's choice, which is nil if the steps ran out first.
type chooser func(j *job, first []resourceapi.AllocationResult) ([]resourceapi.AllocationResult, *placement.Refusal)

func (s *Site) allocate(state *placement.State, r placement.Request, books *Books, steps int, choose chooser) (*Choice, *placement.Refusal) {
	j := &job{Site: s, budget: &budget{steps: steps}, state: state, request: r}
	keys, refusal := j.sort(books)
	if refusal != nil {
		return nil, refusal
	}
	if len(j.pending) > 0 {
		if refusal := j.listOptions(); refusal != nil {
			return nil, refusal
		}
		first, err := j.firstFit()
		switch {
		case errors.Is(err, errSpent):
		case err != nil:
			return nil, refusef("%s", firstLine(err))
		case first == nil:
			return nil, j.unmet()
		}
		results, refusal := choose(j, first)
		if refusal != nil {
			return nil, refusal
		}
		for i := range results {
			j.add(keys[i], &j.pending[i], &results[i], true)
		}
	}
	j.choice.request = j.request
	j.locate()
	return &j.choice, nil
}

func (j *job) add(key Key, c *claim, result *resourceapi.AllocationResult, isNew bool) {
	private := c.own() && !slices.ContainsFunc(result.Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool {
		return !j.local[pool{r.Driver, r.Pool}]
	})
	j.choice.Allocations = append(j.choice.Allocations, Allocation{key, result, isNew, c.Claim, private})
}

// sort tells the claims that are allocated from those that are pending, and returns the keys of the latter.
func (j *job) sort(books *Books) (keys []Key, _ *placement.Refusal) {
	all, holdings := claimsOf(&j.request), books.holdings(j.Site, j.state)
	bound := all.bound && all.pod == j.request.UID
	for _, c := range j.list(all) {
		key := all.keyOf(&c, &j.request)
		books.count(holdings, key, j.Site)
		j.checkUses(&c)
		var refusal *placement.Refusal
		switch h, allocated := holdings[key]; {
		case allocated && h.elsewhere && j.node.Name != "":
			refusal = refusef("%s is allocated on %s", &c, cmp.Or(TiedTo(h.AllocationResult), "other Kubernetes nodes"))
		case allocated && h.users >= resourceapi.ResourceClaimReservedForMaxSize && !bound:
			refusal = refusef("%s has Kubernetes' limit of %d pods", &c, resourceapi.ResourceClaimReservedForMaxSize)
		case allocated:
			j.add(key, &c, h.AllocationResult, false)
		case c.spec == nil && c.Template != "":
			refusal = refusef("%s: there is no ResourceClaimTemplate %s/%.80s", &c, key.Namespace, c.Template)
		case c.spec == nil:
			refusal = refusef("%s: there is no ResourceClaim %s/%.80s", &c, key.Namespace, c.Name)
		case slices.Contains(keys, key):
			twin := &j.pending[slices.Index(keys, key)]
			twin.Uses = slices.Concat(twin.Uses, c.Uses)
		default:
			j.pending, keys = append(j.pending, c), append(keys, key)
		}
		if refusal != nil && !bound {
			return nil, refusal
		} else if refusal != nil {
			j.notef("%s, so the pod is placed without its devices", refusal.Message)
		}
	}
	j.take(holdings)
	return keys, nil
}

// checkUses notes what Kubernetes lets pass: the container then starts without a device.
func (j *job) checkUses(c *claim) {
	if c.spec == nil || c.Alias == "" {
		return
	}
	var requests []string
	for _, r := range c.spec.Devices.Requests {
		requests = append(requests, r.Name)
	}
	for _, use := range c.Uses {
		if use.Request != "" && !slices.Contains(requests, use.Request) {
			j.notef("container %s gets no device of %s: %v", use.Container, c, suggest.OneOf("request", use.Request, requests...))
		}
	}
}

// list adds the claim for the extended resources that the machine does not list, and takes them out of the request.
func (j *job) list(all *claims) []claim {
	list := slices.Clone(all.list)
	if all.pod != j.request.UID {
		list = slices.DeleteFunc(list, func(c claim) bool { return c.Alias == "" })
	}
	wanted := slices.DeleteFunc(slices.Clone(all.extended), func(e extended) bool { return j.state != nil && len(j.state.Devices(e.Resource)) > 0 })
	if len(wanted) == 0 {
		return list
	}
	j.request = decide.CloneRequest(j.request)
	for _, e := range wanted {
		delete(j.request.Containers[decide.IndexOf(j.request.Containers, e.Container)].Requests, e.Resource)
	}
	if !slices.ContainsFunc(list, func(c claim) bool { return c.Alias == "" }) {
		list = append(list, extendedClaim(wanted, &j.request))
	}
	return list
}

func (j *job) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(j.choice.Notes, note) {
		j.choice.Notes = append(j.choice.Notes, note)
	}
}

// listOptions keeps those that have enough free devices. The allocator would try every set of too few.
func (j *job) listOptions() *placement.Refusal {
	for claim := range j.pending {
		requests := j.pending[claim].spec.Devices.Requests
		for i := range requests {
			var possible []slot
			refusal := refusef("%s: request %s is of a kind that berth does not know", &j.pending[claim], requests[i].Name)
			for _, o := range optionsOf(&requests[i]) {
				s, fault := j.slotOf(claim, o)
				if fault != nil {
					return fault
				}
				if len(j.free(&s)) >= s.least {
					possible = append(possible, s)
				} else {
					refusal = j.shortage(&s)
				}
			}
			if possible == nil {
				return refusal
			}
			j.options = append(j.options, possible)
		}
	}
	return nil
}

// slotsOf returns the options that some allocations have taken.
func (j *job) slotsOf(allocations []resourceapi.AllocationResult) (slots []slot) {
	for _, options := range j.options {
		for _, s := range options {
			if slices.ContainsFunc(allocations[s.claim].Devices.Results, func(r resourceapi.DeviceRequestAllocationResult) bool { return r.Request == s.name }) {
				slots = append(slots, s)
			}
		}
	}
	return slots
}

func (j *job) freeMask(slots []slot) mask {
	m := make(mask, len(slots))
	for i := range slots {
		m[i] = j.free(&slots[i])
	}
	return m
}

// unmet explains claims whose requests each have enough free devices.
func (j *job) unmet() *placement.Refusal {
	var obstacles []string
	add := func(has bool, obstacle string) {
		if has && !slices.Contains(obstacles, obstacle) {
			obstacles = append(obstacles, obstacle)
		}
	}
	for _, c := range j.pending {
		for _, constraint := range c.spec.Devices.Constraints {
			add(constraint.MatchAttribute != nil, "the same "+string(ptr.Deref(constraint.MatchAttribute, "")))
			add(constraint.DistinctAttribute != nil, "a different "+string(ptr.Deref(constraint.DistinctAttribute, "")))
		}
	}
	refusal := &placement.Refusal{}
	for _, options := range j.options {
		resource := j.resourceOf(&options[0])
		if !slices.ContainsFunc(refusal.Short, func(s placement.Shortfall) bool { return s.Resource == resource }) {
			refusal.Reason = cmp.Or(refusal.Reason, placement.OutOf(resource))
			refusal.Short = append(refusal.Short, placement.Shortfall{Resource: resource, Need: int64(options[0].least)})
		}
		for _, d := range options[0].candidates {
			add(len(j.devices[d].ConsumesCounters) > 0, "enough left of their shared counters")
			add(options[0].Capacity != nil || j.devices[d].shareable(), "enough capacity")
		}
	}
	if refusal.Message = "the free devices are too few for all its requests together"; len(obstacles) > 0 {
		refusal.Message = "no set of free devices for its claims has " + phrase.List(obstacles, len(obstacles))
	}
	return refusal
}

// used returns the devices beside which each container should lie.
func (j *job) used() map[string][]dra.Ref {
	list := make([]dra.Claim, len(j.choice.Allocations))
	results := map[*dra.Claim]*resourceapi.AllocationResult{}
	for i, a := range j.choice.Allocations {
		list[i], results[&list[i]] = a.claim, a.AllocationResult
	}
	return dra.Used(list, func(c *dra.Claim) *resourceapi.AllocationResult { return results[c] })
}

// locate finds the nodes of the choice's devices.
func (j *job) locate() {
	used := j.used()
	var lost []string
	for _, container := range j.request.Containers {
		var nodes idset.Set
		for _, ref := range used[container.Name] {
			position, here := j.positions[ref]
			if here {
				d := &j.devices[position]
				if nodes = nodes.Union(d.place.Nodes); len(d.NodeAllocatableResources) > 0 || ref.Driver == "dra.cpu" || ref.Driver == "dra.memory" {
					j.notef("the CPUs and memory that devices of %s stand for are not modelled", ref.Driver)
				}
			}
			if !here || j.devices[position].place.PCI != "" && devices.FindPCI(j.machine, j.devices[position].place.PCI) == nil && j.devices[position].place.Nodes.IsZero() {
				j.choice.Unlocated = true
			}
			if name := ref.Driver + " " + string(ref.ID()); (!here || j.devices[position].place.Nodes.IsZero()) && !slices.Contains(lost, name) {
				lost = append(lost, name)
			}
		}
		if !nodes.IsZero() {
			if j.choice.Claimed == nil {
				j.choice.Claimed = decide.Claimed{}
			}
			j.choice.Claimed[container.Name] = nodes
		}
	}
	if len(lost) > 0 && j.machine != nil && len(j.machine.Nodes) > 1 {
		j.notef("no slice gives a node or a PCI address of this machine for %s, so nothing is aligned with that", phrase.Some(lost, 3))
	}
}

// Holds reports whether the allocator would give a claim its allocation again, beside all the others.
func (s *Site) Holds(claim *resourceapi.ResourceClaim, books *Books) bool {
	j := &job{Site: s, budget: &budget{steps: searchSteps}, pending: pendingOf(claim)}
	holdings := books.holdings(s, nil)
	delete(holdings, keyOf(claim))
	j.take(holdings)
	if j.listOptions() != nil {
		return false
	}
	allocations := []resourceapi.AllocationResult{*claim.Status.Allocation}
	slots := j.slotsOf(allocations)
	m := j.maskOf(slots, allocations)
	for i := range m {
		m[i] = keep(m[i], func(d int) bool { return slices.Contains(slots[i].candidates, d) })
	}
	again, _ := j.judge(slots, m)
	return len(slots) == len(j.options) && again != nil
}

func pendingOf(c *resourceapi.ResourceClaim) []claim {
	return []claim{{dra.Claim{Alias: c.Name}, &c.Spec}}
}

func keyOf(c *resourceapi.ResourceClaim) (key Key) {
	key.Namespace, key.Name = c.Namespace, c.Name
	return key
}
