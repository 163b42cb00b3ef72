package daemon

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth/berth"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// devicesUnknown is the reason for a pod that cannot be put beside its devices.
const devicesUnknown placement.Reason = "DevicesUnknown"

// fixDevices replaces a request's devices by those that the kubelet has chosen,
// and those that berth is asked to choose. It returns what it could not learn.
func (p *pod) fixDevices(s *placement.State, r *placement.Request, starting *container) (fault *placement.Refusal) {
	old := s.Grant(p.UID)
	isDevice := func(resource placement.Resource, _ int64) bool { return resource.IsDevice() }
	for i := range r.Containers {
		spec := &r.Containers[i]
		was := specOf(old, spec.Name)
		maps.DeleteFunc(spec.Requests, isDevice)
		asked := was.Requests
		if starting != nil && starting.Name == spec.Name {
			asked = starting.deviceRequests
		} else if c := p.running(spec.Name); c != nil && c.devices != nil {
			asked = c.deviceCounts()
		}
		for resource, count := range asked {
			if resource.IsDevice() {
				spec.Requests[resource] = count
			}
		}
		// A kubelet that has just restarted lists no devices for a while.
		if spec.FixedDevices = was.FixedDevices; len(spec.FixedDevices) > 0 {
			continue
		}
		spec.FixedDevices = nil
		for _, device := range p.devicesOf(spec.Name) {
			if stock, listed := s.Device(device.Resource, device.ID); !listed || stock.Holder != "" && stock.Holder != p.UID {
				fault = &placement.Refusal{Reason: devicesUnknown,
					Message: fmt.Sprintf("%s %s is still booked to another pod", device.Resource, device.ID)}
				continue
			}
			if spec.FixedDevices == nil {
				spec.FixedDevices = map[placement.Resource][]placement.DeviceID{}
			}
			spec.FixedDevices[device.Resource] = append(spec.FixedDevices[device.Resource], device.ID)
		}
	}
	if p.devices == nil && p.namesDevices() && (old == nil || len(old.Notes) > 0) {
		fault = &placement.Refusal{Reason: devicesUnknown, Message: "the kubelet's PodResources API did not say which devices the pod has"}
	}
	if !pinsAny(s.Policy(), r) {
		return nil
	}
	return fault
}

// devicesOf returns a container's devices, and for the reservation all the pod's.
func (p *pod) devicesOf(container string) []placement.Device {
	if container != berth.Reservation {
		return p.devices[container]
	}
	return mergeDevices(slices.Collect(maps.Values(p.devices))...)
}

func mergeDevices(lists ...[]placement.Device) []placement.Device {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, podresources.CompareDevices)
	return slices.CompactFunc(all, func(a, b placement.Device) bool { return podresources.CompareDevices(a, b) == 0 })
}

func (p *pod) namesDevices() bool {
	return p.manifest != nil && slices.ContainsFunc(p.manifest.AppendResources(nil), func(resource placement.Resource) bool {
		return resource.IsDevice() && p.manifest.Effective(resource) > 0
	})
}

// wantsDevices reports whether the kubelet is yet to be asked about the pod.
func (p *pod) wantsDevices() bool {
	return p.devices == nil && (p.namesDevices() || p.manifest == nil && p.mayBePinned())
}

func (k *keeper) hasKubelet() bool {
	// Where berth is the device manager, the socket is one that a kubelet has left.
	if k.kubelet == nil || k.managesDevices() {
		return false
	}
	_, err := os.Stat(filepath.Join(k.KubeletDir, podresources.KubeletSocket))
	return err == nil
}

// deviceSurvey is what the kubelet said. A nil field is something that it did not.
type deviceSurvey struct {
	offered *[]placement.Device
	chosen  map[string]podresources.Chosen
}

// surveyDevices asks the kubelet what it has and, if wanted, who has it.
func (k *keeper) surveyDevices(ctx context.Context, withPods bool) (survey deviceSurvey) {
	if !k.hasKubelet() {
		return survey
	}
	offered, err := k.kubelet.Devices(ctx)
	if err == nil {
		survey.offered = &offered
	}
	if err == nil && withPods {
		survey.chosen, err = k.kubelet.AllChosen(ctx)
	}
	k.warn("cannot learn of devices", err)
	return survey
}

func (k *keeper) learnDevices(survey deviceSurvey) {
	if survey.offered != nil {
		k.offered = *survey.offered
	}
	for _, p := range k.pods {
		if chosen := survey.chosen[p.String()]; chosen != nil && p.devices == nil {
			p.devices, p.unsettled = chosen, true
		}
	}
	k.listDevices()
}

// listDevices tells the Manager of the kubelet's devices, if they have changed.
func (k *keeper) listDevices() {
	lists := [][]placement.Device{k.offered}
	for _, p := range k.pods {
		lists = slices.AppendSeq(lists, maps.Values(p.devices))
	}
	devices := mergeDevices(lists...)
	var nodes idset.Set
	for i := range k.machine.Nodes {
		nodes = nodes.Union(idset.Of(k.machine.Nodes[i].ID))
	}
	for i := range devices {
		devices[i].Nodes = devices[i].Nodes.Intersect(nodes)
	}
	same := func(a, b placement.Device) bool {
		return podresources.CompareDevices(a, b) == 0 && a.Nodes.Equal(b.Nodes)
	}
	if slices.EqualFunc(devices, k.listed, same) {
		return
	}
	err := k.manager.Reconfigure(context.Background(), func(c *engine.Config) {
		others := slices.DeleteFunc(slices.Clone(c.Devices), func(d placement.Device) bool {
			_, ours := slices.BinarySearchFunc(k.listed, d, podresources.CompareDevices)
			return ours
		})
		c.Devices = mergeDevices(devices, others)
	})
	if k.warn("cannot list the kubelet's devices", err); err == nil {
		k.listed = devices
	}
}

// freeFormerHolders frees the pods whose devices the kubelet has passed on to this
// one. Their containers have ended, though their sandboxes may not have.
func (k *keeper) freeFormerHolders(p *pod) {
	var holders []placement.PodUID
	k.warn("cannot read the ledger", k.books.View(context.Background(), func(b *ledger.Books) error {
		for _, device := range p.devicesOf(berth.Reservation) {
			stock, _ := b.State().Device(device.Resource, device.ID)
			holders = append(holders, stock.Holder)
		}
		return nil
	}))
	for _, uid := range holders {
		if former := k.pods[uid]; former != nil && former != p && former.grant != nil && len(former.containers) == 0 {
			k.release(former)
			former.grant = nil
		}
	}
}
