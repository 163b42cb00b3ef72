package decide

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// PromiseKey is the annotation in which a promise travels with its pod. It lies outside
// "berth/", where a key that a daemon does not know is an error.
const PromiseKey = "scheduler.berth/grant"

// Promise is what the scheduler has booked for each container of a pod. Containers are
// created in any order, so only by keeping to it does a machine leave room for the other
// pods that are on their way. Users can write one too, so it is only ever a preference.
type Promise []placement.ContainerGrant

// ParsePromise reads the annotation's value. "" is no promise.
func ParsePromise(text string) (p Promise, err error) {
	if text == "" {
		return nil, nil
	}
	if err := json.Unmarshal([]byte(text), &p); err != nil {
		return nil, fmt.Errorf("annotation %s: %w", PromiseKey, err)
	}
	return p, nil
}

// String returns the annotation's value.
func (p Promise) String() string {
	text, _ := json.Marshal([]placement.ContainerGrant(p)) // Nothing in it can fail.
	return string(text)
}

// keep places a pod that has no grant in the room that it was promised, or returns nil.
// The search runs as if all other room were held, so the policy judges the result.
func (p Promise) keep(placer placement.Placer, s *placement.State, r placement.Request) *placement.Grant {
	if len(p) != len(r.Containers) {
		return nil
	}
	promised := &placement.Grant{Request: r, Containers: p}
	if s.BooksInUse(promised) {
		return nil
	}
	rest := placement.ContainerGrant{
		CPUs: s.FreeCPUs().Minus(promised.CPUs()), Memory: otherMemory(s, promised), Devices: otherDevices(s, promised),
	}
	confined := r
	// The search would not empty the shared pool, so that keeps a CPU, out of the pod's reach.
	if pool := Joint.SharedPool(s, nil).Minus(promised.CPUs()); !pool.IsZero() && pool.SubsetOf(rest.CPUs) {
		spare := idset.Of(pool.Min())
		rest.CPUs = rest.CPUs.Minus(spare)
		confined.Intent.AllowedCPUs = orElse(r.Intent.AllowedCPUs, s.Machine().CPUs).Minus(spare)
	}
	// The promised memory is there, and all other is held.
	trial := s.WithUse(nil)
	if hold(trial, "berth/unpromised", rest) != nil {
		return nil
	}
	change, err := placer.Place(trial, confined)
	if err != nil {
		return nil
	}
	change.Grant.Request = r
	return change.Grant
}

// awaitsLeavers reports whether a new pod's promise can be kept only once some pods have left. The
// scheduler counts those as gone, so the room that is free now may be promised to another.
func (d *Decider) awaitsLeavers(s *placement.State, order *Order, leaving []placement.PodUID) bool {
	if order.Promise == nil || len(leaving) == 0 || s.Grant(order.Request.UID) != nil {
		return false
	}
	placer, r := admittedPlacer{claimPlacer{d.joint, order.Claimed}}, asStored(s, order.Request)
	return order.Promise.keep(placer, s, r) == nil && order.Promise.keep(placer, afterRelease(s, leaving...), r) != nil
}

// afterRelease returns a copy of a state, for a trial, that lacks the grants of some pods.
func afterRelease(s *placement.State, pods ...placement.PodUID) *placement.State {
	trial := s.Clone()
	for _, uid := range pods {
		_ = trial.Apply(placement.Change{Pod: uid}) // A release cannot fail.
	}
	return trial
}

// hold gives what is free to a pod that stands in for others in a trial.
func hold(trial *placement.State, uid placement.PodUID, what placement.ContainerGrant) error {
	return trial.Apply(placement.Change{Pod: uid, Grant: &placement.Grant{
		Request:    placement.Request{UID: uid, QoS: placement.BestEffort, Containers: []placement.Container{{Name: "trial"}}},
		Containers: []placement.ContainerGrant{what},
	}})
}

func otherMemory(s *placement.State, promised *placement.Grant) (rest []placement.Block) {
	own := promised.AppendMemory(nil)
	for _, resource := range s.Resources() {
		for _, node := range s.Machine().Nodes {
			if bytes := freeBytes(s, own, resource, node.ID); bytes > 0 {
				rest = append(rest, placement.Block{Resource: resource, Node: node.ID, Bytes: bytes})
			}
		}
	}
	return rest
}

// otherDevices lets a device stand in for a promised one on the same nodes, as a kubelet
// or a vendor's plugin may have the last word among those.
func otherDevices(s *placement.State, promised *placement.Grant) Devices {
	rest := Devices{}
	for _, resource := range s.Resources() {
		var own, fixed []placement.DeviceID
		for i := range promised.Containers {
			own = append(own, promised.Containers[i].Devices[resource]...)
			fixed = append(fixed, promised.Request.Containers[i].FixedDevices[resource]...)
		}
		due := map[string]int{}
		for _, stock := range s.Devices(resource) {
			if slices.Contains(own, stock.ID) {
				due[stock.Nodes.String()]++
			}
			if slices.Contains(fixed, stock.ID) {
				due[stock.Nodes.String()]--
			}
		}
		for _, wasPromised := range []bool{true, false} {
			for _, stock := range s.Devices(resource) {
				switch site := stock.Nodes.String(); {
				case !stock.Free() || slices.Contains(fixed, stock.ID) || slices.Contains(own, stock.ID) != wasPromised:
				case due[site] > 0:
					due[site]--
				default:
					rest[resource] = append(rest[resource], stock.ID)
				}
			}
		}
	}
	return rest
}
