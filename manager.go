package berth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Errors to test for with errors.Is. A pod that does not fit gets a
// *placement.Refusal instead.
var (
	// ErrNotAllocated means that the pod or container has no grant.
	ErrNotAllocated = errors.New("nothing is allocated")
	// ErrStopped is what every call returns after Stop.
	ErrStopped = ledger.ErrClosed
	// ErrReadOnly is what a call that could write returns under Options.ReadOnly.
	ErrReadOnly = ledger.ErrReadOnly
	// ErrNewerFormat means that a later berth wrote the state folder.
	ErrNewerFormat = ledger.ErrNewerFormat
)

// Options configures a Manager. The zero value manages this machine under the
// default policy, and keeps its state in memory.
type Options struct {
	// Machine is nil for this machine. On systems other than Linux such a Manager
	// admits every pod and pins nothing.
	Machine *topology.Machine
	// Policy is placement.DefaultPolicy when zero.
	Policy  placement.Policy
	Devices []placement.Device
	// Placement is Joint when empty.
	Placement Placement

	// StateDir is made if need be. Nobody else may own it or be able to write it.
	StateDir string
	// ReadOnly follows a state folder without writing or creating anything.
	ReadOnly bool

	// DeviceSource, from package device/host, adds the devices of plugins and CDI specs.
	DeviceSource DeviceSource
	// DeviceAllocator, if set, is asked for the run options of other granted devices.
	DeviceAllocator DeviceAllocator
	// MoveAdoptedMemory lets adoption change the memory nodes of a running
	// container whose CPUs it has to choose. The kernel then migrates its pages.
	MoveAdoptedMemory bool
	// Logger hears of damage and repairs. It is slog.Default when nil.
	Logger *slog.Logger
}

type (
	handle       = ledger.Handle
	deviceHandle = devices.Handle
)

// Manager decides, stores and reports grants. It is safe for concurrent use,
// and holds no lock on the state while it calls a Runtime or a DeviceAllocator.
type Manager struct {
	handle
	deviceHandle
	ledger            *ledger.Ledger
	placer            placement.Placer
	placement         Placement
	readOnly          bool
	allocator         DeviceAllocator
	moveAdoptedMemory bool
	log               *slog.Logger

	// configuring guards config, and is taken before the ledger's lock.
	configuring sync.Mutex
	config      Config
	turns       turns
	sources     sourcing
}

// Start returns a Manager that has loaded the stored state and squared it with
// what is running, as Reconcile does but without updating any container. The
// zero Inventory frees and adopts nothing, and a read-only Manager ignores it.
//
// Stored grants stay even if the policy or the machine has changed; see Conflicts.
func Start(options Options, running Inventory) (*Manager, error) {
	return start(options, running, runtime.GOOS, ledger.Options{})
}

func start(options Options, running Inventory, system string, storage ledger.Options) (*Manager, error) {
	m := &Manager{
		placement:         cmp.Or(options.Placement, Joint),
		readOnly:          options.ReadOnly,
		allocator:         options.DeviceAllocator,
		moveAdoptedMemory: options.MoveAdoptedMemory,
		log:               cmp.Or(options.Logger, slog.Default()),
		config:            Config{options.Machine, options.Policy, slices.Clone(options.Devices)},
	}
	if err := m.choosePlacer(); err != nil {
		return nil, err
	}
	if err := m.findMachine(system); err != nil {
		return nil, err
	}
	empty, err := m.emptyState(m.config)
	if err != nil {
		return nil, err
	}
	storage.Dir, storage.ReadOnly = options.StateDir, options.ReadOnly
	storage.Warn = func(message string) { m.log.Warn(message) }
	if m.ledger, err = ledger.Open(storage, empty); err != nil {
		return nil, err
	}
	m.handle, m.deviceHandle = m.ledger.Handle(), devices.NewHandle(m.awaitDevices)
	if err = m.startSources(options.DeviceSource, options.StateDir); err == nil {
		err = m.resume(running)
	}
	if err != nil {
		m.Stop()
		return nil, err
	}
	return m, nil
}

func (m *Manager) findMachine(system string) error {
	switch {
	case m.config.Machine != nil:
	case system != "linux":
		m.config.Machine, m.placer = plainMachine(), unpinned{}
	default:
		machine, warnings, err := topology.Local()
		if err != nil {
			return fmt.Errorf("read this machine: %w", err)
		}
		for _, warning := range warnings {
			m.log.Warn(warning)
		}
		m.config.Machine = machine
	}
	return nil
}

func (m *Manager) resume(running Inventory) error {
	if err := running.validate(); err != nil || m.readOnly {
		return err
	}
	if err := m.takeOverAccounts(); err != nil {
		return err
	}
	if _, err := m.square(running, nil); err != nil {
		return err
	}
	m.followMachine(nil)
	return nil
}

// Stop closes the state folder. Grants stay in it, and running work is left as
// it is. Calling Stop again does nothing.
func (m *Manager) Stop() {
	m.sources.stop()
	m.ledger.Close()
}

// Fresh reports whether the Manager started with no stored state. A caller that
// publishes device capacity should then zero it until the plugins are back.
func (m *Manager) Fresh() (bool, error) {
	return view(m, func(b *ledger.Books) (bool, error) { return b.Fresh(), nil })
}

// NeedsRebuild reports whether the stored state was damaged and has not yet been
// squared with a complete Inventory. Until it is, a new pod may be granted what a
// forgotten one is using, so Reconcile before admitting any.
func (m *Manager) NeedsRebuild() (bool, error) {
	return view(m, func(b *ledger.Books) (bool, error) { return b.Lost().Containers, nil })
}

// Watch returns a channel that receives soon after the state has changed: at
// once for this Manager's changes, within 200 ms for another process's. Changes
// that pile up arrive as one. The channel is closed when ctx ends or the
// Manager stops.
func (m *Manager) Watch(ctx context.Context) <-chan struct{} {
	changes := make(chan struct{}, 1)
	// If the books cannot be read now, the first version that can be is news.
	seen, _ := view(m, func(b *ledger.Books) (ledger.Version, error) { return b.Version(), nil })
	go func() {
		defer close(changes)
		for {
			version, err := m.ledger.Wait(ctx, seen)
			if err != nil {
				return
			}
			seen = version
			select {
			case changes <- struct{}{}:
			default:
			}
		}
	}()
	return changes
}

// view returns what read makes of the up-to-date books.
func view[T any](m *Manager, read func(*ledger.Books) (T, error)) (result T, err error) {
	err = m.ledger.View(func(b *ledger.Books) error {
		result, err = read(b)
		return err
	})
	return result, err
}
