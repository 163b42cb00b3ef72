package allocate

import (
	"context"
	"errors"
	"slices"
	"strconv"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/k8s/dra"
)

// features has all that the allocator knows. An API server drops the fields of those that it has turned off.
var features = structured.Features{
	AdminAccess: true, CompatibilityGroups: true, ConsumableCapacity: true, DerivedAttributes: true, DeviceBindingAndStatus: true, DeviceTaints: true,
	FractionalCapacityRange: true, ListTypeAttributes: true, OptionalNodeOperations: true, PartitionableDevices: true, PrioritizedList: true,
}

// budget counts the steps that one pod has left on one machine. A step is one device that the allocator takes on trial.
type budget struct {
	steps int
	// cut is set once anything has been left untried.
	cut bool
}

const (
	searchSteps = 50_000
	// callSteps keeps one hard question to the allocator from using them all.
	callSteps = searchSteps / 10
	// placeSteps is what a trial placement costs.
	placeSteps = 20
)

var errSpent = errors.New("out of steps")

func (b *budget) spend(steps int) bool {
	b.steps -= steps
	b.cut = b.cut || b.steps < 0
	return b.steps >= 0
}

// metered bounds the allocator without a clock: at each step it asks whether its context has ended.
type metered struct {
	context.Context //nolint:containedctx // It is one.
	left            int
}

func (m *metered) Err() error {
	if m.left--; m.left < 0 {
		return errSpent
	}
	return nil
}

// take counts the devices of allocations as taken.
func (j *job) take(holdings map[Key]holding) {
	j.holders, j.traits = map[int]holding{}, map[trait]string{}
	j.taken = structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	for _, h := range holdings {
		for _, result := range h.Devices.Results {
			id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
			switch {
			case ptr.Deref(result.AdminAccess, false):
			// Copies of one machine have pools of the same names.
			case j.local[pool{result.Driver, result.Pool}] && h.elsewhere:
			case result.ShareID != nil:
				j.taken.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
				j.taken.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
			default:
				j.taken.AllocatedDevices.Insert(id)
				// Of two that have one device, the same is named every time.
				if d, here := j.positions[dra.RefOf(&result)]; here && h.holder.String() > j.holders[d].holder.String() {
					j.holders[d] = h
				}
			}
		}
	}
}

// ask returns nil if Kubernetes' allocator finds no devices for the pending claims, as specs has them.
func (j *job) ask(specs []resourceapi.ResourceClaimSpec, classes classLister, all []*resourceapi.ResourceSlice) ([]resourceapi.AllocationResult, error) {
	claims := make([]*resourceapi.ResourceClaim, len(specs))
	for i := range specs {
		claims[i] = &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: j.pending[i].Alias}, Spec: specs[i]}
	}
	allowed := min(callSteps, j.steps)
	ctx := &metered{context.Background(), allowed}
	allocator, err := structured.NewAllocator(ctx, features, j.taken, classes, all, expressions())
	if err != nil {
		return nil, err
	}
	results, err := allocator.Allocate(ctx, j.node, claims)
	if j.spend(allowed - max(ctx.left, 0)); ctx.left < 0 {
		return nil, errSpent
	}
	return results, err
}

// firstFit returns what kube-scheduler would allocate.
func (j *job) firstFit() ([]resourceapi.AllocationResult, error) {
	specs := make([]resourceapi.ResourceClaimSpec, len(j.pending))
	for i := range specs {
		specs[i] = *j.pending[i].spec
	}
	return j.ask(specs, classLister{classes: j.classes}, j.slices)
}

// mask has, for each slot, the devices that it may take.
type mask [][]int

// judge has the allocator find devices within a mask. It takes no list of devices, so each has a taint
// of its own, and a request tolerates those of its mask. The mask has done the work of the selectors and
// the real taints. Constraints, counters, capacity and configuration are the allocator's.
func (j *job) judge(slots []slot, m mask) ([]resourceapi.AllocationResult, error) {
	specs := make([]resourceapi.ResourceClaimSpec, len(j.pending))
	for i := range specs {
		specs[i] = *j.pending[i].spec
		specs[i].Devices.Requests = nil
	}
	m = j.thin(slots, m)
	for i := range slots {
		o := slots[i].option
		if o.Tolerations = nil; !o.all() {
			o.Selectors = nil
		}
		for _, d := range m[i] {
			o.Tolerations = append(o.Tolerations, resourceapi.DeviceToleration{Key: markKey, Operator: resourceapi.DeviceTolerationOpEqual, Value: strconv.Itoa(d)})
		}
		requests := &specs[slots[i].claim].Devices.Requests
		*requests = append(*requests, o.request())
	}
	allocations, err := j.ask(specs, classLister{j.classes, true}, j.marked(slots, m))
	for claim := range allocations {
		for i := range allocations[claim].Devices.Results {
			result := &allocations[claim].Devices.Results[i]
			result.Tolerations = slots[slices.IndexFunc(slots, func(s slot) bool { return s.claim == claim && s.name == result.Request })].Tolerations
		}
	}
	return allocations, err
}

const markKey = "berth"

// marked returns the slices with only the devices that bear on a mask, each with its own taint.
func (j *job) marked(slots []slot, m mask) (all []*resourceapi.ResourceSlice) {
	wanted := make([]bool, len(j.devices))
	for i := range slots {
		devices := m[i]
		if slots[i].all() {
			devices = slots[i].devices
		}
		for _, d := range devices {
			wanted[d] = true
		}
	}
	for _, slice := range j.slices {
		marked := *slice
		marked.Spec.Devices = nil
		for i := range slice.Spec.Devices {
			d := &slice.Spec.Devices[i]
			position, here := j.positions[dra.Entry{Slice: slice, Device: d}.Ref()]
			if here && wanted[position] || len(d.ConsumesCounters) > 0 {
				kept := *d
				kept.Taints = []resourceapi.DeviceTaint{{Key: markKey, Value: strconv.Itoa(position), Effect: resourceapi.DeviceTaintEffectNoSchedule}}
				marked.Spec.Devices = append(marked.Spec.Devices, kept)
			}
		}
		all = append(all, &marked)
	}
	return all
}

// maskOf returns the mask that has just the devices of some allocations.
func (j *job) maskOf(slots []slot, allocations []resourceapi.AllocationResult) mask {
	m := make(mask, len(slots))
	for i, s := range slots {
		for _, result := range allocations[s.claim].Devices.Results {
			if d, here := j.positions[dra.RefOf(&result)]; here && result.Request == s.name {
				m[i] = append(m[i], d)
			}
		}
	}
	return m
}
