package kubelet

import (
	"fmt"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// exclusiveCPUs returns how many CPUs of its own the kubelet gives a container.
func (a *admission) exclusiveCPUs(c *placement.Container) int64 {
	milli := c.Requests[placement.CPU]
	if a.policy.CPU != placement.CPUStatic || !a.guaranteed || milli%1000 != 0 {
		return 0
	}
	return milli / 1000
}

func (a *admission) usableCPUs() idset.Set { return a.freeCPUs.Union(a.reusableCPUs) }

func (a *admission) cpuOffer(count int64) *offer {
	l := a.picker.layout
	usable, all := l.countByNode(a.usableCPUs()), l.countByNode(a.machine.CPUs)
	o := &offer{
		needs:    []need{{placement.CPU, 1000 * count}},
		nodes:    l.nodesOf(a.machine.CPUs),
		tied:     l.nodesOf(a.reusableCPUs),
		fitsIdle: func(nodes mask) bool { return nodes.total(all) >= count },
	}
	o.fits = func(nodes mask) bool { return nodes.covers(o.tied) && nodes.total(usable) >= count }
	o.possible = o.fits(o.nodes)
	if a.policy.CPUOptions.AlignBySocket && len(l.nodes) >= len(l.sockets) {
		o.alsoPreferred = onFewestSockets(l)
	}
	return o
}

// onFewestSockets tests whether nodes touch just as many sockets as the idle
// width calls for.
func onFewestSockets(l *layout) func(nodes mask, idleWidth int) bool {
	sockets := make([]mask, len(l.sockets))
	for i, cpus := range l.sockets {
		sockets[i] = l.nodesOf(cpus)
	}
	return func(nodes mask, idleWidth int) bool {
		touched := 0
		for _, socket := range sockets {
			if socket&nodes != 0 {
				touched++
			}
		}
		return touched == ceilDiv(idleWidth, len(l.nodes)/len(l.sockets))
	}
}

// takeCPUs takes what the hinted nodes have, and the rest from anywhere.
func (a *admission) takeCPUs(index int, hint affinity) *placement.Refusal {
	c := &a.request.Containers[index]
	count := a.exclusiveCPUs(c)
	if count == 0 {
		return nil
	}
	if refusal := a.checkWholeCores(c, count); refusal != nil {
		return refusal
	}
	usable := a.usableCPUs()
	near := a.picker.cpusOn(hint.nodes)
	if a.policy.CPUOptions.AlignBySocket {
		near = widen(near, a.picker.sockets)
	}
	near = near.Intersect(usable)
	// The kubelet takes these before it counts the rest, so a defect here can make up for a shortage.
	cpus := a.picker.take(near, int(min(count, int64(near.Len()))))
	defer a.noteDefects()
	if int64(usable.Len()) < count {
		return a.tooFew(c, need{placement.CPU, 1000 * count})
	}
	cpus = cpus.Union(a.picker.take(usable.Minus(cpus), int(count)-cpus.Len()))

	a.grant.Containers[index].CPUs = cpus
	a.freeCPUs = a.freeCPUs.Minus(cpus)
	if c.Role == placement.Init {
		a.reusableCPUs = a.reusableCPUs.Union(cpus)
	} else {
		a.reusableCPUs = a.reusableCPUs.Minus(cpus)
	}
	return nil
}

func (a *admission) noteDefects() {
	if a.picker.garbledSplit {
		a.note("the kubelet may spread the CPUs over other nodes, because of a defect in distribute-cpus-across-numa")
	}
	if a.picker.mistakenUnit {
		a.note("the kubelet would also hand out CPUs that are not free, as it takes cores and sockets to be of equal size")
	}
}

// checkWholeCores is all that full-pcpus-only does: it counts, and leaves the
// choice of CPUs alone.
func (a *admission) checkWholeCores(c *placement.Container, count int64) *placement.Refusal {
	if !a.policy.CPUOptions.FullPCPUsOnly {
		return nil
	}
	wanted := need{placement.CPU, 1000 * count}
	if perCore := int64(a.picker.perCore); count%perCore != 0 {
		return a.refuse(placement.SMTAlignmentError, c, fmt.Sprintf(
			"needs %s, but full-pcpus-only allows only multiples of %d, the CPUs in a core", wanted, perCore))
	}
	countable := a.freeCPUs.Minus(widen(a.policy.ReservedCPUs, a.picker.cores)).Len()
	if count <= int64(countable) {
		return nil
	}
	short := a.shortfall(wanted)
	message := fmt.Sprintf("needs %s, but full-pcpus-only counts %d free outside the reserved cores (%s)", wanted, countable, a.describeRooms(short))
	if !a.reusableCPUs.IsZero() {
		message += fmt.Sprintf(", and does not count CPUs %s, which init containers left for reuse", a.reusableCPUs)
	}
	return a.refuse(placement.SMTAlignmentError, c, message, short)
}
