package allocate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

// Site is the devices that one Kubernetes node can reach. It is safe for concurrent use.
type Site struct {
	node    *corev1.Node
	machine *topology.Machine
	classes map[string]*resourceapi.DeviceClass
	joint   *joint.Placer
	// slices has all of each pool that it reaches.
	slices    []*resourceapi.ResourceSlice
	devices   []device
	positions map[dra.Ref]int
	// local says, for each pool, whether no other Kubernetes node reaches it.
	local map[pool]bool
	// gaps says why devices may be missing.
	gaps []string
	// matches has a matching for each list of selectors.
	matches sync.Map
}

type device struct {
	dra.Entry
	place placement.Device
	// usable is false in a pool that Kubernetes does not use.
	usable bool
}

func (d *device) shareable() bool { return ptr.Deref(d.AllowMultipleAllocations, false) }

// Site returns the view from a Kubernetes node, whose machine is nil if it is not known.
func (c *Catalog) Site(node *corev1.Node, m *topology.Machine) *Site {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sites[node.Name]
	if s == nil || s.machine != m || !maps.Equal(s.node.Labels, node.Labels) {
		s = c.SiteLike(node.Name, node, m)
		c.sites[node.Name] = s
	}
	return s
}

// Node returns a Kubernetes node of which only the name is known.
func Node(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
}

// SiteLike returns the view from a Kubernetes node that has copies of another one's own devices.
func (c *Catalog) SiteLike(other string, node *corev1.Node, m *topology.Machine) *Site {
	s := &Site{node: node, machine: m, classes: c.classes, joint: joint.NewDiscreet(), positions: map[dra.Ref]int{}, local: map[pool]bool{}}
	complete := map[pool]bool{}
	for _, slice := range slices.Concat(c.named(c.onNode[other]), c.named(c.onNode[""])) {
		p := poolOf(slice)
		if _, seen := complete[p]; seen || slice.Spec.NodeSelector != nil && !dra.Selects(slice.Spec.NodeSelector, node) {
			continue
		}
		members, expected := c.current(p)
		s.local[p] = !slices.ContainsFunc(members, func(m *resourceapi.ResourceSlice) bool { return ptr.Deref(m.Spec.NodeName, "") != other || other == "" })
		if complete[p] = expected == 0 || expected == len(members); !complete[p] {
			s.gaps = append(s.gaps, fmt.Sprintf("pool %s has %d of its %d slices, so Kubernetes uses none", p, len(members), expected))
		}
		if twice := listedTwice(members); twice != "" {
			complete[p], s.gaps = false, append(s.gaps, fmt.Sprintf("pool %s lists %s twice, so Kubernetes uses none", p, twice))
		}
		members = apartFromCounters(members)
		for _, member := range members {
			if complete[p] {
				member.Spec.Pool.ResourceSliceCount = int64(len(members))
			} else {
				member.Spec.Pool.ResourceSliceCount = int64(len(members) + 1)
			}
			if member.Spec.NodeName != nil && *member.Spec.NodeName == other {
				member.Spec.NodeName = &node.Name
			}
		}
		s.slices = append(s.slices, members...)
	}
	for _, e := range dra.Serving(s.slices, node) {
		d := device{Entry: e, usable: complete[poolOf(e.Slice)]}
		if m != nil {
			d.place = e.Locate(m)
		}
		s.positions[e.Ref()], s.devices = len(s.devices), append(s.devices, d)
	}
	switch {
	case len(c.slices) == 0:
		s.gaps = append(s.gaps, "there is no ResourceSlice")
	case len(s.devices) == 0:
		s.gaps = append(s.gaps, "the ResourceSlices are for other Kubernetes nodes")
	}
	return s
}

// current returns copies of a pool's newest slices, with the taints that rules add, and how many there should be.
func (c *Catalog) current(p pool) (members []*resourceapi.ResourceSlice, expected int) {
	all := c.named(c.inPool[p])
	newest := slices.MaxFunc(all, func(a, b *resourceapi.ResourceSlice) int { return int(a.Spec.Pool.Generation - b.Spec.Pool.Generation) }).Spec.Pool
	for _, slice := range all {
		if slice.Spec.Pool.Generation != newest.Generation {
			continue
		}
		member := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: slice.Name}, Spec: slice.Spec}
		member.Spec.Devices = slices.Clone(slice.Spec.Devices)
		for _, rule := range c.rules {
			pick := rule.Spec.DeviceSelector
			for i := range member.Spec.Devices {
				d := &member.Spec.Devices[i]
				if pick != nil && ptr.Deref(pick.Driver, p.driver) == p.driver && ptr.Deref(pick.Pool, p.name) == p.name && ptr.Deref(pick.Device, d.Name) == d.Name {
					d.Taints = append(slices.Clip(d.Taints), rule.Spec.Taint)
				}
			}
		}
		members = append(members, member)
	}
	return members, int(newest.ResourceSliceCount)
}

func listedTwice(members []*resourceapi.ResourceSlice) string {
	seen := map[string]bool{}
	for _, member := range members {
		for i := range member.Spec.Devices {
			name := member.Spec.Devices[i].Name
			if seen[name] {
				return name
			}
			seen[name] = true
		}
	}
	return ""
}

// apartFromCounters splits a slice that has both counters and devices, as they did up to
// Kubernetes 1.34. Today's allocator would pass over its devices.
func apartFromCounters(members []*resourceapi.ResourceSlice) []*resourceapi.ResourceSlice {
	for _, member := range members {
		if len(member.Spec.SharedCounters) > 0 && len(member.Spec.Devices) > 0 {
			counters := *member
			counters.Name += "/counters"
			counters.Spec.Devices, member.Spec.SharedCounters = nil, nil
			members = append(members, &counters)
		}
	}
	return members
}

// matching is the positions of the devices that some selectors pick. One on which a selector fails is not among them.
type matching struct {
	devices []int
	fault   error
}

func (s *Site) match(selectors []resourceapi.DeviceSelector) matching {
	key, _ := json.Marshal(selectors) // Nothing in them can fail.
	if known, ok := s.matches.Load(string(key)); ok {
		return known.(matching)
	}
	var m matching
	for i := range s.devices {
		if d := &s.devices[i]; d.usable && !slices.ContainsFunc(selectors, func(selector resourceapi.DeviceSelector) bool {
			picks, err := d.pickedBy(selector.CEL)
			if err != nil && m.fault == nil {
				m.fault = fmt.Errorf("a selector fails on %s: %s", d.Ref().ID(), firstLine(err))
			}
			return !picks
		}) {
			m.devices = append(m.devices, i)
		}
	}
	s.matches.Store(string(key), m)
	return m
}

func (d *device) pickedBy(selector *resourceapi.CELDeviceSelector) (bool, error) {
	if selector == nil {
		return false, fmt.Errorf("it is of a kind that berth does not know")
	}
	compiled := expressions().GetOrCompile(selector.Expression)
	if compiled.Error != nil {
		return false, compiled.Error
	}
	picks, _, err := compiled.DeviceMatches(context.Background(), cel.Device{
		Driver: d.Slice.Spec.Driver, AllowMultipleAllocations: d.AllowMultipleAllocations, Attributes: d.Attributes, Capacity: d.Capacity,
	})
	return picks, err
}

// firstLine leaves out CEL's drawing of where an error lies.
func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

// Devices returns them as berth knows devices.
func (s *Site) Devices() []placement.Device {
	devices := make([]placement.Device, len(s.devices))
	for i := range s.devices {
		devices[i] = s.devices[i].place
	}
	return devices
}
