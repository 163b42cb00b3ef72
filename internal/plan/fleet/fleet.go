// Package fleet spreads pods over many machines. Each goes to the first machine
// that admits it, as it would under a scheduler that packs and that knows what
// every machine will answer.
package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
)

const (
	// MaxMachines bounds a fleet, with the machines that it would have to add.
	MaxMachines = 10_000
	// AsNeeded is the Count of a kind that has as many machines as the pods need.
	AsNeeded = 0
)

// Kind is some machines that are alike.
type Kind struct {
	Name  string
	Count int
	// Idle holds nothing, and is not changed.
	Idle    *placement.State
	Decider *decide.Decider

	// New sets the rest. Placer is the Decider, behind a scheduler if it is the kubelet's.
	Placer placement.Placer
	// Daemons is what every machine of the kind answers to the DaemonSets, and Fresh
	// a machine with only those. It must not be changed.
	Daemons     []replay.Decision
	Fresh       *placement.State
	index, made int
}

func (k *Kind) isKubelet() bool { return k.Decider.Placement() == decide.Kubelet }

// Machine is one machine of a fleet.
type Machine struct {
	Name  string
	Kind  *Kind
	State *placement.State

	// spare marks a machine that the fleet lacks. It takes what the others refuse,
	// which shows how many are missing.
	spare, used bool
	room        room
	// refused has the shapes that it has refused since it last changed.
	refused shapeSet
}

// Fleet is a run of events on many machines.
type Fleet struct {
	kinds []*Kind
	// machines has the spare ones last.
	machines []*Machine
	real     int
	byName   map[string]*Machine
	pods     *replay.Roster
	homes    map[placement.PodUID]*Machine
	shapes   map[string]*shape

	// demand is what the pods with a home request, and peak the most that it has been.
	demand, peak placement.Amounts
	hopeless     int
}

// New takes over the kinds, and returns a fleet in which every machine has been offered the pods of the DaemonSets.
func New(kinds []*Kind, daemons []placement.Request) (*Fleet, error) {
	f := &Fleet{
		kinds: kinds, byName: map[string]*Machine{}, pods: replay.NewRoster(), homes: map[placement.PodUID]*Machine{},
		shapes: map[string]*shape{}, demand: placement.Amounts{}, peak: placement.Amounts{},
	}
	devices := listedDevices(kinds)
	for i, kind := range kinds {
		kind.index = i
		kind.Fresh = kind.Idle.Clone()
		kind.Placer = kind.Decider
		if kind.isKubelet() {
			kind.Placer = scheduled{kind.Decider, devices}
		}
		for _, r := range daemons {
			decision, err := replay.Admit(kind.Fresh, kind.Placer, r)
			if err != nil {
				return nil, err
			}
			kind.Daemons = append(kind.Daemons, decision)
		}
		for range kind.Count {
			if _, err := f.add(kind, false); err != nil {
				return nil, err
			}
		}
	}
	return f, nil
}

func (f *Fleet) add(kind *Kind, spare bool) (*Machine, error) {
	if len(f.machines) == MaxMachines {
		return nil, fmt.Errorf("the fleet comes to more than the limit of %d machines", MaxMachines)
	}
	m := &Machine{Name: kind.Name, Kind: kind, State: kind.Fresh.Clone(), spare: spare}
	m.changed()
	if spare {
		f.machines = append(f.machines, m)
		return m, nil
	}
	if kind.made++; kind.Count != 1 {
		m.Name += "-" + strconv.Itoa(kind.made)
	}
	if f.byName[m.Name] != nil {
		return nil, fmt.Errorf("two machines are named %.80q", m.Name)
	}
	f.byName[m.Name], f.machines = m, slices.Insert(f.machines, f.real, m)
	f.real++
	return m, nil
}

func (m *Machine) changed() {
	m.room = roomOf(m)
	m.refused = nil
}

// SharedPool returns the CPUs on which a container without its own would run now.
func (m *Machine) SharedPool() idset.Set {
	return replay.SharedPool(m.State, m.Kind.Decider.Placement())
}

// Machines returns the machines in the order in which pods are offered to them.
func (f *Fleet) Machines() []*Machine { return f.machines[:f.real:f.real] }

// Outcome is the fleet's answer to one arrival.
type Outcome struct {
	replay.Decision
	// Machine is empty for a pod that fits nowhere. Its refusal is then that of
	// one machine, which Where describes.
	Machine string
	Kind    *Kind
	Where   string
	// Hopeless means that not even a fresh machine would take the pod.
	Hopeless bool
}

// Step applies one event, and returns an outcome for a new pod. If bound names
// a machine of the fleet, the pod is offered to that one alone.
func (f *Fleet) Step(e replay.Event, bound string) (*Outcome, error) {
	uid, present := f.pods.Find(&e.Request)
	home := f.homes[uid]
	switch {
	case e.Action == replay.Remove && present:
		f.pods.Forget(uid)
		return nil, f.release(uid)
	case e.Action == replay.Remove, present && (home != nil || e.Action == replay.Update):
		return nil, nil
	case present:
		e.Request.UID = uid
	default:
		f.pods.Remember(&e.Request)
	}
	if err := e.Request.Validate(); err != nil {
		return nil, err
	}
	if m := f.byName[bound]; m != nil {
		if outcome, err := f.offer(m, e.Request); outcome != nil || err != nil {
			return outcome, err
		}
		return refusalOn(m.Kind, m.State, e.Request, "on "+m.Name+", to which it is bound")
	}
	return f.place(e.Request)
}

func (f *Fleet) release(uid placement.PodUID) error {
	m := f.homes[uid]
	if m == nil {
		return nil
	}
	delete(f.homes, uid)
	f.count(&m.State.Grant(uid).Request, -1)
	err := m.State.Apply(m.Kind.Placer.Release(m.State, uid))
	m.changed()
	return err
}

func (f *Fleet) place(r placement.Request) (*Outcome, error) {
	shape, err := f.shapeOf(&r)
	if err != nil {
		return nil, err
	}
	if outcome, err := f.firstFit(f.Machines(), shape, r); outcome != nil || err != nil {
		return outcome, err
	}
	if outcome, err := f.grow(shape, r, false); outcome != nil || err != nil {
		return outcome, err
	}
	outcome, err := f.firstFit(f.machines[f.real:], shape, r)
	if outcome == nil && err == nil {
		outcome, err = f.grow(shape, r, true)
	}
	if err != nil {
		return nil, err
	}
	if outcome == nil {
		return f.refuseHopeless(r)
	}
	// The refusal that says most is that of a machine that could take the pod.
	var roomiest *Machine
	for _, m := range f.Machines() {
		if m.Kind == outcome.Kind && (roomiest == nil || m.room.cpu > roomiest.room.cpu) {
			roomiest = m
		}
	}
	return refusalOn(roomiest.Kind, roomiest.State, r, "no machine has room; on "+roomiest.Name)
}

func (f *Fleet) firstFit(machines []*Machine, shape *shape, r placement.Request) (*Outcome, error) {
	for _, m := range machines {
		if m.room.cpu < shape.cpu || m.room.memory < shape.memory || m.refused[shape] || !m.room.mayHold(f.needs(shape, m.Kind)) {
			continue
		}
		if outcome, err := f.offer(m, r); outcome != nil || err != nil {
			return outcome, err
		}
		if m.refused == nil {
			m.refused = make(shapeSet)
		}
		m.refused[shape] = true
	}
	return nil, nil
}

// grow puts the pod on a new machine of the first kind that takes it: a real one
// of a kind that is made as needed, or a spare one of any other.
func (f *Fleet) grow(shape *shape, r placement.Request, spare bool) (*Outcome, error) {
	for _, kind := range f.kinds {
		if (kind.Count != AsNeeded) != spare || !f.needs(shape, kind).fitsFresh {
			continue
		}
		m, err := f.add(kind, spare)
		if err != nil {
			return nil, err
		}
		return f.offer(m, r)
	}
	return nil, nil
}

// offer returns nil for a refusal, which leaves no trace: the pod is never sent there.
func (f *Fleet) offer(m *Machine, r placement.Request) (*Outcome, error) {
	change, err := m.Kind.Placer.Place(m.State, r)
	if decide.RefusalIn(err) != nil {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := replay.Start(m.State, m.Kind.Placer, change); err != nil {
		return nil, err
	}
	m.used, f.homes[r.UID] = true, m
	m.changed()
	f.count(&r, 1)
	return &Outcome{Decision: replay.Decision{Request: r, Grant: change.Grant}, Machine: m.Name, Kind: m.Kind}, nil
}

// refuseHopeless gives the refusal of the kind that lacks the fewest resources
// altogether, and of those the largest.
func (f *Fleet) refuseHopeless(r placement.Request) (*Outcome, error) {
	f.hopeless++
	lacks := func(kind *Kind) (count int) {
		for _, resource := range r.AppendResources(nil) {
			if kind.Fresh.Fit(&r, resource) != nil {
				count++
			}
		}
		return count
	}
	best := slices.MinFunc(f.kinds, func(a, b *Kind) int {
		return cmp.Or(cmp.Compare(lacks(a), lacks(b)), cmp.Compare(b.Idle.Allocatable(placement.CPU), a.Idle.Allocatable(placement.CPU)))
	})
	outcome, err := refusalOn(best, best.Fresh, r, "no kind of machine takes it; on a fresh "+best.Name)
	if err == nil {
		outcome.Hopeless = true
	}
	return outcome, err
}

func refusalOn(kind *Kind, s *placement.State, r placement.Request, where string) (*Outcome, error) {
	_, err := kind.Placer.Place(s, r)
	refusal := decide.RefusalIn(err)
	if refusal == nil {
		return nil, cmp.Or(err, fmt.Errorf("pod %q was passed over, but fits (%s)", r.String(), where))
	}
	return &Outcome{Decision: replay.Decision{Request: r, Refusal: refusal}, Kind: kind, Where: where}, nil
}

// Capacity adds up how many more copies of a pod fit on each machine. What runs
// out is taken from the machine that takes the most.
func (f *Fleet) Capacity(r placement.Request) (*explain.Capacity, error) {
	total, most := &explain.Capacity{Pod: r.String(), RunsOut: []placement.Resource{}}, -1
	for _, m := range f.Machines() {
		capacity, err := explain.CapacityFor(m.State, m.Kind.Placer, r)
		if err != nil {
			return nil, err
		}
		if total.Copies += capacity.Copies; capacity.Copies > most {
			most, total.RunsOut, total.Next = capacity.Copies, capacity.RunsOut, capacity.Next
		}
		if total.Copies >= 100*explain.MostCopies {
			total.RunsOut, total.Next = []placement.Resource{}, nil
			break
		}
	}
	return total, nil
}
