// Package allocate chooses the devices of a pod's resource claims together with its CPUs and memory.
// The joint placement proposes devices, and Kubernetes' own allocator has the last word on each set.
//
// A Catalog has a cluster's objects, and a Site is its view from one Kubernetes node. Claims travel
// in a pod's request, and once allocated in its grant, so a copy of a state has its own. Books have
// the allocations that a state does not show.
package allocate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/k8s/dra"
)

// Catalog has the objects of dynamic resource allocation, which must not be changed. While nothing
// is being set, it is safe for concurrent use. Setting nil takes an object out.
type Catalog struct {
	classes   map[string]*resourceapi.DeviceClass
	rules     map[string]*resourceapi.DeviceTaintRule
	templates map[types.NamespacedName]*resourceapi.ResourceClaimTemplate
	claims    map[types.NamespacedName]*resourceapi.ResourceClaim
	slices    map[string]*resourceapi.ResourceSlice
	// onNode has under "" the slices that name no Kubernetes node.
	onNode index[string, string]
	inPool index[pool, string]

	mu    sync.Mutex
	sites map[string]*Site
}

type pool struct{ driver, name string }

func (p pool) String() string { return p.driver + "/" + p.name }

func poolOf(slice *resourceapi.ResourceSlice) pool {
	return pool{slice.Spec.Driver, slice.Spec.Pool.Name}
}

// index files members under keys, and keeps no empty set.
type index[K, M comparable] map[K]map[M]bool

func (x index[K, M]) set(key K, member M, present bool) {
	if present && x[key] == nil {
		x[key] = map[M]bool{}
	}
	if present {
		x[key][member] = true
	} else if delete(x[key], member); len(x[key]) == 0 {
		delete(x, key)
	}
}

func put[K comparable, V any](m map[K]*V, key K, value *V) {
	if m[key] = value; value == nil {
		delete(m, key)
	}
}

// NewCatalog returns an empty one.
func NewCatalog() *Catalog {
	return &Catalog{
		classes: map[string]*resourceapi.DeviceClass{}, rules: map[string]*resourceapi.DeviceTaintRule{},
		templates: map[types.NamespacedName]*resourceapi.ResourceClaimTemplate{}, claims: map[types.NamespacedName]*resourceapi.ResourceClaim{},
		slices: map[string]*resourceapi.ResourceSlice{}, onNode: index[string, string]{}, inPool: index[pool, string]{}, sites: map[string]*Site{},
	}
}

// SetClass takes up a DeviceClass.
func (c *Catalog) SetClass(name string, class *resourceapi.DeviceClass) {
	c.classes = maps.Clone(c.classes) // A site that is in use keeps its own.
	put(c.classes, name, class)
	clear(c.sites)
}

// SetRule takes up a DeviceTaintRule.
func (c *Catalog) SetRule(name string, rule *resourceapi.DeviceTaintRule) {
	put(c.rules, name, rule)
	clear(c.sites)
}

// SetTemplate takes up a ResourceClaimTemplate.
func (c *Catalog) SetTemplate(name types.NamespacedName, template *resourceapi.ResourceClaimTemplate) {
	put(c.templates, name, template)
}

// SetClaim takes up a ResourceClaim. Its allocation counts only through Books.
func (c *Catalog) SetClaim(name types.NamespacedName, claim *resourceapi.ResourceClaim) {
	put(c.claims, name, claim)
}

// Claim returns nil for one that is not there.
func (c *Catalog) Claim(name types.NamespacedName) *resourceapi.ResourceClaim { return c.claims[name] }

// SetSlice takes up a ResourceSlice.
func (c *Catalog) SetSlice(name string, slice *resourceapi.ResourceSlice) {
	c.file(c.slices[name], false)
	put(c.slices, name, slice)
	c.file(slice, true)
}

func (c *Catalog) file(slice *resourceapi.ResourceSlice, present bool) {
	if slice == nil {
		return
	}
	c.onNode.set(ptr.Deref(slice.Spec.NodeName, ""), slice.Name, present)
	c.inPool.set(poolOf(slice), slice.Name, present)
	for _, member := range append(c.named(c.inPool[poolOf(slice)]), slice) {
		if member.Spec.NodeName == nil {
			clear(c.sites)
		} else {
			delete(c.sites, *member.Spec.NodeName)
		}
	}
}

func (c *Catalog) named(names map[string]bool) (found []*resourceapi.ResourceSlice) {
	for _, name := range slices.Sorted(maps.Keys(names)) {
		found = append(found, c.slices[name])
	}
	return found
}

// Overlay takes up the objects of manifests, as applying them would. A claim that exists cannot be changed.
func (c *Catalog) Overlay(manifests *Catalog) {
	maps.Copy(c.classes, manifests.classes)
	maps.Copy(c.rules, manifests.rules)
	maps.Copy(c.templates, manifests.templates)
	for name, claim := range manifests.claims {
		c.claims[name] = cmp.Or(c.claims[name], &resourceapi.ResourceClaim{Spec: claim.Spec})
	}
	for name, slice := range manifests.slices {
		c.SetSlice(name, slice)
	}
	clear(c.sites)
}

// HasSlices reports whether any driver offers anything.
func (c *Catalog) HasSlices() bool { return len(c.slices) > 0 }

// NodeNames returns, sorted, the Kubernetes nodes that have devices of their own.
func (c *Catalog) NodeNames() []string {
	return dra.NodeNames(slices.Collect(maps.Values(c.slices)))
}

// AllocatedOn returns, sorted, the Kubernetes nodes to which allocations are tied.
func (c *Catalog) AllocatedOn() []string {
	nodes := map[string]bool{}
	for _, claim := range c.claims {
		if a := claim.Status.Allocation; a != nil && TiedTo(a) != "" {
			nodes[TiedTo(a)] = true
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// classLister gives the allocator its classes.
type classLister struct {
	classes map[string]*resourceapi.DeviceClass
	// bare leaves out the selectors.
	bare bool
}

func (l classLister) List() ([]*resourceapi.DeviceClass, error) {
	return slices.Collect(maps.Values(l.classes)), nil
}

func (l classLister) Get(name string) (*resourceapi.DeviceClass, error) {
	class := l.classes[name]
	if class == nil {
		return nil, fmt.Errorf("there is no DeviceClass %.80q", name)
	}
	if l.bare {
		class = &resourceapi.DeviceClass{ObjectMeta: class.ObjectMeta, Spec: resourceapi.DeviceClassSpec{Config: class.Spec.Config}}
	}
	return class, nil
}
