package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

const (
	// devicesAnnotation is how a container asks berth to choose devices for it.
	devicesAnnotation = "berth/devices"
	// grantedAnnotation says which it got, for a berth that has lost its ledger.
	grantedAnnotation = "berth/granted-devices"
)

type deviceIDs = map[placement.Resource][]placement.DeviceID

// managesDevices reports whether berth was told to take devices from plugins or CDI specs.
func (k *keeper) managesDevices() bool { return !devices.Opener(k.DeviceSource).IsZero() }

// beforeRuntimeGivesUp leaves time to send an error. A runtime that gets no answer
// creates the container all the same, without its devices.
func beforeRuntimeGivesUp(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)*3/4)
	}
	return context.WithCancel(ctx)
}

// requestDevices returns the devices that a container asks for, once their
// plugins are there.
func (k *keeper) requestDevices(ctx context.Context, sandbox *nri.Pod, seen *nri.Container) (placement.Amounts, error) {
	text, asks := seen.Annotations[devicesAnnotation]
	_, podAsks := sandbox.Annotations[devicesAnnotation]
	switch {
	case k.Observe || !asks && !podAsks:
		return nil, nil
	case k.hasKubelet():
		return nil, fmt.Errorf("annotation %s: the kubelet owns this machine's devices, so ask for them in resources.limits", devicesAnnotation)
	case podAsks:
		return nil, fmt.Errorf("annotation %s belongs on each container that needs devices, and not on the pod", devicesAnnotation)
	}
	needs := placement.Amounts{}
	if err := deviceplugin.ParseAmounts(needs, strings.Split(text, ",")); err != nil {
		return nil, fmt.Errorf("annotation %s: %w", devicesAnnotation, err)
	}
	if err := k.manager.AwaitDevices(ctx, needs); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.deciding() {
		return nil, fmt.Errorf("no devices are granted while %s", k.rival)
	}
	s, err := k.manager.Snapshot(context.Background())
	if err != nil {
		return nil, err
	}
	for _, resource := range slices.Sorted(maps.Keys(needs)) {
		if err := devices.CheckKnown(resource, s.AllDevices()); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", devicesAnnotation, err)
		}
	}
	// A container that starts anew need not take back a device that has failed.
	if p := k.pods[sandbox.UID]; p != nil && p.running(seen.Name) == nil && hasFailedDevice(s, p.UID, seen.Name) {
		k.unbind(p, seen.Name)
	}
	return needs, nil
}

func hasFailedDevice(s *placement.State, uid placement.PodUID, container string) bool {
	g := s.Grant(uid)
	if g == nil || g.Index(container) < 0 {
		return false
	}
	for resource, ids := range g.Containers[g.Index(container)].Devices {
		for _, id := range ids {
			if stock, listed := s.Device(resource, id); !listed || stock.Unhealthy {
				return true
			}
		}
	}
	return false
}

// prepareDevices makes the plugins' calls for what a container was granted.
func (k *keeper) prepareDevices(ctx context.Context, uid placement.PodUID, container string) (deviceIDs, device.RunOptions, error) {
	a, err := k.manager.Prepare(ctx, uid, container)
	if err == nil {
		err = nri.CheckFiles(a.RunOptions.Files)
	}
	granted, _ := json.Marshal(a.Devices) // It holds only strings.
	options := device.RunOptions{Env: devices.Environment(a.Devices), Annotations: map[string]string{grantedAnnotation: string(granted)}}
	options.Merge(a.RunOptions)
	return a.Devices, options, err
}

// unbind takes a container that does not run out of its pod's grant.
func (k *keeper) unbind(p *pod, container string) {
	k.warn("cannot free what a container held", k.books.Update(context.Background(), func(tx *ledger.Tx) error {
		old := tx.State().Grant(p.UID)
		if old == nil || old.Index(container) < 0 {
			return nil
		}
		rest, i := *old, old.Index(container)
		rest.Containers = slices.Delete(slices.Clone(old.Containers), i, i+1)
		rest.Request.Containers = slices.Delete(slices.Clone(old.Request.Containers), i, i+1)
		if !slices.ContainsFunc(rest.Request.Containers, func(spec placement.Container) bool { return !isReservation(spec) }) {
			return tx.Commit(tx.Entry(k.placer.Release(tx.State(), p.UID)))
		}
		return tx.Commit(tx.Entry(placement.Change{Pod: p.UID, Grant: &rest}))
	}))
	p.unsettled = true
	k.refresh()
}

// recallDevices reads which devices an earlier connection gave a container.
func (k *keeper) recallDevices(c *container) {
	if _, asks := c.Annotations[devicesAnnotation]; !asks || k.Observe || k.hasKubelet() {
		return
	}
	if json.Unmarshal([]byte(c.Annotations[grantedAnnotation]), &c.devices) != nil {
		c.devices = nil
		k.Log.Warn("a container was created while berth was away, and lacks the devices that it asks for; create it anew",
			"pod", c.pod.String(), "container", c.Name)
	}
}

// deviceCounts returns how many devices berth has given the container.
func (c *container) deviceCounts() placement.Amounts {
	counts := placement.Amounts{}
	for resource, ids := range c.devices {
		counts[resource] = int64(len(ids))
	}
	return counts
}
