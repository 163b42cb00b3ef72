package engine

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

// Config is what can change under running work. It is not stored: each process
// brings its own. A zero Policy is the default one.
type Config struct {
	Machine *topology.Machine
	Policy  placement.Policy
	Devices []placement.Device
}

// ConfigOf returns what a state was made from.
func ConfigOf(s *placement.State) Config { return Config{s.Machine(), *s.Policy(), s.AllDevices()} }

// Reconfigure lets edit replace any field of the config. If the new one is not
// valid, the old one stays in force. Grants stay as they are.
func (e *Engine) Reconfigure(ctx context.Context, edit func(*Config)) error {
	e.configuring.Lock()
	defer e.configuring.Unlock()
	next := e.config
	next.Devices = slices.Clone(next.Devices)
	edit(&next)
	empty, err := e.emptyState(next)
	if err != nil {
		return err
	}
	if err := e.ledger.Rebase(ctx, empty); err != nil {
		return err
	}
	e.setConfigLocked(next)
	return nil
}

func (e *Engine) setConfigLocked(config Config) {
	e.config = config
	e.config.Devices = slices.Clone(config.Devices)
	// The map is replaced, so that it can be read without the lock.
	everOn := map[int]idset.Set{}
	maps.Copy(everOn, e.everOn)
	for i := range config.Machine.Nodes {
		node := &config.Machine.Nodes[i]
		everOn[node.ID] = everOn[node.ID].Union(node.CPUs)
	}
	e.everOn = everOn
}

// emptyState checks a config, and returns its state with nothing held.
func (e *Engine) emptyState(config Config) (*placement.State, error) {
	if config.Machine == nil {
		return nil, errors.New("the configuration has no machine")
	}
	policy := config.Policy
	unset := reflect.ValueOf(policy).IsZero()
	if unset {
		policy = placement.DefaultPolicy()
	}
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	if e.Placement() == decide.Noop {
		return placement.NewState(config.Machine, placement.DefaultPolicy(), nil)
	}
	// The default reserves nothing, which a kubelet would refuse.
	if e.Placement() == decide.Kubelet && !unset {
		err := config.Machine.Validate()
		if err == nil {
			policy, err = kubelet.Resolve(config.Machine, policy)
		}
		if err != nil {
			return nil, err
		}
	}
	return placement.NewState(config.Machine, policy, e.sources.now().Devices(config.Machine, config.Devices))
}

// Idle returns the state with nothing held, which must not be changed. It waits for no lock.
func (e *Engine) Idle() *placement.State { return e.ledger.Empty() }

// TakeOver mends the accounts of memory if the other placement wrote the ledger.
func (e *Engine) TakeOver(ctx context.Context) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		return tx.Commit(ledger.Entry{Memory: e.decider.TakeOver(tx.State())})
	})
}

// ReplaceOffline gives pods other CPUs for those that have gone offline, where it
// can. Jobs are left to the commands that move their cgroups.
func (e *Engine) ReplaceOffline(ctx context.Context) error {
	e.configuring.Lock()
	everOn := e.everOn
	e.configuring.Unlock()
	formerNodes := func(cpus idset.Set) (nodes idset.Set) {
		for node, had := range everOn {
			if had.Overlaps(cpus) {
				nodes = nodes.Union(idset.Of(node))
			}
		}
		return nodes
	}
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		s := tx.State()
		if s.HeldCPUs().SubsetOf(s.Machine().CPUs) {
			return nil
		}
		for _, pod := range tx.Pods() {
			if pod.Job != nil {
				continue
			}
			if err := e.commit(tx, e.decider.ReplaceOffline(s, pod.Grant, formerNodes)); err != nil {
				return err
			}
		}
		return nil
	})
}
