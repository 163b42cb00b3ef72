package explain

import (
	"fmt"
	"strconv"

	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
)

// MostCopies is where counting stops. It does so sooner for a pod with claims, as each copy takes a look at all before it.
const MostCopies, mostClaimingCopies = 10_000, 500

// Capacity is how many more copies of a pod fit.
type Capacity struct {
	// Pod is "namespace/name".
	Pod    string `json:"pod"`
	Copies int    `json:"copies"`
	// RunsOut names the resources that the next copy lacks.
	RunsOut []placement.Resource `json:"runsOut"`
	// Next is that copy's refusal, and nil if counting stopped before one.
	Next *placement.Refusal `json:"next,omitempty"`
}

// CapacityFor admits copies of a pod, one after another, until one is refused.
func CapacityFor(s *placement.State, placer placement.Placer, r placement.Request) (*Capacity, error) {
	s = s.Clone()
	capacity := &Capacity{Pod: r.String(), RunsOut: []placement.Resource{}}
	most := MostCopies
	if r.Claims != nil {
		most = mostClaimingCopies
	}
	for ; capacity.Copies < most; capacity.Copies++ {
		next, suffix := r, "+"+strconv.Itoa(capacity.Copies+1)
		next.UID, next.Name = r.UID+placement.PodUID("\x00"+suffix), r.Name+suffix
		decision, err := replay.Admit(s, placer, next)
		if err != nil {
			return nil, err
		}
		if capacity.Next = decision.Refusal; capacity.Next != nil {
			capacity.blame()
			break
		}
	}
	return capacity, nil
}

func (c *Capacity) blame() {
	for i := range c.Next.Short {
		short := &c.Next.Short[i]
		c.RunsOut = append(c.RunsOut, short.Resource)
		// The copies' UIDs mean nothing to anyone.
		for j := range short.Nodes {
			short.Nodes[j].Holders = nil
		}
	}
}

// Summary is one sentence, without the refusal.
func (c *Capacity) Summary() string {
	count := fmt.Sprintf("%d more copies of %s fit", c.Copies, c.Pod)
	switch c.Copies {
	case 0:
		count = "no further copy of " + c.Pod + " fits"
	case 1:
		count = "1 more copy of " + c.Pod + " fits"
	}
	if c.Next == nil || c.Next.Reason == placement.SearchLimit {
		return "at least " + count
	}
	if len(c.RunsOut) == 0 {
		return count
	}
	return count + "; first to run out: " + listed(c.RunsOut)
}
