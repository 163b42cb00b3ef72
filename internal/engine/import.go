package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Import books grants that a kubelet has made, in place of any earlier ones for
// those pods or CPUs. It returns the state that results, and the other pods' grants
// that had to go. A read-only engine stores nothing.
func (e *Engine) Import(ctx context.Context, grants []*placement.Grant) (after *placement.State, dropped []*placement.Grant, err error) {
	var entries []ledger.Entry
	plan := func(b *Books) error {
		for _, held := range b.Pods() {
			request, cpus := &held.Grant.Request, held.Grant.CPUs()
			same := slices.ContainsFunc(grants, func(g *placement.Grant) bool { return g.Request.UID == request.UID })
			at := slices.IndexFunc(grants, func(g *placement.Grant) bool { return g.CPUs().Overlaps(cpus) })
			switch {
			case at >= 0 && held.Job != nil:
				return fmt.Errorf("the kubelet has given CPUs %s to pod %s, but job %s holds them; end the job, or `berth release` it",
					grants[at].CPUs().Intersect(cpus), grants[at].Request.UID, request)
			case at >= 0 && !same:
				dropped = append(dropped, held.Grant)
			case !same:
				continue
			}
			entries = append(entries, ledger.Entry{UID: request.UID})
		}
		for _, g := range grants {
			entries = append(entries, ledger.Entry{UID: g.Request.UID, Pod: &Record{Grant: g}})
		}
		after, err = b.After(entries)
		return err
	}
	if e.readOnly {
		err = e.View(ctx, plan)
		return after, dropped, err
	}
	err = e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if err := plan(tx.Books); err != nil {
			return err
		}
		return tx.Commit(entries...)
	})
	return after, dropped, err
}
