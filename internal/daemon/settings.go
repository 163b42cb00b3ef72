package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/k8s/nri"
)

// refresh brings each container's due into line with the books. It is cheap where
// nothing has changed, whoever may have changed it.
func (k *keeper) refresh() {
	var changed []*pod
	err := k.books.View(context.Background(), func(b *ledger.Books) error {
		s := b.State()
		newMachine := s.Machine() != k.machine
		if newMachine {
			k.machine = s.Machine()
			k.unset = nri.Settings{CPUs: k.machine.CPUs, MemoryNodes: decide.MemoryNodes(s.Machine()), QuotaMicros: nri.NoQuota}
		}
		for uid, p := range k.pods {
			g := s.Grant(uid)
			if g != p.grant || newMachine {
				p.grant, changed = g, append(changed, p)
			}
			// Any change may have made room.
			p.unsettled = p.unsettled || g != nil && b.Version() != k.version && decide.Owed(s.Policy(), g)
		}
		k.version = b.Version()
		k.pool = decide.Joint.SharedPool(s, nil)
		return nil
	})
	k.warn("cannot read the ledger", err)
	for _, p := range changed {
		for _, c := range p.containers {
			k.assign(c)
		}
		p.undoStale = true
		k.news.raise()
	}
}

// assign works out a container's due. Without a grant for its pod, it keeps what it has.
func (k *keeper) assign(c *container) {
	if c.pod.grant == nil {
		return
	}
	a, err := k.manager.Assignment(context.Background(), c.pod.UID, c.Name)
	if err != nil && !errors.Is(err, berth.ErrNotAllocated) {
		return
	}
	next := &due{exclusive: a.Exclusive, memoryNodes: a.MemoryNodes, shared: a.Exclusive.IsZero() || !a.CPUs.Equal(a.Exclusive)}
	switch {
	case c.due == nil:
		next.keepMemory = !k.MoveMemory && !next.memoryNodes.IsZero() && !next.memoryNodes.Equal(k.unset.With(c.sent).MemoryNodes)
	case c.due.keepMemory:
		next.keepMemory = true
	case next.memoryNodes.IsZero() && !c.due.memoryNodes.IsZero():
		// To the runtime, no nodes means no change.
		next.memoryNodes = k.unset.MemoryNodes
	}
	c.due = next
}

// target returns the settings that a container should have.
func (k *keeper) target(c *container) nri.Settings {
	if c.due == nil || c.foreign {
		return nri.Settings{}
	}
	t := nri.Settings{CPUs: c.due.exclusive, QuotaMicros: nri.NoQuota}
	if c.due.shared {
		t.CPUs = t.CPUs.Union(k.pool)
	}
	if c.due.exclusive.IsZero() {
		t.QuotaMicros = max(c.QuotaMicros, 0)
	}
	if !c.due.keepMemory {
		t.MemoryNodes = c.due.memoryNodes
	}
	return t
}

// pending returns what the runtime has yet to be told.
func (k *keeper) pending(c *container) nri.Settings {
	return k.target(c).Beyond(k.unset.With(c.sent))
}

// drift returns what is not as it should be, whatever the runtime was told.
func (k *keeper) drift(c *container) nri.Settings {
	return k.target(c).Beyond(k.unset.With(c.seen))
}

// send notes that the runtime is being told of a change.
func (c *container) send(change nri.Settings) {
	c.sent, c.seen, c.unverified = c.sent.With(change), c.seen.With(change), true
	c.changes++
}

// A container that needs this many repairs in this time has another manager.
const (
	maxRepairs   = 3
	repairWindow = 10 * time.Minute
)

func (c *container) contested() bool {
	return len(c.repairs) == maxRepairs && time.Since(c.repairs[0]) < repairWindow
}

func (c *container) repaired() {
	c.repairs = append(c.repairs[max(len(c.repairs)-maxRepairs+1, 0):], time.Now())
}
