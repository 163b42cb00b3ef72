package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Claimed has, by container, the nodes of the devices that its resource claims were given.
// Someone else chose those, so a pod lies beside them if it can, and is never refused for them.
type Claimed map[string]idset.Set

// AwayFromClaim is the reason for a container that could not be put beside its claimed devices.
const AwayFromClaim placement.Reason = "AwayFromClaim"

// PlaceClaimed is Place for a pod whose claims are allocated. The kubelet placement passes them over.
func (d *Decider) PlaceClaimed(s *placement.State, r placement.Request, claimed Claimed) (placement.Change, error) {
	next := *d
	if follows, ok := d.placer.(follower); ok {
		follows.claimed = claimed
		next.placer = follows
	} else if d.placement == Joint {
		next.placer = claimPlacer{d.joint, claimed}
	}
	return next.Place(s, r)
}

// claimPlacer is the joint placement for a pod that may have claims.
type claimPlacer struct {
	*joint.Placer
	claimed Claimed
}

// Place is Revise, which places a pod that has no grant.
func (p claimPlacer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if s.Grant(r.UID) != nil {
		return p.Placer.Place(s, r)
	}
	return p.Revise(s, r)
}

// Revise ties each container to all its claimed nodes. Failing that, it ties one container
// after another as far as the pod still fits: to all its nodes, or to any one.
func (p claimPlacer) Revise(s *placement.State, r placement.Request) (placement.Change, error) {
	t := p.tether(s, r)
	if t == nil {
		return p.Placer.Revise(s, r)
	}
	if change, err := t.decide(t.all); err == nil {
		return change, nil
	}
	best, err := p.Placer.Revise(s, r)
	tied := make([][]placement.DeviceID, len(r.Containers))
	// The apps come last in a request, and matter most.
	for i := len(tied) - 1; i >= 0 && err == nil; i-- {
		for _, tied[i] = range [][]placement.DeviceID{t.all[i], t.any[i], nil} {
			if tied[i] == nil {
				break
			}
			if change, err := t.decide(tied); err == nil {
				best = change
				break
			}
		}
	}
	return best, err
}

// standIn is the resource of the devices that stand for claimed ones in a trial.
const standIn placement.Resource = "berth/claimed"

// tether is a trial in which fixed devices pull a pod's containers to their claimed nodes.
type tether struct {
	placer  *joint.Placer
	state   *placement.State
	request placement.Request
	// By container, all has a device on each of its nodes, and any one device on them all.
	all, any [][]placement.DeviceID
}

// tether returns nil if no container can be pulled anywhere. One that has its place stays there.
func (p claimPlacer) tether(s *placement.State, r placement.Request) *tether {
	if len(p.claimed) == 0 || !PinsAny(s.Policy(), &r) {
		return nil
	}
	t := &tether{placer: p.Placer, request: r}
	t.all, t.any = make([][]placement.DeviceID, len(r.Containers)), make([][]placement.DeviceID, len(r.Containers))
	var devices []placement.Device
	add := func(container string, nodes idset.Set) placement.DeviceID {
		id := placement.DeviceID(container + "/" + nodes.String())
		devices = append(devices, placement.Device{Resource: standIn, ID: id, Nodes: nodes})
		return id
	}
	for i, spec := range r.Containers {
		if old := s.Grant(r.UID); old != nil && old.Index(spec.Name) >= 0 && !Nodes(s, &old.Containers[old.Index(spec.Name)]).IsZero() {
			continue
		}
		nodes := p.claimed.on(s, spec.Name)
		for node := range nodes.All() {
			t.all[i] = append(t.all[i], add(spec.Name, idset.Of(node)))
		}
		if nodes.Len() > 1 {
			t.any[i] = []placement.DeviceID{add(spec.Name, nodes)}
		}
	}
	if devices == nil {
		return nil
	}
	var err error
	// Only a request that is not valid fails here, and the placer says why.
	if t.state, err = s.With(s.Machine(), *s.Policy(), append(s.AllDevices(), devices...)); err != nil {
		return nil
	}
	return t
}

// on returns those of a container's claimed nodes that the machine has.
func (c Claimed) on(s *placement.State, container string) idset.Set {
	return idset.Of(slices.DeleteFunc(c[container].Slice(), func(node int) bool {
		_, exists := s.Machine().NodeIndex(node)
		return !exists
	})...)
}

// decide fixes some of the devices, and leaves no trace of them in the grant.
func (t *tether) decide(tied [][]placement.DeviceID) (placement.Change, error) {
	r := t.request
	r.Containers = slices.Clone(r.Containers)
	for i, ids := range tied {
		if ids != nil {
			r.Containers[i].FixedDevices = Devices{standIn: ids}
			maps.Copy(r.Containers[i].FixedDevices, t.request.Containers[i].FixedDevices)
		}
	}
	change, err := t.placer.Revise(t.state, r)
	if err != nil {
		return change, err
	}
	change.Grant.Request = t.request
	for i := range change.Grant.Containers {
		c := &change.Grant.Containers[i]
		if delete(c.Devices, standIn); len(c.Devices) == 0 {
			c.Devices = nil
		}
	}
	return change, nil
}

// awayFromClaim explains a grant that lies further from its claimed devices than it would on the idle machine.
func (f *filling) awayFromClaim(g *placement.Grant) *placement.Refusal {
	earlier := ShortfallOf(f.old)
	if Reason(earlier) != AwayFromClaim {
		earlier = nil
	}
	if len(f.Claimed) == 0 {
		return earlier
	}
	for i, spec := range f.Request.Containers {
		own, claimed := Nodes(f.state, &g.Containers[i]), f.Claimed.on(f.state, spec.Name)
		if spec.Role == placement.Init || claimed.IsZero() || own.SubsetOf(claimed) {
			continue
		}
		if earlier != nil {
			return earlier
		}
		message := "container " + spec.Name + " lies on " + phrase.Nodes(own) + ", and its claimed devices on " + phrase.Nodes(claimed)
		if refusal := f.refusalBesideClaims(); refusal != nil {
			return &placement.Refusal{Reason: AwayFromClaim, Message: message + ": " + refusal.Message}
		} else if !own.Overlaps(claimed) {
			return &placement.Refusal{Reason: AwayFromClaim, Message: message}
		}
	}
	return nil
}

// refusalBesideClaims returns what keeps the pod from being as close to them as can be, or nil.
func (f *filling) refusalBesideClaims() *placement.Refusal {
	narrow, s := f.Request, f.state
	narrow.Intent.Topology = placement.TopologyRestricted
	if f.basis != nil {
		s = f.basis
	}
	t := f.placer.tether(s, narrow)
	if t == nil {
		return nil
	}
	_, err := t.decide(t.all)
	return RefusalIn(err)
}
