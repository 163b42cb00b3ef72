package daemon

import (
	"sync"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

// keeper is the daemon's state. It is the runtime's nri.Handler.
type keeper struct {
	Options
	manager *engine.Engine
	books   *ledger.Ledger
	placer  *joint.Placer
	metrics *metrics.Metrics
	link    *nri.Link
	runtime *cri.Client
	// kubelet and manifests are nil where there is no kubelet or API server.
	kubelet   *podresources.Client
	manifests *apiserver.Pods
	// work wakes maintain, and news wakes report.
	work, news signal
	// watched belongs to maintain.
	watched watched

	// mu guards the rest. It is taken before the ledger's lock, and is never held
	// over a call to the runtime, the kubelet, a device plugin or the API server.
	mu sync.Mutex
	roster
	config *kube.Config
	// machine, pool and version are the books' at the last refresh.
	machine *topology.Machine
	pool    idset.Set
	version ledger.Version
	// unset is what a container has for which nothing is set.
	unset nri.Settings
	// offered is what the kubelet has to give, and listed what the Manager was told of its devices.
	offered, listed []placement.Device

	// ended has the containers whose end was told, while the runtime may still list
	// them. containerd tells first, and can take minutes over the rest.
	ended map[containermap.ID]time.Time

	connected bool
	// checkDue asks for a full check without waiting for the interval.
	checkDue bool
	// listFault is why the last listing over CRI failed.
	listFault error
	// rival says why the daemon stands by, if it does.
	rival string
	// repliedAt is when updates went out in a reply that the runtime may still be applying.
	repliedAt time.Time
}

func newKeeper(options Options) (*keeper, error) {
	k := &keeper{Options: options, placer: joint.New(), roster: newRoster(), ended: map[containermap.ID]time.Time{}, work: newSignal(), news: newSignal()}
	k.metrics, k.link = metrics.New(k.reading), nri.NewLink(options.NRISocket, k, options.Log)
	if options.API != nil {
		k.manifests = options.API.Pods(k.work.raise)
	}
	k.watched.stamps = k.stamp(true)
	machine, err := k.readMachine()
	if err != nil {
		return nil, err
	}
	if k.config, err = k.readConfig(); err != nil {
		return nil, err
	}
	policy, err := k.policyOf(k.config, machine)
	if err != nil {
		return nil, err
	}
	manager := engine.Options{Config: engine.Config{Machine: machine, Policy: policy, Devices: k.Devices}, MoveMemory: k.MoveMemory, Log: k.Log}
	if !k.Observe {
		manager.StateDir, manager.DeviceSource = k.StateDir, devices.Opener(k.DeviceSource)
	}
	if k.manager, err = engine.Open(manager); err != nil {
		return nil, err
	}
	k.books = k.manager.Ledger()
	// Each waking costs an idle daemon more than the look itself, and every glance looks.
	k.books.PollEvery(time.Hour)
	k.metrics.Registry.MustRegister(deviceMetrics{k.manager})
	k.refresh()
	k.compareKubelet()
	k.noticeRival()
	return k, nil
}

// deciding reports whether the daemon makes grants, if only to say what it would do.
func (k *keeper) deciding() bool { return k.rival == "" }

// enforcing reports whether it also changes containers.
func (k *keeper) enforcing() bool { return k.deciding() && !k.Observe }

func (k *keeper) standing() Standing {
	k.mu.Lock()
	defer k.mu.Unlock()
	return Standing{k.connected, k.enforcing()}
}

// warn logs an error, if there is one, that leaves the daemon able to go on.
func (k *keeper) warn(message string, err error) {
	if err != nil {
		k.Log.Warn(message, "error", err)
	}
}

// signal wakes one goroutine. Calls that pile up arrive as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
