package allocate

import (
	"cmp"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/placement"
)

// Drawn returns a state for a picture, in which each of the site's devices that is allocated has a holder.
// One that pods share goes to the first.
func (s *Site) Drawn(state *placement.State, books *Books) *placement.State {
	listed := slices.DeleteFunc(s.Devices(), func(d placement.Device) bool {
		_, twice := state.Device(d.Resource, d.ID)
		return twice
	})
	drawn, _ := state.With(state.Machine(), *state.Policy(), append(state.AllDevices(), listed...)) // Each has a name, and a node of the machine.
	for _, g := range state.Grants() {
		for _, a := range allocationsOf(g) {
			draw(drawn, g.Request, a.AllocationResult)
		}
	}
	// The holders of the rest are not in the plan.
	others := slices.SortedFunc(maps.Values(books.holdings(s, nil)), func(a, b holding) int { return cmp.Compare(a.holder.String(), b.holder.String()) })
	for _, h := range others {
		uid := placement.PodUID("claim/" + h.holder.String())
		draw(drawn, placement.Request{UID: uid, Namespace: h.holder.Namespace, Name: h.holder.Name}, h.AllocationResult)
	}
	return drawn
}

// draw gives a pod the devices of an allocation that have no holder yet, in a container of their own.
func draw(drawn *placement.State, r placement.Request, a *resourceapi.AllocationResult) {
	devices := decide.Devices{}
	for _, result := range a.Devices.Results {
		ref := dra.RefOf(&result)
		stock, here := drawn.Device(ref.Resource(), ref.ID())
		if here && stock.Holder == "" && !ptr.Deref(result.AdminAccess, false) && !slices.Contains(devices[ref.Resource()], ref.ID()) {
			devices[ref.Resource()] = append(devices[ref.Resource()], ref.ID())
		}
	}
	if len(devices) == 0 {
		return
	}
	g := *cmp.Or(drawn.Grant(r.UID), &placement.Grant{Request: r})
	g.Request.Containers = append(slices.Clip(g.Request.Containers), placement.Container{})
	g.Containers = append(slices.Clip(g.Containers), placement.ContainerGrant{Devices: devices})
	_ = drawn.Apply(placement.Change{Pod: r.UID, Grant: &g}) // Nobody holds them.
}
