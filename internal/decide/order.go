package decide

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Reservation names an init container that stands for a pod's totals while its
// containers are not all known. No container of Kubernetes can have that name.
const Reservation = "berth/reservation"

// Order is a pod that runs, or that a kubelet has admitted, as it is now. It may
// have a grant for an earlier request.
//
// Refusing such a pod does not send it elsewhere: the kubelet tries again on the
// same machine for ever. So unless a strict policy demands a refusal, it gets the
// best that there is, and its grant has a shortfall.
type Order struct {
	Request placement.Request
	// Running names the containers that have pages, which stay on their nodes.
	Running []string
	// Pages has the memory nodes of those that were started without regard to their grant.
	Pages map[string]idset.Set
	// Starting names a container that is about to be created, perhaps not for the first time.
	Starting string
	// Ended names the init containers that need nothing any more.
	Ended []string
	// MayRefuse is set when something is about to be created or grow, which a
	// strict policy can still prevent.
	MayRefuse bool
	// Fault is a shortfall that the caller already knows of.
	Fault *placement.Refusal
	// Promise says where the first grant should lie.
	Promise Promise
	// Claimed pulls the containers that have no place yet, within the promise if there is one.
	Claimed Claimed
	// ClaimsUnknown keeps a pod from a home, which might lie away from its devices.
	ClaimsUnknown bool
}

// Topology returns the policy that judges a pod's width.
func Topology(policy *placement.Policy, r *placement.Request) placement.TopologyPolicy {
	return cmp.Or(r.Intent.Topology, policy.Topology)
}

// Strict reports whether a pod is refused when it cannot have all that it is due.
func Strict(policy *placement.Policy, r *placement.Request) bool {
	return Topology(policy, r).Strict()
}

// PinsAny reports whether the policy gives any container of a request CPUs or memory of its own.
func PinsAny(policy *placement.Policy, r *placement.Request) bool {
	return slices.ContainsFunc(r.Containers, func(spec placement.Container) bool {
		return policy.ExclusiveCPUs(r, &spec) > 0 || policy.PinsMemory(r, &spec)
	})
}

// Fill returns the change that gives an order its next grant, or the zero Change
// if that would be the present one. No container loses CPUs that it may keep.
// Apart from a strict policy, only a lack of devices refuses an order, and no policy
// refuses a container that has a place in the grant.
//
// A pod gets its first grant only when a container starts; Adopt is for one that runs.
func (d *Decider) Fill(s *placement.State, order Order) (placement.Change, error) {
	order.Request = asStored(s, order.Request)
	old := s.Grant(order.Request.UID)
	if len(order.Request.Containers) == 0 || order.Starting == "" && (old == nil || suits(s, old, &order)) {
		return placement.Change{}, nil
	}
	grant, err := d.fill(s, old, order)
	containers := order.Request.Containers
	// A reservation must not cost the real containers anything.
	if len(containers) > 1 && containers[0].Name == Reservation && (err != nil || grant.Shortfall != nil) {
		order.Request.Containers = containers[1:]
		grant, err = d.fill(s, old, order)
	}
	// A pod that waits is told who is in its way now, but not each change of the memory in use.
	if err != nil || sameOutcome(old, grant) && (!Owed(s.Policy(), grant) || len(s.Use()) > 0 || old.Shortfall.Message == grant.Shortfall.Message) {
		return placement.Change{}, err
	}
	return placement.Change{Pod: order.Request.UID, Grant: grant}, nil
}

// Fits reports whether an order would get all that room can give it, with no need of what the leaving pods hold.
func (d *Decider) Fits(s *placement.State, order Order, leaving []placement.PodUID) bool {
	// Only that fault can be another pod's doing.
	if Reason(order.Fault) != DevicesUnknown {
		order.Fault = nil
	}
	g, err := d.fill(s, s.Grant(order.Request.UID), order)
	return err == nil && g.Shortfall == nil && !d.awaitsLeavers(s, &order, leaving)
}

// HoldsAny reports whether a grant, which may be nil, keeps anything from other pods.
func HoldsAny(g *placement.Grant) bool {
	return g != nil && slices.ContainsFunc(g.Containers, func(c placement.ContainerGrant) bool {
		return !c.Returned && (!c.CPUs.IsZero() || len(c.Memory) > 0 || len(c.Devices) > 0)
	})
}

// suits reports whether deciding again could not improve a grant.
func suits(s *placement.State, g *placement.Grant, order *Order) bool {
	newFault := order.Fault != nil && order.Fault.Reason != Reason(g.Shortfall)
	for name, nodes := range order.Pages {
		if i := g.Index(name); i >= 0 && !nodes.SubsetOf(orElse(g.Containers[i].MemoryNodes, nodes)) {
			return false
		}
	}
	return !newFault && !Owed(s.Policy(), g) && Same(&g.Request, &order.Request)
}

// sameOutcome ignores the wording of a shortfall, which changes with every other pod.
func sameOutcome(old, next *placement.Grant) bool {
	if old == nil || Reason(old.Shortfall) != Reason(next.Shortfall) {
		return false
	}
	reworded := *next
	reworded.Shortfall = old.Shortfall
	reworded.Notes = old.Notes
	return Same(old, &reworded)
}

// fill decides an order for a pod that has old, which may be nil.
func (d *Decider) fill(s *placement.State, old *placement.Grant, order Order) (*placement.Grant, error) {
	if err := order.Request.Validate(); err != nil {
		return nil, err
	}
	order.Request = asStored(s, order.Request)
	f := &filling{Order: order, placer: claimPlacer{d.joint, order.Claimed}, state: s, old: old}
	mustFit := f.MayRefuse && Strict(s.Policy(), &f.Request) && !f.restarts()
	if f.Fault != nil && mustFit {
		return nil, f.Fault
	}
	grant, err := f.try(f.Request)
	shortfall := RefusalIn(err)
	switch {
	case err == nil:
		shortfall = cmp.Or(f.awayFromClaim(grant), f.tooWide(grant), f.stillConceded(grant))
	case shortfall != nil && !mustFit:
		grant, err = f.concede()
	}
	if err != nil {
		return nil, err
	}
	next := &placement.Grant{Request: f.Request, Containers: slices.Clone(grant.Containers), Unproven: grant.Unproven}
	for i := range next.Containers {
		f.bindMemory(next, i)
		shortfall = cmp.Or(shortfall, f.leftBehind(next, i))
		// One that had ended before goes on saying what it had.
		if name := f.Request.Containers[i].Name; next.Containers[i].Returned && old != nil && old.Index(name) >= 0 {
			next.Containers[i] = old.Containers[old.Index(name)]
			next.Containers[i].Returned = true
		}
	}
	setShortfall(next, cmp.Or(f.Fault, shortfall))
	return next, nil
}

// tooWide explains a grant that is wider than it would be on the idle machine.
func (f *filling) tooWide(g *placement.Grant) *placement.Refusal {
	policy := f.state.Policy()
	if Topology(policy, &f.Request) == placement.TopologyNone || !isWide(f.state, g) {
		return nil
	}
	narrow := f.Request
	narrow.Intent.Topology = placement.TopologyRestricted
	if _, err := f.try(narrow); err != nil && !Strict(policy, &f.Request) {
		return RefusalIn(err)
	}
	// Revise does not judge again what it leaves alone.
	if earlier := ShortfallOf(f.old); Reason(earlier) == placement.TopologyAffinityError {
		return earlier
	}
	return nil
}

// isWide reports whether a unit that the policy judges lies on several nodes.
func isWide(s *placement.State, g *placement.Grant) bool {
	var pod idset.Set
	for i := range g.Containers {
		nodes := Nodes(s, &g.Containers[i])
		if nodes.Len() > 1 {
			return true
		}
		pod = pod.Union(nodes)
	}
	return s.Policy().Scope == placement.PodScope && pod.Len() > 1
}
