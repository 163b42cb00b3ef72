package daemon

import (
	"context"
	"path/filepath"
	"reflect"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices/front"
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
		Group: o.API.Machines, Kind: machinestate.Kind, Resource: machinestate.Resource, Topic: "state",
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
	watch     *kubeletWatch
	// checkpoint is the kubelet's of devices, and "" where there is none.
	checkpoint string

	// last is the stance that was described, and stamp the checkpoint's then.
	last  stance
	stamp string
}

func newOwnState(l *loop) *ownState {
	s := &ownState{parts: l.parts, allocator: l.allocator, watch: newKubeletWatch(l.options, l.options.Host.Machine, l.manifests, l.kubelet)}
	if l.kubelet.Client != nil {
		s.checkpoint = s.watch.folders.Path(checkpoint.DeviceFile)
	}
	return s
}

// stance is what bears on the daemon's decisions beside its books.
type stance struct {
	mode   mode
	sees   bool
	limits decide.Limits
	// choosing is the resources whose devices berth chooses just now.
	choosing []placement.Resource
	// kubelet is nil unless its config can be read.
	kubelet *placement.Policy
}

func (a *allocator) stance() stance {
	choosing := a.chooser.fronts.standing()
	a.mu.Lock()
	defer a.mu.Unlock()
	// Under any other policy the kubelet picks their nodes before it asks.
	if a.kubeletPolicy != nil && a.kubeletPolicy.Topology != placement.TopologyNone {
		choosing = nil
	}
	return stance{a.mode, a.seesLocked(), a.limits, choosing, a.kubeletPolicy}
}

func (s *ownState) changed() bool {
	now := s.allocator.stance()
	if !reflect.DeepEqual(now, s.last) {
		return true
	}
	if now.mode == standingBy {
		return s.kubelet.Client != nil && s.watch.changed()
	}
	return s.checkpoint != "" && stampOf(s.checkpoint) != s.stamp
}

func (s *ownState) describe(ctx context.Context) (description, error) {
	if s.last = s.allocator.stance(); s.last.mode == standingBy {
		if s.kubelet.Client == nil {
			return description{verdict: keep.Withdrawn}, nil
		}
		return s.watch.describe(ctx)
	}
	s.watch.forget()
	given := s.readGiven(ctx)
	// Without the runtime the grants may be out of date.
	if !s.last.sees {
		return description{}, nil
	}
	state, err := s.engine.Snapshot(ctx)
	if err != nil {
		return description{}, err
	}
	rules := decide.Rules{Placement: decide.Joint, Limits: s.last.limits}
	if !s.allocator.kubeletless {
		rules.KubeletDevices = machinestate.KubeletDevices(state, s.last.choosing, s.last.kubelet)
	}
	return description{keep.Current, machinestate.SpecOf(state, rules), machinestate.StatusOf(state, s.manifests.Manifests(), given)}, nil
}

// readGiven returns the devices that the kubelet has given to each pod.
func (s *ownState) readGiven(ctx context.Context) map[placement.PodUID]decide.Devices {
	if s.checkpoint == "" {
		return nil
	}
	// It is also written when a plugin comes, of which only the next full check would tell.
	if stamp := stampOf(s.checkpoint); stamp != s.stamp {
		s.stamp = stamp
		s.allocator.refreshDevices(ctx)
	}
	pods, err := front.Kubelet{Dir: filepath.Dir(s.checkpoint)}.Given()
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
