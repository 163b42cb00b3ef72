package decide

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// Chooser says who chooses a pod's devices under the joint placement.
type Chooser string

// The choosers. ByKubelet is a kubelet that pins neither CPUs nor memory, and has
// the state's topology policy and scope.
const (
	ByBerth   Chooser = "berth"
	ByKubelet Chooser = "kubelet"
)

// WithDevicesBy returns a Decider whose Place leaves the devices to the chooser.
// Only the joint placement has that choice; any other stays as it is.
func (d *Decider) WithDevicesBy(chooser Chooser) *Decider {
	next := *d
	switch {
	case d.placement != Joint:
	case chooser == ByKubelet:
		next.placer = follower{claimPlacer{Placer: d.joint}, kubelet.New()}
	default:
		next.placer = d.joint
	}
	return &next
}

// FollowsKubelet reports whether Place puts pods beside the devices that a kubelet would choose.
func (d *Decider) FollowsKubelet() bool {
	_, follows := d.placer.(follower)
	return follows
}

// Beside returns the request that berth decides once a kubelet has admitted the pod
// and chosen its devices. PodResources does not list those of init containers, so
// they have no say in it.
func Beside(r placement.Request, chosen *placement.Grant) placement.Request {
	r = CloneRequest(r)
	for i := range r.Containers {
		spec, devices := &r.Containers[i], chosen.Containers[i].Devices
		if spec.Role != placement.Init {
			spec.FixedDevices = devices
			continue
		}
		spec.FixedDevices = nil
		for resource := range devices {
			delete(spec.Requests, resource)
		}
	}
	return r
}

// follower is the joint placement behind a kubelet that chooses the devices.
type follower struct {
	claimPlacer
	kubelet *kubelet.Placer
}

func (f follower) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if s.Grant(r.UID) != nil || !slices.ContainsFunc(r.AppendResources(nil), placement.Resource.IsDevice) {
		return f.claimPlacer.Place(s, r)
	}
	chosen, err := f.choose(s, r)
	if err != nil {
		return placement.Change{}, err
	}
	change, err := f.claimPlacer.Place(s, Beside(r, chosen))
	if refusal := RefusalIn(err); refusal != nil && f.ownChoice(s, r) != nil {
		cause := "the cause is the kubelet's choice of " + describeChoice(s, chosen)
		refusal.Message = strings.Join(append([]string{refusal.Message, cause}, chosen.Notes...), "; ")
	}
	if err != nil {
		return placement.Change{}, err
	}
	change.Grant.Notes = chosen.Notes
	if isWide(s, change.Grant) {
		if own := f.ownChoice(s, r); own != nil && !isWide(s, own) {
			change.Grant.Notes = append(change.Grant.Notes, "wider than need be, because of the kubelet's choice of "+describeChoice(s, chosen))
		}
	}
	addInitDevices(change.Grant, &r, chosen)
	return change, nil
}

// addInitDevices puts back into a grant that is not yet committed what Beside took out of a request.
func addInitDevices(g *placement.Grant, r *placement.Request, chosen *placement.Grant) {
	for i, spec := range r.Containers {
		if spec.Role == placement.Init && len(chosen.Containers[i].Devices) > 0 {
			devices := maps.Clone(chosen.Containers[i].Devices)
			maps.Copy(devices, g.Containers[i].Devices)
			g.Request.Containers[i], g.Containers[i].Devices = spec, devices
		}
	}
}

// choose returns the likeliest of the kubelet's choices.
func (f follower) choose(s *placement.State, r placement.Request) (chosen *placement.Grant, err error) {
	for chosen, err = range kubeletChoices(f.kubelet, s, r, s.Policy().Topology, s.Policy().Scope) {
		break
	}
	return chosen, err
}

// kubeletChoices yields the grants that a kubelet which pins nothing may make. They have only devices.
func kubeletChoices(
	placer *kubelet.Placer, s *placement.State, r placement.Request, topology placement.TopologyPolicy, scope placement.Scope,
) iter.Seq2[*placement.Grant, error] {
	return func(yield func(*placement.Grant, error) bool) {
		view, err := withInitDevicesHeld(s)
		if policy := *s.Policy(); err == nil && (policy.Topology != topology || policy.Scope != scope) {
			policy.Topology, policy.Scope, policy.CPUOptions = topology, scope, placement.CPUOptions{}
			view, err = view.With(s.Machine(), policy, s.AllDevices())
		}
		if err != nil {
			yield(nil, err)
			return
		}
		// The device manager treats every class alike, and the other managers pass this one over.
		r.QoS = placement.Burstable
		for change, err := range placer.Outcomes(view, r) {
			if refusal := RefusalIn(err); refusal != nil && refusal.Reason != placement.SearchLimit {
				refusal.Message = "the kubelet rejects the pod: " + refusal.Message
			}
			if !yield(change.Grant, err) {
				return
			}
		}
	}
}

// ownChoice returns the grant with devices that berth chooses, or nil for a refusal.
func (f follower) ownChoice(s *placement.State, r placement.Request) *placement.Grant {
	change, _ := f.Placer.Place(s, r)
	return change.Grant
}

// withInitDevicesHeld returns the state as a kubelet sees it, which leaves the
// devices of an init container that has ended with its pod.
func withInitDevicesHeld(s *placement.State) (*placement.State, error) {
	view := s
	for _, g := range s.Grants() {
		for i := range g.Containers {
			left := leftBehind(view, &g.Containers[i])
			if len(left) == 0 {
				continue
			}
			if view == s {
				view = s.Clone()
			}
			next := *view.Grant(g.Request.UID)
			next.Containers = slices.Clone(next.Containers)
			next.Containers[i] = placement.ContainerGrant{Devices: left}
			if err := view.Apply(placement.Change{Pod: g.Request.UID, Grant: &next}); err != nil {
				return nil, err
			}
		}
	}
	return view, nil
}

// leftBehind returns the devices that a container had until it ended, and nobody holds.
func leftBehind(s *placement.State, c *placement.ContainerGrant) Devices {
	if !c.Returned || len(c.Devices) == 0 {
		return nil
	}
	left := Devices{}
	for resource, ids := range c.Devices {
		for _, id := range ids {
			if stock, _ := s.Device(resource, id); stock.Holder == "" {
				left[resource] = append(left[resource], id)
			}
		}
	}
	return left
}

// describeChoice names the devices that the pod is to lie beside, and their nodes.
func describeChoice(s *placement.State, chosen *placement.Grant) string {
	var parts []string
	for i, c := range chosen.Containers {
		if chosen.Request.Containers[i].Role == placement.Init {
			continue
		}
		for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
			for _, id := range c.Devices[resource] {
				part := fmt.Sprintf("%s %s", resource, id)
				if stock, _ := s.Device(resource, id); !stock.Nodes.IsZero() {
					part += fmt.Sprintf(" (node %s)", stock.Nodes)
				}
				parts = append(parts, part)
			}
		}
	}
	return strings.Join(parts, ", ")
}
