package engine

import (
	"context"
	"encoding/json"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/host/memuse"
	"github.com/berth/berth/placement"
)

// This file tells decisions what memory is in use. The books never have that. It is read under
// their lock, as it depends on the grants, and the kernel's counters wait for no process.

// heedingUse asks a decision about a pod, and asks again with the use if that could change the
// answer. So most decisions read only each node's totals, and those that book no memory nothing.
func (e *Engine) heedingUse(b *Books, pod placement.PodUID, ask decision) (placement.Change, error) {
	s := b.State()
	change, err := ask(s)
	if e.meter == nil || s.Policy().IgnoreMemoryInUse || err != nil || change.Grant == nil || change.Grant == s.Grant(pod) || len(change.Grant.AppendMemory(nil)) == 0 {
		return change, err
	}
	if !s.WithUse(e.usable(e.meter.AtMost(s))).BooksInUse(change.Grant) {
		return change, nil
	}
	holders := e.holders(b, pod)
	if s = s.WithUse(e.usable(e.meter.UseFor(s, holders, change.Grant))); !s.BooksInUse(change.Grant) {
		return change, nil
	}
	next, err := ask(s)
	if decide.Satisfies(next, err) || change.Grant.Shortfall != nil || !s.HasHomes() {
		return next, err
	}
	if vacated := e.decider.Vacate(s, decide.Rehoming{Only: e.ownHomes(b)}, e.meter.Movable(s, holders), ask); !vacated.IsZero() {
		return vacated, nil
	}
	// Callers keep what the last call has found.
	return ask(s)
}

// withUse returns the state in which a pod is decided.
func (e *Engine) withUse(b *Books, pod placement.PodUID) *placement.State {
	if e.meter == nil {
		return b.State()
	}
	return b.State().WithUse(e.usable(e.meter.Use(b.State(), e.holders(b, pod))))
}

// usable says once why there is no reading.
func (e *Engine) usable(use []placement.Block, err error) []placement.Block {
	if failed := err != nil; e.meterFailed.Swap(failed) != failed && failed {
		e.warn(err.Error())
	}
	return use
}

// SetLeaving names the pods whose ordinary memory is as good as free: their room has been handed on,
// and they will end before another has filled it. Their hugepages would be missed at once.
func (e *Engine) SetLeaving(pods []placement.PodUID) { e.leaving.Store(&pods) }

// holders reads the one field of package job's records that the engine needs.
func (e *Engine) holders(b *Books, deciding ...placement.PodUID) memuse.Holders {
	h := memuse.Holders{Jobs: map[placement.PodUID]cgroup.Group{}, Exempt: deciding}
	if leaving := e.leaving.Load(); leaving != nil {
		h.Exempt = append(h.Exempt, *leaving...)
	}
	for uid, record := range b.Records() {
		var job struct {
			Cgroup cgroup.Group `json:"cgroup"`
		}
		if record.Job != nil && json.Unmarshal(record.Job, &job) == nil {
			h.Jobs[uid] = job.Cgroup
		}
	}
	return h
}

// Measure is Snapshot with the memory that is in use. It reads each holder's cgroup, without the lock.
func (e *Engine) Measure(ctx context.Context) (*placement.State, error) {
	var holders memuse.Holders
	s, err := Read(ctx, e, func(b *Books) (*placement.State, error) {
		holders = e.holders(b)
		return b.State().Clone(), nil
	})
	if err != nil || e.meter == nil {
		return s, err
	}
	return s.WithUse(e.usable(e.meter.Use(s, holders))), nil
}

// Steady measures for an object that must not be written at every small change. One goroutine uses it.
type Steady struct {
	engine *Engine
	every  time.Duration
	// totals are the nodes' at the time when use was measured.
	totals, use      []placement.Block
	measured, polled time.Time
}

// Steady returns one for an object that is written at most once in an interval.
func (e *Engine) Steady(interval time.Duration) *Steady {
	return &Steady{engine: e, every: 5 * interval}
}

// remeasure is how soon use is seen to pass between a holder and others while the totals stand still.
const remeasure = time.Minute

// Stale reports, cheaply, whether Snapshot may now have another use.
func (st *Steady) Stale() bool {
	if time.Since(st.polled) < st.every {
		return false
	}
	_, stale := st.poll()
	return stale
}

func (st *Steady) poll() (totals []placement.Block, stale bool) {
	e := st.engine
	if st.polled = time.Now(); e.meter == nil {
		return nil, false
	}
	totals = e.usable(e.meter.AtMost(e.Idle()))
	return totals, time.Since(st.measured) > remeasure || memuse.Moved(e.Idle(), st.totals, totals)
}

// Snapshot is Measure with the figures of memuse.Settle.
func (st *Steady) Snapshot(ctx context.Context) (*placement.State, error) {
	totals, stale := st.poll()
	read := st.engine.Snapshot
	if stale {
		read = st.engine.Measure
	}
	s, err := read(ctx)
	if err != nil {
		return nil, err
	}
	if stale {
		st.totals, st.use, st.measured = totals, memuse.Settle(s, st.use), time.Now()
	}
	return s.WithUse(st.use), nil
}
