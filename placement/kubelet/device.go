package kubelet

import (
	"fmt"
	"slices"

	"github.com/berth/berth/placement"
)

// standing is what the pod under admission can do with a device.
type standing uint8

const (
	unavailable standing = iota
	available
	// reusable is a device that an init container of the pod has.
	reusable
	// fixed is a device that someone else chose for a container yet to be placed.
	fixed
)

// pool is the devices of one resource during an admission.
type pool struct {
	resource placement.Resource
	devices  []pooled
	// nodes are those that have any of the devices.
	nodes mask
}

type pooled struct {
	*placement.Stock
	nodes    mask
	standing standing
}

func (a *admission) pool(resource placement.Resource) *pool {
	for _, p := range a.pools {
		if p.resource == resource {
			return p
		}
	}
	stocks := a.state.Devices(resource)
	p := &pool{resource: resource, devices: make([]pooled, len(stocks))}
	for i := range stocks {
		d := pooled{Stock: &stocks[i], nodes: maskOf(a.machine, stocks[i].Nodes)}
		if d.Free() {
			d.standing = available
		}
		for c := range a.request.Containers {
			if d.Holder == "" && slices.Contains(a.request.Containers[c].FixedDevices[resource], d.ID) {
				d.standing = fixed
			}
		}
		p.devices[i] = d
		p.nodes |= d.nodes
	}
	a.pools = append(a.pools, p)
	return p
}

// deviceOffer returns nil if no device of the resource has a node. Otherwise
// those without one do not count.
func (a *admission) deviceOffer(n need, fixedIDs []placement.DeviceID) *offer {
	p := a.pool(n.resource)
	if p.nodes == 0 {
		return nil
	}
	// Devices on the same nodes are counted together, as there may be thousands.
	type site struct {
		nodes       mask
		all, usable int64
		required    bool
	}
	var sites []site
	o := &offer{needs: []need{n}, nodes: p.nodes}
	for _, d := range p.devices {
		if d.nodes == 0 {
			continue
		}
		i := slices.IndexFunc(sites, func(s site) bool { return s.nodes == d.nodes })
		if i < 0 {
			i, sites = len(sites), append(sites, site{nodes: d.nodes})
		}
		required := d.standing == reusable || slices.Contains(fixedIDs, d.ID)
		sites[i].all++
		if required || d.standing == available {
			sites[i].usable++
		}
		sites[i].required = sites[i].required || required
		if d.standing == reusable {
			o.tied |= d.nodes
		}
	}
	o.fitsIdle = func(nodes mask) bool {
		var count int64
		for _, s := range sites {
			if s.nodes&nodes != 0 {
				count += s.all
			}
		}
		return count >= n.amount
	}
	o.fits = func(nodes mask) bool {
		var count int64
		for _, s := range sites {
			if s.nodes&nodes != 0 {
				count += s.usable
			} else if s.required {
				return false
			}
		}
		return count >= n.amount
	}
	o.possible = o.fits(o.nodes)
	return o
}

func (a *admission) takeDevices(index int, hint affinity) *placement.Refusal {
	c, granted := &a.request.Containers[index], &a.grant.Containers[index]
	for _, n := range a.containerDemand(c).devices {
		ids, refusal := a.takeFromPool(c, n, hint.nodes)
		if refusal != nil {
			return refusal
		}
		if len(ids) > 0 {
			if granted.Devices == nil {
				granted.Devices = map[placement.Resource][]placement.DeviceID{}
			}
			granted.Devices[n.resource] = ids
		}
	}
	return nil
}

func (a *admission) takeFromPool(c *placement.Container, n need, near mask) ([]placement.DeviceID, *placement.Refusal) {
	p := a.pool(n.resource)
	if !slices.ContainsFunc(p.devices, func(d pooled) bool { return !d.Unhealthy }) {
		return nil, a.refuse(placement.UnexpectedAdmissionError, c,
			fmt.Sprintf("names %s, but none of the %d listed is healthy", n.resource, len(p.devices)), a.shortfall(n))
	}
	var chosen []*pooled
	for _, id := range c.FixedDevices[n.resource] {
		i := slices.IndexFunc(p.devices, func(d pooled) bool { return d.ID == id })
		if i < 0 || p.devices[i].standing == unavailable {
			return nil, a.refuse(placement.UnexpectedAdmissionError, c, fmt.Sprintf("must have %s %s, which is held or not listed", n.resource, id))
		}
		chosen = append(chosen, &p.devices[i])
	}
	chosen = a.chooseDevices(p, chosen, n.amount, near)
	if int64(len(chosen)) < n.amount {
		return nil, a.tooFew(c, n)
	}
	ids := make([]placement.DeviceID, len(chosen))
	for i, d := range chosen {
		ids[i], d.standing = d.ID, unavailable
		if c.Role == placement.Init {
			d.standing = reusable
		}
	}
	slices.Sort(ids)
	return ids, nil
}

// chooseDevices adds to chosen until it has count or the pool runs out. It goes
// through the kubelet's classes in order, and takes the lowest ids within one.
func (a *admission) chooseDevices(p *pool, chosen []*pooled, count int64, near mask) []*pooled {
	given := chosen
	for _, inClass := range []func(*pooled) bool{
		func(d *pooled) bool { return d.standing == reusable && !slices.Contains(given, d) },
		func(d *pooled) bool { return d.standing == available && (near == 0 || d.nodes&near != 0) },
		func(d *pooled) bool { return d.standing == available && near != 0 && d.nodes != 0 && d.nodes&near == 0 },
		func(d *pooled) bool { return d.standing == available && near != 0 && d.nodes == 0 },
	} {
		missing := count - int64(len(chosen))
		if missing == 0 {
			break
		}
		var class []*pooled
		for i := range p.devices {
			if d := &p.devices[i]; inClass(d) {
				class = append(class, d)
			}
		}
		if int64(len(class)) > missing {
			if slices.ContainsFunc(class, func(d *pooled) bool { return !d.Nodes.Equal(class[0].Nodes) }) {
				a.note(fmt.Sprintf("the kubelet picks %s at random among devices on different nodes, which can change what fits afterwards", p.resource))
				class = a.dice.pick(class, int(missing))
			}
			class = class[:missing]
		}
		chosen = append(chosen, class...)
	}
	return chosen
}
