package berth

import (
	"errors"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Config is the part of Options that can change under running work. It is not
// stored: each Manager on a state folder has its own.
type Config struct {
	Machine *topology.Machine
	Policy  placement.Policy
	Devices []placement.Device
}

// Reconfigure lets edit replace any field of the configuration, and returns the
// conflicts that there are under the new one. If that is not valid, the old one
// stays in force. edit may change the entries of Devices, but must not call the
// Manager, or change what another field points to.
//
// Grants stay as they are, with one exception: under Joint, a container whose
// CPUs have gone offline gets others on the same nodes if there are any, and is
// otherwise degraded. Mend resolves the other conflicts on request.
func (m *Manager) Reconfigure(edit func(*Config)) ([]placement.Conflict, error) {
	m.configuring.Lock()
	defer m.configuring.Unlock()
	previous, next := m.config, m.config
	next.Devices = slices.Clone(next.Devices)
	edit(&next)
	if next.Machine == nil {
		return nil, errors.New("the configuration has no machine")
	}
	empty, err := m.emptyState(next)
	if err != nil {
		return nil, err
	}
	if err := m.ledger.Rebase(empty); err != nil {
		return nil, err
	}
	next.Devices = slices.Clone(next.Devices)
	m.config = next
	m.followMachine(previous.Machine)
	return m.Conflicts()
}

// Conflicts lists what is held but would not be granted under the present
// machine, policy and devices.
func (m *Manager) Conflicts() ([]placement.Conflict, error) {
	return view(m, func(b *ledger.Books) ([]placement.Conflict, error) { return b.State().Conflicts(), nil })
}

// followMachine replaces offline CPUs where it can. previous, if not nil, knows
// which nodes they were on. Failing to store that leaves holders degraded, which
// is no reason to stop, and Reconcile tries again.
func (m *Manager) followMachine(previous *topology.Machine) {
	r, err := m.reviser()
	if err != nil || m.readOnly {
		return
	}
	err = m.ledger.Update(func(tx *ledger.Tx) error {
		s := tx.State()
		if s.HeldCPUs().SubsetOf(s.Machine().CPUs) {
			return nil
		}
		for _, pod := range tx.Pods() {
			// A job's cgroup is moved by the command that made it.
			if pod.Job != nil || pod.Grant.CPUs().SubsetOf(s.Machine().CPUs) {
				continue
			}
			change, err := r.Revise(s, pod.Grant.Request)
			if err != nil || change.Grant == nil || !staysPut(previous, s.Machine(), pod.Grant, change.Grant) {
				continue
			}
			if err := tx.Commit(tx.Entry(change)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		m.log.Warn("cannot replace offline CPUs", "error", err)
	}
}

// staysPut reports whether a revised grant differs only in CPUs, and has those
// on nodes where each container already was.
func staysPut(previous, machine *topology.Machine, old, revised *placement.Grant) bool {
	for i := range old.Containers {
		was, now := &old.Containers[i], &revised.Containers[i]
		var home idset.Set
		if previous != nil {
			home = previous.NodesOf(was.CPUs)
		}
		home = home.Union(machine.NodesOf(was.CPUs)).Union(was.MemoryNodes)
		if !home.IsZero() && !machine.NodesOf(now.CPUs).SubsetOf(home) ||
			!now.MemoryNodes.Equal(was.MemoryNodes) || !maps.EqualFunc(now.Devices, was.Devices, slices.Equal) {
			return false
		}
	}
	return true
}
