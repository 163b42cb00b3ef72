// Package nrt publishes the machine as a NodeResourceTopology object, from which
// the scheduler-plugins filter learns what still fits on one node.
package nrt

import (
	"slices"
	"strconv"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/numanode"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// The attributes that the scheduler reads, beside the fingerprint's.
const (
	policyAttribute   = "topologyManagerPolicy"
	scopeAttribute    = "topologyManagerScope"
	maxNodesAttribute = "topologyManagerMaxNUMANodes"
)

// nodesAttribute gives people the ids of a zone's nodes, where its name does not.
const nodesAttribute = "berth/nodes"

const (
	// maxZones is the size of the array that the scheduler indexes by a zone's number.
	maxZones = 64
	// usualMaxNodes is what the scheduler's scores assume of machines that do not say.
	usualMaxNodes = 8
)

// content is the part of the object that describes the machine.
type content struct {
	attributes v1alpha2.AttributeList
	zones      v1alpha2.ZoneList
}

// withdrawn makes the scheduler's filter pass every pod.
func withdrawn() content {
	return content{v1alpha2.AttributeList{{Name: policyAttribute, Value: string(placement.TopologyNone)}}, v1alpha2.ZoneList{}}
}

func (c content) isIn(object *v1alpha2.NodeResourceTopology) bool {
	return len(object.TopologyPolicies) == 0 && slices.Equal(c.attributes, object.Attributes) && equality.Semantic.DeepEqual(c.zones, object.Zones)
}

func (c content) putIn(object *v1alpha2.NodeResourceTopology) {
	object.Attributes, object.Zones, object.TopologyPolicies = c.attributes, c.zones, nil
}

func describe(placer *joint.Placer, s *placement.State, pods *apiserver.Pods) (c content) {
	c.attributes, c.zones = Describe(placer, s, schedulersPods(s, pods))
	return c
}

// Describe returns the object's content for a state on which some pods are in phase Running.
func Describe(placer *joint.Placer, s *placement.State, running []placement.Request) (v1alpha2.AttributeList, v1alpha2.ZoneList) {
	resources := slices.DeleteFunc(slices.Clone(s.Resources()), func(r placement.Resource) bool { return !isLocal(s, r) })
	zones, policy := zonesOf(s, placer.Offers(s), resources), s.Policy()
	signature, method := fingerprint(running, resources)
	return v1alpha2.AttributeList{
		{Name: policyAttribute, Value: string(policy.Topology)},
		{Name: scopeAttribute, Value: string(policy.Scope)},
		{Name: maxNodesAttribute, Value: strconv.Itoa(max(len(zones), usualMaxNodes))},
		{Name: podfingerprint.Attribute, Value: signature},
		{Name: podfingerprint.AttributeMethod, Value: method},
	}, zones
}

// isLocal is false for a kind of device of which none lies on a node. The
// scheduler lets through the kinds that no zone names.
func isLocal(s *placement.State, r placement.Resource) bool {
	return !r.IsDevice() || slices.ContainsFunc(s.Devices(r), func(stock placement.Stock) bool { return !stock.Nodes.IsZero() })
}

func zonesOf(s *placement.State, offers []joint.Offer, resources []placement.Resource) v1alpha2.ZoneList {
	amounts := amountsByZone(s, offers, resources)
	offers = offers[:min(len(offers), maxZones)]
	names, machine := zoneNames(offers), s.Machine()
	zones := make(v1alpha2.ZoneList, len(offers))
	for i, offer := range offers {
		zone := v1alpha2.Zone{Name: names[i], Type: helper.ZoneTypeNUMANode}
		if offer.Nodes.Len() > 1 || zone.Name != zoneName(offer.Node) {
			zone.Attributes = v1alpha2.AttributeList{{Name: nodesAttribute, Value: offer.Nodes.String()}}
		}
		from, _ := machine.NodeIndex(offer.Node)
		for j, other := range offers {
			to, _ := machine.NodeIndex(other.Node)
			zone.Costs = append(zone.Costs, v1alpha2.CostInfo{Name: names[j], Value: int64(machine.Distance(from, to))})
		}
		for _, r := range resources {
			a := amounts[r][i]
			zone.Resources = append(zone.Resources, v1alpha2.ResourceInfo{
				Name: string(r), Capacity: quantity(r, a.capacity), Allocatable: quantity(r, a.allocatable), Available: quantity(r, a.available),
			})
		}
		zones[i] = zone
	}
	return zones
}

// zoneNames goes by node id, or by position on a machine whose ids are too high.
func zoneNames(offers []joint.Offer) []string {
	names := make([]string, len(offers))
	for i, offer := range offers {
		if names[i] = zoneName(offer.Node); offers[len(offers)-1].Node >= maxZones {
			names[i] = zoneName(i)
		}
	}
	return names
}

func zoneName(number int) string {
	name, _ := numanode.IDToName(number) // It fails only for a negative one.
	return name
}

type amount struct{ capacity, allocatable, available int64 }

func amountsByZone(s *placement.State, offers []joint.Offer, resources []placement.Resource) map[placement.Resource][]amount {
	amounts := map[placement.Resource][]amount{}
	for _, r := range resources {
		var capacity int64
		for _, offer := range offers {
			a := amount{capacityOf(s, offer, r), offer.Idle[r], offer.Free[r]}
			amounts[r], capacity = append(amounts[r], a), capacity+a.capacity
		}
		// The filter wants CPUs and memory from one zone even if berth does not pin
		// them, and refuses a machine whose zones leave them out.
		if policy := s.Policy(); r == placement.CPU && policy.CPU == placement.CPUNone || r.IsMemory() && policy.Memory == placement.MemoryNone {
			amounts[r] = slices.Repeat([]amount{{max(capacity, s.Allocatable(r)), s.Allocatable(r), s.Allocatable(r)}}, len(offers))
		}
	}
	return amounts
}

// capacityOf includes what is reserved or unhealthy and, as the kubelet's memory does, hugepages.
func capacityOf(s *placement.State, offer joint.Offer, r placement.Resource) (capacity int64) {
	for _, stock := range s.Devices(r) {
		if stock.Nodes.IsZero() || stock.Nodes.Overlaps(offer.Nodes) {
			capacity++
		}
	}
	for id := range offer.Nodes.All() {
		i, _ := s.Machine().NodeIndex(id)
		capacity += decide.Installed(s.Machine(), i, r)
	}
	return max(capacity, offer.Idle[r])
}

func quantity(r placement.Resource, amount int64) resource.Quantity {
	switch {
	case r == placement.CPU:
		return *resource.NewMilliQuantity(amount, resource.DecimalSI)
	case r.IsMemory():
		return *resource.NewQuantity(amount, resource.BinarySI)
	}
	return *resource.NewQuantity(amount, resource.DecimalSI)
}
