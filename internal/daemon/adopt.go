package daemon

import (
	"cmp"
	"context"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/placement"
)

// recoverBooks books again what the ledger has lost, or `berth release` has taken
// out of it, before anything is decided.
func (k *keeper) recoverBooks(ctx context.Context) {
	lost := false
	k.warn("cannot read the ledger", k.books.View(context.Background(), func(b *ledger.Books) error {
		lost = b.Lost() != ledger.Loss{}
		for uid, p := range k.pods {
			lost = lost || p.grant != nil && b.State().Grant(uid) == nil
		}
		return nil
	}))
	if lost {
		k.square(ctx)
	}
}

// square frees the pods that are not in the roster, and adopts those that run
// without a grant.
func (k *keeper) square(ctx context.Context) {
	if !k.deciding() {
		return
	}
	k.warn("cannot check on the jobs of berth run", k.reclaimJobs())
	var inventory decide.Inventory
	err := k.books.View(context.Background(), func(b *ledger.Books) error {
		inventory = k.inventory(b)
		return nil
	})
	if err == nil {
		var report engine.Reconciled
		report, err = k.manager.Reconcile(ctx, inventory, nil)
		k.warn("cannot replace offline CPUs", k.manager.ReplaceOffline(ctx))
		for _, uid := range report.Adopted {
			k.pods[uid].unsettled = true
			k.metrics.Adoptions.Inc()
			k.Log.Info(k.would("adopt"), "pod", k.pods[uid].String())
		}
	}
	k.warn("cannot square the ledger with what runs", err)
	k.refresh()
}

func (k *keeper) inventory(b *ledger.Books) decide.Inventory {
	s, inventory := b.State(), decide.Inventory{Complete: true}
	for uid, p := range k.pods {
		// Only what has no place in the books is adopted. The rest is for settle.
		g := s.Grant(uid)
		unbooked := slices.ContainsFunc(p.containers, func(c *container) bool { return specOf(g, c.Name).Name == "" })
		var r placement.Request
		if unbooked || b.Lost().Containers {
			r = k.order(s, p, nil).Request
		}
		if len(r.Containers) == 0 && g != nil {
			r = g.Request
		}
		if len(r.Containers) > 0 {
			inventory.Pods = append(inventory.Pods, r)
		}
		for _, c := range p.containers {
			inventory.Containers = append(inventory.Containers, k.describe(c))
		}
	}
	// Equal machines adopt in the same way.
	slices.SortFunc(inventory.Pods, func(a, b placement.Request) int { return cmp.Compare(a.UID, b.UID) })
	return inventory
}

func (k *keeper) describe(c *container) decide.Container {
	described := decide.Container{ID: c.ID, Pod: c.pod.UID, Name: c.Name, Running: true, CPUs: c.sent.CPUs, MemoryNodes: c.sent.MemoryNodes, Devices: c.devices}
	if c.pod.wishes == nil || c.pod.wishes.pinningOf(c.Name) != placement.PinMixed {
		return described
	}
	// A mixed container's own CPUs are those that nobody else has.
	for _, other := range k.containers {
		if other != c {
			described.CPUs = described.CPUs.Minus(other.sent.CPUs)
		}
	}
	return described
}

// reclaimJobs frees the jobs that have ended, and finds those that the ledger has lost.
func (k *keeper) reclaimJobs() error {
	var empty *placement.State
	err := k.books.View(context.Background(), func(b *ledger.Books) (err error) {
		s := b.State()
		if b.Lost().Jobs || slices.ContainsFunc(b.Pods(), func(p *ledger.Pod) bool { return p.Job != nil }) {
			empty, err = placement.NewState(s.Machine(), *s.Policy(), s.AllDevices())
		}
		return err
	})
	if empty == nil {
		return err
	}
	jobs, err := job.Open(job.Options{
		Dir: k.StateDir, Load: func() (*placement.State, error) { return empty, nil },
		Inform: func(message string) { k.Log.Info(message) }, Warn: func(message string) { k.Log.Warn(message) },
	})
	if err != nil {
		return err
	}
	defer jobs.Close()
	_, err = jobs.Look()
	return err
}
