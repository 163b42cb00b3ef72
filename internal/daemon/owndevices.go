package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

const (
	// devicesAnnotation is how a container asks berth to choose devices for it.
	devicesAnnotation = "berth/devices"
	// grantedAnnotation says which it got, for a berth that has lost its ledger.
	grantedAnnotation = "berth/granted-devices"
)

// requestDevices reads which devices a container asks for, and waits for their plugins.
func (a *allocator) requestDevices(ctx context.Context, c *creation) error {
	text, asks := c.seen.Annotations[devicesAnnotation]
	_, podAsks := c.sandbox.Annotations[devicesAnnotation]
	switch {
	case !asks && !podAsks || a.currentMode() == observing:
		return nil
	case a.kubelet.present():
		return fmt.Errorf("annotation %s: the kubelet owns this machine's devices, so ask for them in resources.limits", devicesAnnotation)
	case podAsks:
		return fmt.Errorf("annotation %s belongs on each container that needs devices, and not on the pod", devicesAnnotation)
	}
	c.deviceRequests = placement.Amounts{}
	if err := deviceplugin.ParseAmounts(c.deviceRequests, strings.Split(text, ",")); err != nil {
		return fmt.Errorf("annotation %s: %w", devicesAnnotation, err)
	}
	if err := a.engine.AwaitDevices(ctx, c.deviceRequests); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mode == standingBy {
		return errors.New("no devices are granted while the kubelet has a static policy")
	}
	s, err := a.engine.Snapshot(ctx)
	if err != nil {
		return err
	}
	for _, resource := range slices.Sorted(maps.Keys(c.deviceRequests)) {
		if err := devices.CheckKnown(resource, s.AllDevices(), s.Policy().Counts); err != nil {
			return fmt.Errorf("annotation %s: %w", devicesAnnotation, err)
		}
	}
	// A container that starts anew need not take back a device that has failed.
	p, name := a.roster.Pods[c.sandbox.UID], c.seen.Name
	if p != nil && p.Running(name) == nil && slices.ContainsFunc(s.Conflicts(), func(c placement.Conflict) bool {
		return c.Pod == p.UID && c.Container == name && (c.Kind == placement.MissingDevice || c.Kind == placement.UnhealthyDevice)
	}) {
		a.unbindLocked(ctx, p, name)
	}
	return nil
}

// prepareDevices makes the plugins' calls for what a container was granted.
func (a *allocator) prepareDevices(ctx context.Context, c *creation) (engine.Assignment, error) {
	prepared, err := a.engine.Prepare(ctx, c.sandbox.UID, c.seen.Name)
	if err != nil {
		return prepared, err
	}
	granted, _ := json.Marshal(prepared.Devices) // It holds only strings.
	options := device.RunOptions{
		Env: devices.Environment(prepared.Devices), Annotations: map[string]string{grantedAnnotation: string(granted)},
	}
	options.Merge(prepared.RunOptions)
	prepared.RunOptions = options
	if err := a.runtime.Identity().CheckCDI(); err != nil && len(options.CDINames) > 0 {
		return prepared, fmt.Errorf("the container would start without %s: %w", strings.Join(options.CDINames, ", "), err)
	}
	return prepared, nri.CheckFiles(options.Files)
}

// unbindLocked takes a container that does not run out of its pod's grant.
func (a *allocator) unbindLocked(ctx context.Context, p *roster.Pod, container string) {
	a.warn("cannot free what a container held", a.engine.Drop(ctx, p.UID, container))
	p.Grant = nil
	p.Stale = true
	a.desireLocked(ctx)
}

// recallDevicesLocked reads which devices an earlier connection gave a container.
func (a *allocator) recallDevicesLocked(c *roster.Container) {
	if _, asks := c.Annotations[devicesAnnotation]; !asks || a.mode == observing || a.kubelet.present() {
		return
	}
	if json.Unmarshal([]byte(c.Annotations[grantedAnnotation]), &c.Devices) != nil {
		c.Devices = nil
		a.log.Warn("a container was created while berth was away, and lacks the devices that it asks for; create it anew",
			"pod", c.Pod.String(), "container", c.Name)
	}
}
