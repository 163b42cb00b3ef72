package allocate

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/placement"
)

// claims are those of one pod, with their specs. They are immutable. A request of another
// UID is for a new pod like that one: it shares the named claims, and gets the others anew.
type claims struct {
	pod placement.PodUID
	// bound is set for a pod that a cluster has given its machine.
	bound bool
	// bare is set if the catalog had no slice or no class.
	bare bool
	list []claim
	// extended has the resources that a class may provide.
	extended []extended
	shape    []byte
	// These are set in a grant.
	allocations []Allocation
	claimed     decide.Claimed
}

type claim struct {
	dra.Claim
	// spec is nil if the catalog lacks it.
	spec *resourceapi.ResourceClaimSpec
}

// own reports whether the claim is made for its pod alone.
func (c *claim) own() bool { return c.Template != "" || c.Alias == "" }

func (c *claim) String() string {
	if c.Alias == "" {
		return "the claim for extended resources"
	}
	return "claim " + c.Alias
}

// MarshalJSON implements placement.Claims.
func (c *claims) MarshalJSON() ([]byte, error) { return c.shape, nil }

// Key names a claim. One that has yet to be made for a pod goes by that pod, and by its name there.
type Key struct {
	types.NamespacedName
	pod placement.PodUID
}

// Allocation is the devices of one of a pod's claims.
type Allocation struct {
	Key
	*resourceapi.AllocationResult
	// New is set unless the claim had them before.
	New   bool
	claim dra.Claim
	// private is set if it bears on no other machine.
	private bool
}

// Attach puts a pod's claims, if it has any, in its request.
func (c *Catalog) Attach(pod *corev1.Pod, r *placement.Request) {
	c.attach(dra.Claims(pod), &claims{bound: pod.Spec.NodeName != "" && pod.UID != "", extended: c.extendedIn(pod)}, r)
}

// AttachClaims is Attach for a pod of which only the claims are at hand.
func (c *Catalog) AttachClaims(list []dra.Claim, r *placement.Request) { c.attach(list, &claims{}, r) }

func (c *Catalog) attach(list []dra.Claim, attached *claims, r *placement.Request) {
	if len(list)+len(attached.extended) == 0 {
		return
	}
	type shape struct {
		dra.Claim
		Spec *resourceapi.ResourceClaimSpec
	}
	var shapes []shape
	for _, entry := range list {
		one := claim{Claim: entry}
		made := c.claims[types.NamespacedName{Namespace: r.Namespace, Name: entry.Name}]
		if made != nil {
			one.spec = &made.Spec
		} else if template := c.templates[types.NamespacedName{Namespace: r.Namespace, Name: entry.Template}]; template != nil {
			one.spec = &template.Spec.Spec
		}
		if one.own() && (made == nil || made.Status.Allocation == nil) {
			entry.Name = ""
		} else {
			entry.Name = r.Namespace + "/" + entry.Name
		}
		attached.list, shapes = append(attached.list, one), append(shapes, shape{entry, one.spec})
	}
	attached.shape, _ = json.Marshal(struct { // It has been read from JSON.
		Claims   []shape
		Extended []extended
		Bound    bool
	}{shapes, attached.extended, attached.bound})
	attached.pod, attached.bare, r.Claims = r.UID, len(c.slices) == 0 || len(c.classes) == 0, attached
}

func claimsOf(r *placement.Request) *claims {
	c, _ := r.Claims.(*claims)
	return c
}

func (c *claims) keyOf(one *claim, r *placement.Request) Key {
	if one.own() && (one.Name == "" || r.UID != c.pod) {
		return Key{types.NamespacedName{Namespace: r.Namespace, Name: one.Alias}, r.UID}
	}
	return Key{NamespacedName: types.NamespacedName{Namespace: r.Namespace, Name: one.Name}}
}

// LacksObjects reports whether the catalog had no slice or class, or lacked a claim of a request.
func LacksObjects(r *placement.Request) bool {
	c := claimsOf(r)
	return c != nil && (c.bare || slices.ContainsFunc(c.list, func(one claim) bool { return one.spec == nil }))
}

func allocationsOf(g *placement.Grant) []Allocation {
	if c := claimsOf(&g.Request); c != nil {
		return c.allocations
	}
	return nil
}

// Claimed returns where the claimed devices of a grant lie.
func Claimed(g *placement.Grant) decide.Claimed {
	if c := claimsOf(&g.Request); c != nil {
		return c.claimed
	}
	return nil
}

// Shown returns a grant with each container's claimed devices among its own, under their drivers' names.
func Shown(g *placement.Grant) *placement.Grant {
	if len(allocationsOf(g)) == 0 {
		return g
	}
	shown := *g
	shown.Containers = slices.Clone(g.Containers)
	for _, a := range allocationsOf(g) {
		for _, result := range a.Devices.Results {
			ref := dra.RefOf(&result)
			for _, user := range a.claim.Users(result.Request) {
				if g.Index(user) < 0 {
					continue
				}
				c := &shown.Containers[g.Index(user)]
				if c.Devices = decide.CloneDevices(c.Devices); c.Devices == nil {
					c.Devices = decide.Devices{}
				}
				if !slices.Contains(c.Devices[ref.Resource()], ref.ID()) {
					c.Devices[ref.Resource()] = append(c.Devices[ref.Resource()], ref.ID())
				}
			}
		}
	}
	return &shown
}
