package daemon

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/kubeletdir"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// kubelet is the one that owns the machine's devices. The zero value is none.
type kubelet struct {
	*podresources.Client
	socket string
}

// dialKubelet takes its root folder, and connects when it is first used.
func dialKubelet(dir string) (k kubelet, err error) {
	k.socket = filepath.Join(dir, podresources.KubeletSocket)
	k.Client, err = podresources.NewClient(k.socket)
	return k, err
}

func (k kubelet) present() bool {
	_, err := os.Stat(k.socket)
	return err == nil
}

// deviceList is what the kubelet has to give, and what the engine was told of that.
type deviceList struct {
	offered, listed []placement.Device
	// choose is the config's chooseDevices, and notes is what --devices says of their places.
	choose map[placement.Resource]string
	notes  []placement.Device
	// allocated has the devices that have passed a front, until their pod is created.
	allocated map[deviceName]bool
}

type deviceName struct {
	resource placement.Resource
	id       placement.DeviceID
}

func (l *deviceList) offers(d placement.Device) bool {
	_, found := slices.BinarySearchFunc(l.offered, d, podresources.CompareDevices)
	return found
}

// locate gives a device that berth chooses its PCI address, which no kubelet knows.
func (l *deviceList) locate(machine *topology.Machine, d placement.Device) placement.Device {
	if _, chosen := l.choose[d.Resource]; !chosen {
		return d
	}
	var note placement.Device
	if at, found := slices.BinarySearchFunc(l.notes, d, podresources.CompareDevices); found {
		note = placement.Device{PCI: l.notes[at].PCI, Nodes: l.notes[at].Nodes}
	}
	return devices.Locate(machine, d, note)
}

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

// refreshDevices lists the kubelet's devices between two full checks.
func (a *allocator) refreshDevices(ctx context.Context) {
	survey := a.surveyDevices(ctx, kubeletTimeout, false)
	ctx, unlock := a.lock(ctx)
	defer unlock()
	if a.seesLocked() {
		a.learnDevicesLocked(survey)
		a.listDevicesLocked(ctx)
	}
}

// learnDevicesLocked leaves it to the next reconciliation to tell the engine.
func (a *allocator) learnDevicesLocked(survey deviceSurvey) {
	if survey.offered != nil {
		a.devices.offered = *survey.offered
	}
	if a.mode != standingBy {
		for _, cost := range kubeletdir.Unchosen(a.devices.offered, a.devices.choose) {
			a.log.Warn(cost, "remedy", kubeletdir.ChooseRemedy)
		}
	}
	for _, p := range a.roster.Pods {
		if chosen := survey.chosen[p.String()]; chosen != nil && p.Devices == nil && len(p.Containers) > 0 {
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
		all[i] = a.devices.locate(a.machine, all[i])
	}
	if devices.Equal(all, a.devices.listed) {
		return
	}
	err := a.engine.Reconfigure(ctx, func(c *engine.Config) {
		others := slices.DeleteFunc(c.Devices, func(d placement.Device) bool {
			_, ours := slices.BinarySearchFunc(a.devices.listed, d, podresources.CompareDevices)
			// Of a resource that the kubelet offers, a list only says where the devices are.
			return ours || slices.ContainsFunc(a.devices.offered, func(offered placement.Device) bool { return offered.Resource == d.Resource })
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

// takeDevicesLocked takes up what the kubelet says of a pod whose container is being created.
func (a *allocator) takeDevicesLocked(ctx context.Context, p *roster.Pod, chosen podresources.Chosen) {
	p.Devices = chosen
	if len(p.AllDevices()) == 0 {
		return
	}
	a.listDevicesLocked(ctx)
	a.freeFormerHoldersLocked(ctx, p)
	if p.HasOtherDevices() {
		a.releaseLocked(ctx, p)
	}
	if p.Grant == nil {
		a.countUnseenLocked(p)
	}
	for _, d := range p.AllDevices() {
		delete(a.devices.allocated, deviceName{d.Resource, d.ID})
	}
}

// noteAllocation records the devices that the kubelet has allocated through a front.
func (a *allocator) noteAllocation(resource placement.Resource, ids []placement.DeviceID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range ids {
		a.devices.allocated[deviceName{resource, id}] = true
	}
}

// countUnseenLocked counts the containers that got devices which berth is to choose without a call to a front.
func (a *allocator) countUnseenLocked(p *roster.Pod) {
	for _, devices := range p.Devices {
		for resource, ids := range roster.ByResource(devices) {
			if _, named := a.devices.choose[resource]; named && a.mode == enforcing && !a.devices.allocated[deviceName{resource, ids[0]}] {
				a.metrics.KubeletChoices.WithLabelValues(string(resource)).Inc()
				a.log.Warn("the kubelet has chosen a pod's devices without asking berth", "pod", p.String(), "resource", resource)
				a.chooser.fronts.passedBy(resource, p.Created)
			}
		}
	}
}

// chooseDevices takes up that field of the config.
func (a *allocator) chooseDevices(resources map[placement.Resource]string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.devices.choose = resources
	a.chooser.fronts.due.raise()
}
