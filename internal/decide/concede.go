package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// concessions are the parts of its intent that a pod can do without, the cheapest first.
var concessions = []func(*placement.Intent){
	func(*placement.Intent) {},
	func(i *placement.Intent) { i.PCIe = "" },
	func(i *placement.Intent) { i.CoreKind = "" },
	func(i *placement.Intent) { i.Cores = "" },
	func(i *placement.Intent) { i.MemoryKind = "" },
	func(i *placement.Intent) { i.Isolated = false },
	func(i *placement.Intent) { *i = placement.Intent{Topology: i.Topology} },
}

// concede gives up annotations before it gives up pinning, and then pins as many
// containers as it can.
func (f *filling) concede() (*placement.Grant, error) {
	r := f.Request
	if Strict(f.state.Policy(), &r) {
		r.Containers = f.withoutGrowth()
	}
	for _, giveUp := range concessions {
		r.Intent = f.Request.Intent
		r.Intent.Topology = placement.TopologyBestEffort
		giveUp(&r.Intent)
		if f.choosesDevices() {
			r.Intent.PCIe = f.Request.Intent.PCIe
		}
		if grant, err := f.try(r); err == nil {
			return grant, nil
		}
	}
	return f.pinSome(r)
}

// stillConceded returns the old grant's shortfall if that was an annotation given up, and
// the containers have stayed where they were. Revise does not judge those again.
func (f *filling) stillConceded(next *placement.Grant) *placement.Refusal {
	earlier := ShortfallOf(f.old)
	if earlier == nil || faultOf(f.old) != nil || Same(&f.Request.Intent, &placement.Intent{Topology: f.Request.Intent.Topology, Home: f.Request.Intent.Home}) {
		return nil
	}
	for i, spec := range f.Request.Containers {
		if _, held, had := f.before(spec.Name); had && spec.Role != placement.Init && !held.CPUs.Equal(next.Containers[i].CPUs) {
			return nil
		}
	}
	// It may instead have been that of an init container, which ended with it.
	whole := &placement.Grant{Request: f.old.Request, Containers: slices.Clone(f.old.Containers)}
	for i := range whole.Containers {
		whole.Containers[i].Returned = false
	}
	if lacksAny(f.state.Policy(), whole) || earlier.Reason == placement.TopologyAffinityError && isWide(f.state, whole) {
		return nil
	}
	return earlier
}

// withoutGrowth keeps the containers that have CPUs to those. A strict policy would
// rather have one wait for more than spread it over nodes.
func (f *filling) withoutGrowth() []placement.Container {
	containers := slices.Clone(f.Request.Containers)
	for i := range containers {
		spec := &containers[i]
		_, held, _ := f.before(spec.Name)
		if count := held.CPUs.Len(); count > 0 && count < f.state.Policy().ExclusiveCPUs(&f.Request, spec) {
			spec.Requests = maps.Clone(spec.Requests)
			spec.Requests[placement.CPU] = 1000*int64(count) + spec.Requests[placement.CPU]%1000
		}
	}
	return containers
}

// choosesDevices reports whether berth chooses devices for the container that is
// starting. No kubelet has admitted that one, so what it requires of them holds.
func (f *filling) choosesDevices() bool {
	for _, spec := range f.Request.Containers {
		for resource, count := range spec.Requests {
			if spec.Name == f.Starting && resource.IsDevice() && count > int64(len(spec.FixedDevices[resource])) {
				return true
			}
		}
	}
	return false
}

// pinSome starts from what the containers hold, and adds for each in turn, the
// lasting ones first: all that it is due, or else its CPUs, or else its memory.
func (f *filling) pinSome(r placement.Request) (*placement.Grant, error) {
	asked := r.Containers
	r.Containers = slices.Clone(asked)
	var lasting, brief []int
	for i, spec := range asked {
		was, held, had := f.before(spec.Name)
		held.Returned = held.Returned && spec.Name != f.Starting
		if had && maps.Equal(was.Requests, spec.Requests) && !lacks(f.state.Policy(), &f.Request, &spec, &held) {
			continue
		}
		r.Containers[i] = withoutMemory(f.withHeldCPUs(spec))
		if spec.Role == placement.Init {
			brief = append(brief, i)
		} else {
			lasting = append(lasting, i)
		}
	}
	best, err := f.try(r)
	if err != nil {
		return nil, err
	}
	for _, i := range append(lasting, brief...) {
		spec, least := asked[i], r.Containers[i]
		for _, version := range []placement.Container{spec, withoutMemory(spec), f.withHeldCPUs(spec), least} {
			trial := r
			trial.Containers = slices.Clone(r.Containers)
			trial.Containers[i] = version
			if grant, err := f.try(trial); err == nil {
				r = trial
				best = grant
				break
			}
		}
	}
	return best, nil
}

// withHeldCPUs asks for no more exclusive CPUs than the container has. If it is
// due more, it has the shared pool beside them.
func (f *filling) withHeldCPUs(spec placement.Container) placement.Container {
	_, held, _ := f.before(spec.Name)
	if count := held.CPUs.CountIn(f.state.Machine().CPUs); count < f.state.Policy().ExclusiveCPUs(&f.Request, &spec) {
		spec.Pinning = placement.PinMixed
		spec.Requests = maps.Clone(spec.Requests)
		spec.Requests[placement.CPU] = 1000*int64(count) + 1
	}
	return spec
}

func withoutMemory(spec placement.Container) placement.Container {
	spec.Requests = maps.Clone(spec.Requests)
	maps.DeleteFunc(spec.Requests, func(resource placement.Resource, _ int64) bool { return resource.IsMemory() })
	return spec
}
