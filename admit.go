package berth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Admit grants a pod all that its containers need, or returns a
// *placement.Refusal and leaves no trace. A pod that has a grant keeps it,
// whatever the request now says; see Resize. The grant must not be changed.
//
// ctx bounds the wait for device plugins, and the calls to them and to the
// DeviceAllocator.
func (m *Manager) Admit(ctx context.Context, request placement.Request) (*placement.Grant, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	if m.sources.feed != nil && !m.holds(request.UID) {
		if err := m.awaitSources(ctx, request.UID, request.Containers...); err != nil {
			return nil, err
		}
	}
	return m.grant(ctx, request.UID, func(s *placement.State) (placement.Change, error) {
		if s.Grant(request.UID) != nil {
			return placement.Change{}, nil
		}
		return m.placer.Place(s, cloneRequest(request))
	})
}

func (m *Manager) holds(pod placement.PodUID) bool {
	held, _ := view(m, func(b *ledger.Books) (bool, error) { return b.Pod(pod) != nil, nil }) // The caller's update meets the same error.
	return held
}

// Allocate returns what one container is to be created with, and first admits
// the whole pod if that has not been done. Calling it again changes nothing.
func (m *Manager) Allocate(ctx context.Context, request placement.Request, container string) (Assignment, error) {
	if indexOf(request.Containers, container) < 0 {
		return Assignment{}, fmt.Errorf("pod %q has no container %q", request.String(), container)
	}
	if _, err := m.Admit(ctx, request); err != nil {
		return Assignment{}, err
	}
	return m.assignmentToCreate(ctx, request.UID, container)
}

// Finish says that an init container has completed, and gives back what the
// pod's other containers do not need. AddContainer and Reconcile do the same
// when they see a later container start. For any other container, or a pod
// without a grant, it does nothing.
func (m *Manager) Finish(pod placement.PodUID, container string) error {
	return m.ledger.Update(func(tx *ledger.Tx) error {
		return tx.Commit(tx.Entry(m.placer.Finish(tx.State(), pod, container)))
	})
}

// Release gives back all that a pod holds, and forgets its containers' IDs.
// Calling it again changes nothing.
func (m *Manager) Release(pod placement.PodUID) error {
	return m.ledger.Update(func(tx *ledger.Tx) error { return m.release(tx, pod) })
}

func (m *Manager) release(tx *ledger.Tx, pod placement.PodUID) error {
	return tx.Commit(tx.Entry(m.placer.Release(tx.State(), pod)))
}

// decision returns the change that gives a pod its grant, or the zero Change to
// keep the one that it has.
type decision func(*placement.State) (placement.Change, error)

// grant commits a decision, and then has the devices allocated that need it.
func (m *Manager) grant(ctx context.Context, uid placement.PodUID, decide decision) (*placement.Grant, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if m.allocator != nil {
		// Or one call's failure could undo the grant that another has returned.
		done, err := m.turns.take(ctx, uid)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	var before, after *ledger.Pod
	err := m.ledger.Update(func(tx *ledger.Tx) error {
		before = tx.Pod(uid)
		change, err := decide(tx.State())
		// Even a refusal can come with a change: it shifts the kubelet's accounts.
		if before == nil || !sameStored(change.Grant, before.Grant) {
			err = cmp.Or(tx.Commit(tx.Entry(change)), err)
		}
		after = tx.Pod(uid)
		return err
	})
	if err == nil {
		after, err = m.prepareDevices(ctx, before, after)
	}
	if err != nil {
		return nil, err
	}
	return after.Grant, nil
}

// cloneRequest leaves the caller free to reuse its maps and slices.
func cloneRequest(r placement.Request) placement.Request {
	r.Overhead, r.PodLevel = maps.Clone(r.Overhead), maps.Clone(r.PodLevel)
	r.Containers = slices.Clone(r.Containers)
	for i := range r.Containers {
		c := &r.Containers[i]
		c.Requests, c.FixedDevices = maps.Clone(c.Requests), cloneDevices(c.FixedDevices)
	}
	return r
}

func cloneDevices(devices map[placement.Resource][]placement.DeviceID) map[placement.Resource][]placement.DeviceID {
	clone := maps.Clone(devices)
	for resource, ids := range clone {
		clone[resource] = slices.Clone(ids)
	}
	return clone
}

func indexOf(containers []placement.Container, name string) int {
	return slices.IndexFunc(containers, func(c placement.Container) bool { return c.Name == name })
}

// sameStored compares values as they are stored, where an empty map and none are one.
func sameStored[T placement.Grant | ledger.Pod](a, b *T) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	first, err := json.Marshal(a)
	second, otherErr := json.Marshal(b)
	return err == nil && otherErr == nil && bytes.Equal(first, second)
}
