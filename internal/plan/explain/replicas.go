package explain

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// Replicas are all the pods of the refused one's template, itself included. An edit
// of the template changes them all, and a remedy must leave none of them without a place.
type Replicas struct {
	// Hosts are the machines that they may go to.
	Hosts []Host
	// Unbound counts those that may go to any.
	Unbound int
}

// Host is a machine for replicas. The one that has refused the pod is known by its State.
type Host struct {
	State  *placement.State
	Placer placement.Placer
	// Pods have come to the machine, in this order. Some may have been refused.
	Pods []placement.PodUID
	// Bound counts the replicas that can go nowhere else.
	Bound int
	// closed is set if it takes no others, as under a cordon.
	closed bool
}

func (all Replicas) count() int {
	count := all.Unbound
	for _, host := range all.Hosts {
		count += host.Bound
	}
	return count
}

// likeliest keeps the hosts that have replicas, and the roomiest of the others,
// so that a trial costs no more in a large fleet than in a small one.
func (all Replicas) likeliest(own *placement.State, r *placement.Request) Replicas {
	const spareHosts = 16
	type candidate struct {
		Host
		lacks int
		free  int64
	}
	kept, resources := Replicas{Unbound: all.Unbound}, r.AppendResources(nil)
	var others []candidate
	for _, host := range all.Hosts {
		if host.State == own || host.Bound+len(host.Pods) > 0 {
			kept.Hosts = append(kept.Hosts, host)
			continue
		}
		c := candidate{Host: host, free: unrequested(host.State, placement.CPU)}
		for _, resource := range resources {
			if unrequested(host.State, resource) < r.Effective(resource) {
				c.lacks++
			}
		}
		others = append(others, c)
	}
	slices.SortStableFunc(others, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.lacks, b.lacks), cmp.Compare(b.free, a.free)) })
	for _, c := range others[:min(len(others), all.Unbound+spareHosts)] {
		kept.Hosts = append(kept.Hosts, c.Host)
	}
	return kept
}

// split returns the replicas that have no place, and all of them on machines that those with one have left.
func (all Replicas) split() (waiting, anew Replicas) {
	waiting.Unbound, anew.Unbound = all.Unbound, all.Unbound
	for _, host := range all.Hosts {
		vacated, running := host, 0
		for _, uid := range slices.Backward(host.Pods) {
			if host.State.Grant(uid) == nil {
				continue
			}
			if running++; running == 1 {
				vacated.State = host.State.Clone()
			}
			_ = vacated.State.Apply(host.Placer.Release(vacated.State, uid)) // A pod that stayed would only make a trial fail.
		}
		waiting.Unbound -= max(running-host.Bound, 0)
		host.Bound = max(host.Bound-running, 0)
		waiting.Hosts, anew.Hosts = append(waiting.Hosts, host), append(anew.Hosts, vacated)
	}
	return waiting, anew
}

func unrequested(s *placement.State, resource placement.Resource) int64 {
	return max(s.Allocatable(resource)-s.Requested(resource), 0)
}

// copiesInTotals returns how many copies of a pod pass the general fit, whatever is pinned.
func copiesInTotals(s *placement.State, r *placement.Request) int {
	copies := int64(math.MaxInt32)
	for _, resource := range [...]placement.Resource{placement.CPU, placement.Memory} {
		if need := r.Effective(resource); need > 0 {
			copies = min(copies, unrequested(s, resource)/need)
		}
	}
	return int(copies)
}

// spread offers each host its own replicas and all that are left, and reports whether every one is taken.
func (all Replicas) spread(take func(host Host, offered int) int) bool {
	left := all.Unbound
	for _, host := range all.Hosts {
		offered := host.Bound
		if !host.closed {
			offered += left
		}
		taken := take(host, offered)
		if taken < host.Bound {
			return false
		}
		left -= taken - host.Bound
	}
	return left == 0
}

func (all Replicas) withinTotals(r *placement.Request) bool {
	return all.spread(func(host Host, offered int) int { return min(offered, copiesInTotals(host.State, r)) })
}

// admitsAll is one trial. Once the work is spent, every trial fails.
func (h *search) admitsAll(all Replicas, r placement.Request) bool {
	return !h.exhausted() && all.withinTotals(&r) && all.spread(func(host Host, offered int) int {
		return h.fill(host, r, min(offered, copiesInTotals(host.State, &r)))
	})
}

// fill returns how many copies of a pod a host admits, up to most.
func (h *search) fill(host Host, r placement.Request, most int) (copies int) {
	if most == 0 {
		return 0
	}
	s, uid := host.State, r.UID
	h.spendOnReplicas(copyCost(s))
	for ; copies < most && !h.exhausted(); copies++ {
		h.spendOnReplicas(searchCost(s, &r))
		change, err := host.Placer.Place(s, r)
		gaveUp := decide.Reason(decide.RefusalIn(err)) == placement.SearchLimit || err == nil && change.Grant.Unproven
		if gaveUp || h.Timeout > 0 && time.Since(h.began) > h.Timeout {
			h.spend(workPerKind)
		}
		if err != nil {
			break
		} else if copies+1 == most {
			return most
		}
		if copies == 0 {
			s = s.Clone()
		}
		if replay.Start(s, host.Placer, change) != nil {
			break
		}
		r.UID = uid + placement.PodUID("\x00"+strconv.Itoa(copies))
	}
	return copies
}

// spendOnReplicas counts a trial of many as one of a few, or a large controller would get no remedy.
func (h *search) spendOnReplicas(work int) {
	const few = 8
	share := (h.replicas + few - 1) / few
	h.owed += work
	units := h.owed / share
	h.owed %= share
	h.spend(units)
	// A whole plan's budget has only a bounded discount, or its time would not be.
	h.Work += units * (share - 1) / few
}

// recreation is for replicas that lie badly, and would all fit if they came together.
func (h *search) recreation() *Remedy {
	return &Remedy{Kind: Recreate, Message: "delete the " + strconv.Itoa(h.replicas) + " replicas at once, so that they are placed anew"}
}

// scalingDown keeps the replicas that have a place, and as many of the others as find one.
func (h *search) scalingDown() *Remedy {
	switch {
	case h.KeepsCount:
		return nil
	case h.Audience == Jobs:
		return h.fewerRanks()
	case h.replicas == 1:
		return nil
	}
	fewer := h.waiting.count()
	h.waiting.spread(func(host Host, offered int) int {
		taken := h.fill(host, h.request, min(offered, copiesInTotals(host.State, &h.request)))
		fewer -= taken
		return max(taken, host.Bound)
	})
	if fewer == 0 || fewer == h.replicas {
		return nil
	}
	// A controller may have pods that are not seen here, or count them in groups.
	message := "scale down by " + phrase.Count(fewer, "pod")
	if h.Declared == h.replicas {
		message = "run " + phrase.Count(h.replicas-fewer, "replica") + " instead of " + strconv.Itoa(h.replicas)
	}
	return &Remedy{Kind: RunFewer, Message: message, Fewer: fewer}
}

// fewerRanks is scalingDown for a job, whose ranks are its containers. Its few trials need no bound.
func (h *search) fewerRanks() *Remedy {
	ranks := len(h.request.Containers)
	most := sort.Search(ranks-1, func(below int) bool {
		fewer := h.request
		fewer.Containers = fewer.Containers[:below+1]
		_, err := h.Placer.Place(h.state, fewer)
		return err != nil
	})
	if most == 0 {
		return nil
	}
	return &Remedy{Kind: RunFewer, Message: "run " + phrase.Count(most, "rank") + " instead of " + strconv.Itoa(ranks)}
}

// forAll ends the message of a remedy that edits the template.
func (h *search) forAll() string {
	switch h.replicas {
	case 1:
		return ""
	case 2:
		return " (for both replicas)"
	}
	return " (for all " + strconv.Itoa(h.replicas) + " replicas)"
}
