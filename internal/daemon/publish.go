package daemon

import (
	"context"
	"path/filepath"
	"reflect"
	"time"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices/front"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/k8s/keep"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

// description is what the MachineState should say. Only a current one has content.
type description struct {
	verdict keep.Verdict
	spec    machinestate.Spec
	status  machinestate.Status
}

// describer is whatever decides on this machine.
type describer interface {
	// changed reports whether something that nobody announces may alter the last description.
	changed() bool
	describe(context.Context) (description, error)
}

// keepState keeps the MachineState until ctx ends. changes may be nil.
func keepState(ctx context.Context, o keep.Options, source describer, changes <-chan struct{}) {
	keep.Run(ctx, o, keep.Subject[*machinestate.MachineState]{
		Group: o.API.Machines, Kind: machinestate.Kind, Resource: machinestate.Resource, Flag: "--publish-state",
		WritesMetric: "berth_state_writes_total", FailuresMetric: "berth_state_failures_total", CurrentMetric: "berth_state_current",
		Changes: changes, Poll: source.changed, Same: machinestate.Same,
		Describe: func(ctx context.Context, next *machinestate.MachineState) (keep.Verdict, error) {
			next.Spec, next.Status = nil, nil
			if !o.Pods.Listed() {
				return keep.Unknown, nil
			}
			d, err := source.describe(ctx)
			if err != nil || d.verdict != keep.Current {
				return d.verdict, err
			}
			d.status.BootID = proc.Here().Boot
			content, err := machinestate.New(o.API.Node, d.spec, d.status)
			next.Spec, next.Status = content.Spec, content.Status
			return d.verdict, err
		},
	})
}

// ownState describes the daemon's grants, and the kubelet's while it stands by.
type ownState struct {
	*parts
	allocator *allocator
	// watch is nil where there is no kubelet.
	watch *kubeletWatch
	// last is the stance that was described.
	last   stance
	steady *engine.Steady
}

func newOwnState(l *loop) *ownState {
	s := &ownState{parts: l.parts, allocator: l.allocator, steady: l.engine.Steady(l.options.PublishInterval)}
	if l.kubelet.Client != nil {
		s.watch = newKubeletWatch(l.options, l.options.Host.Machine, l.manifests, l.kubelet)
	}
	return s
}

// stance is what bears on the daemon's decisions beside its books.
type stance struct {
	mode   mode
	sees   bool
	limits decide.Limits
	// asked is the resources about whose devices the kubelet asks berth just now.
	asked []placement.Resource
}

func (a *allocator) stance() stance {
	asked := a.chooser.fronts.standing()
	a.mu.Lock()
	defer a.mu.Unlock()
	return stance{a.mode, a.seesLocked(), a.limits, asked}
}

func (s *ownState) changed() bool {
	switch now := s.allocator.stance(); {
	case !reflect.DeepEqual(now, s.last), now.mode != standingBy && now.sees && s.steady.Stale():
		return true
	case s.watch == nil:
		return false
	case now.mode == standingBy:
		return s.watch.changed()
	}
	return s.watch.stamp() != s.watch.stamps
}

func (s *ownState) describe(ctx context.Context) (description, error) {
	was := s.last
	if s.last = s.allocator.stance(); s.last.mode != was.mode && s.watch != nil {
		s.watch.forget()
	}
	var given map[placement.PodUID]decide.Devices
	switch {
	case s.last.mode == standingBy && s.watch == nil:
		return description{verdict: keep.Withdrawn}, nil
	case s.last.mode == standingBy:
		return s.watch.describe(ctx)
	case s.watch != nil:
		given = s.readGiven(ctx)
	}
	// Without the runtime the grants may be out of date.
	if !s.last.sees {
		return description{}, nil
	}
	state, err := s.steady.Snapshot(ctx)
	if err != nil {
		return description{}, err
	}
	rules := decide.Rules{Placement: decide.Joint, Limits: s.last.limits, KubeletDevices: s.kubeletDevices(state)}
	return description{keep.Current, machinestate.SpecOf(state, rules), machinestate.StatusOf(state, s.manifests.Manifests(), given)}, nil
}

func (s *ownState) kubeletDevices(state *placement.State) decide.KubeletDevices {
	if s.allocator.kubeletless {
		return decide.KubeletDevices{}
	}
	guess := machinestate.KubeletDevices(state, s.last.asked, nil)
	if s.watch == nil {
		return guess
	}
	if err := s.watch.loadSetup(nil); err != nil {
		if len(guess.Resources) > 0 {
			s.log.Warn("cannot tell the kubelet's topology policy, so the scheduler is told that it picks devices on any node; "+
				"pods with devices may wait in vain, or be refused", "cause", err, "remedy", configRemedy)
		}
		return guess
	}
	kubelet, chosen := s.watch.setup.Policy(), s.last.asked
	// Under any other policy it picks their nodes before it asks.
	if kubelet.Topology != placement.TopologyNone {
		chosen = nil
	}
	return machinestate.KubeletDevices(state, chosen, kubelet)
}

// readGiven returns the devices that the kubelet has given to each pod.
func (s *ownState) readGiven(ctx context.Context) map[placement.PodUID]decide.Devices {
	was := s.watch.stamps
	// Its file is also written when a plugin comes, of which only the next full check would tell.
	if s.watch.takeStamps(time.Now()); s.watch.stamps.devices != was.devices {
		s.allocator.refreshDevices(ctx)
	}
	pods, err := front.Kubelet{Dir: filepath.Dir(s.watch.folders.Path(checkpoint.DeviceFile))}.Given()
	s.warn("cannot learn of devices", err)
	given := make(map[placement.PodUID]decide.Devices, len(pods))
	for uid, containers := range pods {
		given[uid] = decide.Devices{}
		for _, devices := range containers {
			for resource, ids := range devices {
				given[uid][resource] = append(given[uid][resource], ids...)
			}
		}
	}
	return given
}
