package daemon

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// kubelet is the one that owns the machine's devices. The zero value is none.
type kubelet struct {
	*podresources.Client
	socket string
}

func (k kubelet) present() bool {
	_, err := os.Stat(k.socket)
	return err == nil
}

// deviceList is what the kubelet has to give, and what the engine was told of that.
type deviceList struct{ offered, listed []placement.Device }

// deviceSurvey is what the kubelet said. A nil field is something that it did not.
type deviceSurvey struct {
	offered *[]placement.Device
	chosen  map[string]podresources.Chosen
}

// wantsDevices reports whether the kubelet is yet to be asked about some pod.
func (a *allocator) wantsDevices() (wanted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.roster.Pods {
		a.readManifestLocked(p)
		wanted = wanted || p.WantsDevices()
	}
	return wanted
}

// surveyDevices asks the kubelet what it has and, if wanted, who has it.
func (a *allocator) surveyDevices(ctx context.Context, timeout time.Duration, withPods bool) (survey deviceSurvey) {
	if !a.kubelet.present() {
		return survey
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	offered, err := a.kubelet.Devices(ctx)
	if err == nil {
		survey.offered = &offered
	}
	if err == nil && withPods {
		survey.chosen, err = a.kubelet.AllChosen(ctx)
	}
	a.warn("cannot learn of devices", err)
	return survey
}

// learnDevicesLocked leaves it to the next reconciliation to tell the engine.
func (a *allocator) learnDevicesLocked(survey deviceSurvey) {
	if survey.offered != nil {
		a.devices.offered = *survey.offered
	}
	for _, p := range a.roster.Pods {
		if chosen := survey.chosen[p.String()]; chosen != nil && p.Devices == nil {
			p.Devices = chosen
			p.Stale = true
		}
	}
}

// listDevicesLocked tells the engine of the kubelet's devices, if they have changed.
func (a *allocator) listDevicesLocked(ctx context.Context) {
	lists := [][]placement.Device{a.devices.offered}
	for _, p := range a.roster.Pods {
		lists = append(lists, p.AllDevices())
	}
	all := roster.MergeDevices(lists...)
	var nodes idset.Set
	for i := range a.machine.Nodes {
		nodes = nodes.Union(idset.Of(a.machine.Nodes[i].ID))
	}
	for i := range all {
		all[i].Nodes = all[i].Nodes.Intersect(nodes)
	}
	if devices.Equal(all, a.devices.listed) {
		return
	}
	err := a.engine.Reconfigure(ctx, func(c *engine.Config) {
		others := slices.DeleteFunc(c.Devices, func(d placement.Device) bool {
			_, ours := slices.BinarySearchFunc(a.devices.listed, d, podresources.CompareDevices)
			return ours
		})
		c.Devices = roster.MergeDevices(all, others)
	})
	if err != nil {
		a.retryLocked("cannot list the kubelet's devices", err)
		return
	}
	a.devices.listed = all
}

// freeFormerHoldersLocked frees the pods whose devices the kubelet has passed on to this
// one. Their containers have ended, though their sandboxes may not have.
func (a *allocator) freeFormerHoldersLocked(ctx context.Context, p *roster.Pod) {
	holders, err := engine.Read(ctx, a.engine, func(b *engine.Books) (holders []placement.PodUID, _ error) {
		for _, device := range p.AllDevices() {
			stock, _ := b.State().Device(device.Resource, device.ID)
			holders = append(holders, stock.Holder)
		}
		return holders, nil
	})
	a.warn("cannot read the ledger", err)
	for _, uid := range holders {
		if former := a.roster.Pods[uid]; former != nil && former != p && former.Grant != nil && len(former.Containers) == 0 {
			a.releaseLocked(ctx, former)
		}
	}
}
