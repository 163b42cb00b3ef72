package allocate

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/placement"
)

// Books have the allocations that one machine's state does not show: a cluster's own, and those of other machines.
type Books struct {
	// Epoch goes up at each change that bears on more than one machine.
	Epoch   int
	entries map[Key]*entry
	// byPool has the claims by where their devices are, and by the Kubernetes node that they are tied to, or "".
	byPool map[pool]index[string, Key]
	byUser index[user, Key]
}

// user is a pod that a state has, on its machine, or else one that is known only by name.
type user struct {
	machine string
	uid     placement.PodUID
	name    types.NamespacedName
}

type entry struct {
	*resourceapi.AllocationResult
	users   []user
	private bool
}

// beyond reports whether a machine's state could lose all its pods, and the claim would stay allocated.
func (e *entry) beyond(machine string) bool {
	return slices.ContainsFunc(e.users, func(u user) bool { return u.uid == "" || u.machine != machine })
}

// AllocatedKey is the annotation of a claim that berth-scheduler has allocated. It has the UID of the pod for which it did.
const AllocatedKey = "scheduler.berth/allocated-for"

// TiedTo returns the one Kubernetes node on which an allocation can be used, or "".
func TiedTo(a *resourceapi.AllocationResult) string {
	if a.NodeSelector == nil || len(a.NodeSelector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, field := range a.NodeSelector.NodeSelectorTerms[0].MatchFields {
		if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
			return field.Values[0]
		}
	}
	return ""
}

// NewBooks returns empty ones.
func NewBooks() *Books {
	return &Books{entries: map[Key]*entry{}, byPool: map[pool]index[string, Key]{}, byUser: index[user, Key]{}}
}

// Load takes up the allocations of a catalog's claims, but not over one that the books have.
// keep picks them by the Kubernetes node that they are tied to, or "". Nil picks all.
func (b *Books) Load(c *Catalog, keep func(node string) bool) {
	for name, claim := range c.claims {
		if a := claim.Status.Allocation; a != nil && b.Allocation(name) == nil && (keep == nil || keep(TiedTo(a))) {
			b.Set(name, a, claim.Status.ReservedFor...)
		}
	}
}

// Clone returns books that change independently of b.
func (b *Books) Clone() *Books {
	clone := NewBooks()
	for key, e := range b.entries {
		clone.replace(key, e)
	}
	clone.Epoch = b.Epoch
	return clone
}

// Excerpt returns books with only what bears on a request at a site.
func (b *Books) Excerpt(s *Site, r *placement.Request) *Books {
	held, all, excerpt := b.holdings(s, nil), claimsOf(r), NewBooks()
	for i := range all.list {
		b.count(held, all.keyOf(&all.list[i], r), s)
	}
	for key := range held {
		excerpt.replace(key, b.entries[key])
	}
	return excerpt
}

// Same reports whether two books have the very same entries.
func (b *Books) Same(other *Books) bool { return maps.Equal(b.entries, other.entries) }

// Set takes up a claim's allocation in a cluster, or nil. It lasts until the pods that it is reserved
// for have been held or released, or without any, until one has.
func (b *Books) Set(name types.NamespacedName, a *resourceapi.AllocationResult, reservedFor ...resourceapi.ResourceClaimConsumerReference) {
	e := &entry{AllocationResult: a}
	for _, consumer := range reservedFor {
		e.users = append(e.users, user{name: types.NamespacedName{Namespace: name.Namespace, Name: consumer.Name}})
	}
	if len(e.users) == 0 {
		e.users = []user{{}}
	}
	if a == nil {
		e = nil
	}
	b.replace(Key{NamespacedName: name}, e)
}

// Allocation returns nil for a claim that has none.
func (b *Books) Allocation(name types.NamespacedName) *resourceapi.AllocationResult {
	if e := b.entries[Key{NamespacedName: name}]; e != nil {
		return e.AllocationResult
	}
	return nil
}

func (b *Books) replace(key Key, next *entry) {
	b.file(key, b.entries[key], false)
	put(b.entries, key, next)
	b.file(key, next, true)
}

func (b *Books) file(key Key, e *entry, present bool) {
	if e == nil {
		return
	}
	if !e.private {
		b.Epoch++
	}
	for _, result := range e.Devices.Results {
		p := pool{result.Driver, result.Pool}
		if b.byPool[p] == nil {
			b.byPool[p] = index[string, Key]{}
		}
		if b.byPool[p].set(TiedTo(e.AllocationResult), key, present); len(b.byPool[p]) == 0 {
			delete(b.byPool, p)
		}
	}
	for _, u := range e.users {
		u.machine = ""
		b.byUser.set(u, key, present)
	}
}

func userNamed(r *placement.Request) user {
	return user{name: types.NamespacedName{Namespace: r.Namespace, Name: r.Name}}
}

// Hold takes up that the state of a site's machine has a grant.
func (b *Books) Hold(s *Site, g *placement.Grant) {
	for _, a := range allocationsOf(g) {
		held := user{machine: s.node.Name, uid: g.Request.UID}
		next := &entry{a.AllocationResult, []user{held}, a.private}
		if e := b.entries[a.Key]; e != nil {
			next.users = append(next.users, without(e.users, held, userNamed(&g.Request), user{})...)
		}
		b.replace(a.Key, next)
	}
}

// Undo takes back the allocations that were made for a grant.
func (b *Books) Undo(g *placement.Grant) {
	for _, a := range allocationsOf(g) {
		if a.New {
			b.replace(a.Key, nil)
		}
	}
}

// Release takes up that a pod has gone. A claim that nobody uses any more loses its devices.
func (b *Books) Release(r *placement.Request) {
	for _, gone := range []user{{uid: r.UID}, userNamed(r)} {
		for _, key := range slices.Collect(maps.Keys(b.byUser[gone])) {
			next := *b.entries[key]
			if next.users = without(next.users, gone); len(next.users) > 0 {
				b.replace(key, &next)
			} else {
				b.replace(key, nil)
			}
		}
	}
}

func without(users []user, gone ...user) []user {
	return slices.DeleteFunc(slices.Clone(users), func(u user) bool {
		return slices.ContainsFunc(gone, func(g user) bool { return u.uid == g.uid && u.name == g.name })
	})
}

// holding is an allocation that a site must count, and who has it.
type holding struct {
	*resourceapi.AllocationResult
	holder types.NamespacedName
	users  int
	// elsewhere is set if the site cannot use it.
	elsewhere bool
}

// holdings returns the allocations that may have devices of a site. The state may be nil.
func (b *Books) holdings(s *Site, state *placement.State) map[Key]holding {
	all := map[Key]holding{}
	for p, local := range s.local {
		tied := []string{"", s.node.Name}
		if !local {
			tied = slices.Collect(maps.Keys(b.byPool[p]))
		}
		for _, node := range tied {
			for key := range b.byPool[p][node] {
				b.count(all, key, s)
			}
		}
	}
	if state == nil {
		return all
	}
	for _, g := range state.Grants() {
		for _, a := range allocationsOf(g) {
			all[a.Key] = holding{AllocationResult: a.AllocationResult, holder: userNamed(&g.Request).name, users: all[a.Key].users + 1}
		}
	}
	return all
}

func (b *Books) count(all map[Key]holding, key Key, s *Site) {
	e := b.entries[key]
	if _, counted := all[key]; counted || e == nil || !e.beyond(s.node.Name) {
		return
	}
	h := holding{AllocationResult: e.AllocationResult, holder: key.NamespacedName, elsewhere: !dra.Selects(e.NodeSelector, s.node)}
	for _, u := range e.users {
		if u.name.Name != "" {
			h.holder = u.name
		}
		if u != (user{}) && (u.uid == "" || u.machine != s.node.Name) {
			h.users++
		}
	}
	all[key] = h
}
