package decide

import (
	"slices"

	"github.com/berth/berth/placement"
)

// withheld is the pod that holds, in a trial, the devices that a kubelet will not give.
const withheld placement.PodUID = "berth/withheld"

// Admission is a pod that a kubelet is admitting. The kubelet gives out devices for one
// container and resource at a time, and those that it has given are the request's fixed ones.
// Nothing runs yet, so a grant that they contradict is decided afresh.
type Admission struct {
	Order
	// Container and Resource are what the kubelet is at.
	Container string
	Resource  placement.Resource
	// Taken is what the kubelet counts as other pods', whether the state does or not.
	Taken Devices
	// Leaving names the pods that the state counts, and the kubelet no longer does.
	Leaving []placement.PodUID
}

// Choice is the grant that an admission should lead to.
type Choice struct {
	Grant *placement.Grant
	// Among is the state whose free devices the kubelet would give instead.
	Among *placement.State
	// Deferred is set if the grant needs what leaving pods still hold.
	Deferred bool
}

// Change books the choice. A pod whose choice is deferred holds nothing meanwhile.
func (c Choice) Change(s *placement.State) placement.Change {
	uid := c.Grant.Request.UID
	switch old := s.Grant(uid); {
	case c.Deferred && old != nil:
		return placement.Change{Pod: uid}
	case c.Deferred || old != nil && Same(old, c.Grant):
		return placement.Change{}
	}
	return placement.Change{Pod: uid, Grant: c.Grant}
}

// Choose decides a pod's devices, CPUs and memory together. As in a static kubelet,
// a strict policy refuses only a pod that would not fit once the leaving ones have left.
func (d *Decider) Choose(s *placement.State, a Admission) (Choice, error) {
	choice, err := d.choose(s, a)
	if err != nil {
		return Choice{}, err
	}
	if handed, differs := a.handedDown(choice.Grant); differs {
		if next, err := d.choose(s, handed); err == nil && (next.Grant.Shortfall == nil || choice.Grant.Shortfall != nil) {
			return next, nil
		}
	}
	return choice, nil
}

func (d *Decider) choose(s *placement.State, a Admission) (Choice, error) {
	now, err := d.chooseWithout(s, a, nil)
	if len(a.Leaving) == 0 || err == nil && now.Grant.Shortfall == nil && !d.awaitsLeavers(s, &a.Order, a.Leaving) {
		return now, err
	}
	later, laterErr := d.chooseWithout(s, a, a.Leaving)
	if err == nil && (laterErr != nil || later.Grant.Shortfall != nil) {
		return now, nil
	}
	later.Deferred = true
	return later, laterErr
}

func (d *Decider) chooseWithout(s *placement.State, a Admission, gone []placement.PodUID) (Choice, error) {
	trial := afterRelease(s, append(slices.Clone(gone), a.Request.UID)...)
	if err := withhold(trial, a.Taken); err != nil {
		return Choice{}, err
	}
	if kept := a.keep(trial, s.Grant(a.Request.UID)); kept != nil && len(gone) == 0 {
		return Choice{Grant: kept, Among: trial}, nil
	}
	a.MayRefuse = true
	grant, err := d.fill(trial, nil, a.Order)
	return Choice{Grant: grant, Among: trial}, err
}

func withhold(trial *placement.State, taken Devices) error {
	free := Devices{}
	for resource, ids := range taken {
		free[resource] = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id placement.DeviceID) bool {
			stock, listed := trial.Device(resource, id)
			return !listed || stock.Holder != ""
		})
	}
	return hold(trial, withheld, placement.ContainerGrant{Devices: free})
}

// keep returns the pod's grant under the present request, or nil unless that has just
// the devices that the pod has been given or can still get.
func (a *Admission) keep(trial *placement.State, old *placement.Grant) *placement.Grant {
	if old == nil || len(old.Containers) != len(a.Request.Containers) {
		return nil
	}
	for i := range a.Request.Containers {
		spec, has := &a.Request.Containers[i], old.Containers[i].Devices
		for _, resource := range a.Request.AppendResources(nil) {
			if resource.IsDevice() && !canBeGiven(trial, spec, resource, has[resource]) {
				return nil
			}
		}
	}
	kept := *old
	kept.Request = asStored(trial, a.Request)
	return &kept
}

func canBeGiven(trial *placement.State, spec *placement.Container, resource placement.Resource, ids []placement.DeviceID) bool {
	fixed := 0
	for _, id := range ids {
		if slices.Contains(spec.FixedDevices[resource], id) {
			fixed++
		} else if stock, listed := trial.Device(resource, id); !listed || !stock.Free() {
			return false
		}
	}
	return fixed == len(spec.FixedDevices[resource]) && int64(len(ids)) == spec.Amount(resource)
}

// handedDown fixes an init container's devices to those that the next lasting containers
// have in a grant. A kubelet passes them on in that order, without asking.
func (a Admission) handedDown(g *placement.Grant) (_ Admission, differs bool) {
	at := g.Index(a.Container)
	spec, own := a.Request.Containers[at], g.Containers[at].Devices[a.Resource]
	if spec.Role != placement.Init {
		return a, false
	}
	wanted := slices.Clone(spec.FixedDevices[a.Resource])
	for i := at + 1; i < len(g.Containers); i++ {
		if g.Request.Containers[i].Role != placement.Init {
			wanted = append(wanted, g.Containers[i].Devices[a.Resource]...)
		}
	}
	var ids []placement.DeviceID
	for _, id := range append(wanted, own...) {
		if len(ids) < len(own) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	a.Request = CloneRequest(a.Request)
	if a.Request.Containers[at].FixedDevices == nil {
		a.Request.Containers[at].FixedDevices = Devices{}
	}
	a.Request.Containers[at].FixedDevices[a.Resource] = ids
	return a, !slices.Equal(ids, slices.Sorted(slices.Values(own)))
}
