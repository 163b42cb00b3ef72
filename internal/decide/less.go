package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// concessions are the wishes that a pod can do without, the cheapest first.
var concessions = []func(*placement.Intent){
	func(*placement.Intent) {},
	func(i *placement.Intent) { i.PCIe = "" },
	func(i *placement.Intent) { i.CoreKind = "" },
	func(i *placement.Intent) { i.Cores = "" },
	func(i *placement.Intent) { i.MemoryKind = "" },
	func(i *placement.Intent) { i.Isolated = false },
	func(i *placement.Intent) { *i = placement.Intent{Topology: i.Topology} },
}

// settleForLess gives up wishes before it gives up pinning, and then pins as many
// containers as it can.
func (d *decision) settleForLess() (*placement.Grant, error) {
	r := d.Request
	for _, concede := range concessions {
		r.Intent = d.Request.Intent
		r.Intent.Topology = placement.TopologyBestEffort
		if concede(&r.Intent); d.choosesDevices() {
			r.Intent.PCIe = d.Request.Intent.PCIe
		}
		if grant, err := d.try(r); err == nil {
			return grant, nil
		}
	}
	return d.pinSome(r)
}

// choosesDevices reports whether berth chooses devices for the container that is
// starting. No kubelet has admitted that one, so what it requires of them holds.
func (d *decision) choosesDevices() bool {
	for _, spec := range d.Request.Containers {
		for resource, count := range spec.Requests {
			if spec.Name == d.Starting && resource.IsDevice() && count > int64(len(spec.FixedDevices[resource])) {
				return true
			}
		}
	}
	return false
}

// pinSome starts from what the containers hold, and adds for each in turn, the
// lasting ones first: all that it is due, or else its CPUs, or else its memory.
func (d *decision) pinSome(r placement.Request) (*placement.Grant, error) {
	r.Containers = slices.Clone(r.Containers)
	var lasting, brief []int
	for i, spec := range d.Request.Containers {
		was, held, had := d.before(spec.Name)
		if had && maps.Equal(was.Requests, spec.Requests) && !lacks(d.state.Policy(), &d.Request, &spec, &held) {
			continue
		}
		r.Containers[i] = withoutMemory(d.withHeldCPUs(spec))
		if spec.Role == placement.Init {
			brief = append(brief, i)
		} else {
			lasting = append(lasting, i)
		}
	}
	best, err := d.try(r)
	if err != nil {
		return nil, err
	}
	for _, i := range append(lasting, brief...) {
		spec, least := d.Request.Containers[i], r.Containers[i]
		for _, version := range []placement.Container{spec, withoutMemory(spec), d.withHeldCPUs(spec), least} {
			trial := r
			trial.Containers = slices.Clone(r.Containers)
			trial.Containers[i] = version
			if grant, err := d.try(trial); err == nil {
				r, best = trial, grant
				break
			}
		}
	}
	return best, nil
}

// withHeldCPUs asks for no more exclusive CPUs than the container has. If it is
// due more, it has the shared pool beside them.
func (d *decision) withHeldCPUs(spec placement.Container) placement.Container {
	_, held, _ := d.before(spec.Name)
	if count := held.CPUs.CountIn(d.state.Machine().CPUs); count < d.state.Policy().ExclusiveCPUs(&d.Request, &spec) {
		spec.Requests, spec.Pinning = maps.Clone(spec.Requests), placement.PinMixed
		spec.Requests[placement.CPU] = 1000*int64(count) + 1
	}
	return spec
}

func withoutMemory(spec placement.Container) placement.Container {
	spec.Requests = maps.Clone(spec.Requests)
	maps.DeleteFunc(spec.Requests, func(resource placement.Resource, _ int64) bool { return resource.IsMemory() })
	return spec
}
