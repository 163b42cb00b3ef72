package fleet

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/k8s/dra/allocate"
)

// matchSlices finds for each kind the Kubernetes node whose devices its machines have copies of: the
// first of that kind. The only kind of a fleet takes any. It returns those that no kind has.
func (f *Fleet) matchSlices() (unmatched []string) {
	f.sliceNodes = f.catalog.NodeNames()
	for _, node := range f.sliceNodes {
		if kind := f.kindOf(node); kind != nil {
			kind.like = cmp.Or(kind.like, node)
		} else {
			unmatched = append(unmatched, node)
		}
	}
	if len(f.kinds) == 1 && f.kinds[0].like == "" && len(unmatched) > 0 {
		f.kinds[0].like, unmatched = unmatched[0], unmatched[1:]
	}
	return unmatched
}

// kindOf returns the kind with the longest name that a Kubernetes node has, or has before a dash. It may be nil.
func (f *Fleet) kindOf(node string) (found *Kind) {
	for _, kind := range f.kinds {
		if strings.HasPrefix(node+"-", kind.Name+"-") && (found == nil || len(kind.Name) > len(found.Name)) {
			found = kind
		}
	}
	return found
}

// load takes up the allocations that are tied to a new machine.
func (f *Fleet) load(machine string) {
	if i, found := slices.BinarySearch(f.unloaded, machine); found {
		f.unloaded = slices.Delete(f.unloaded, i, i+1)
		f.books.Load(f.catalog, func(node string) bool { return node == machine })
	}
}

// Reach adds a machine out of turn, if the cluster's objects name it and a kind that is made as needed would come to it.
func (f *Fleet) Reach(name string) (err error) {
	kind := f.kindOf(name)
	if kind == nil || kind.Count != AsNeeded || f.byName[name] != nil || !f.isNamed(name) {
		return nil
	}
	if _, unnumbered := strconv.ParseUint(strings.TrimPrefix(name, kind.Name+"-"), 10, 32); unnumbered == nil {
		_, err = f.add(kind, kind.node(name), false)
	}
	return err
}

// Unloaded returns the Kubernetes nodes that have allocations, and no machine.
func (f *Fleet) Unloaded() []string { return f.unloaded }

// isNamed reports whether slices or allocations may make a new machine differ from a fresh one.
func (f *Fleet) isNamed(machine string) bool {
	return slices.Contains(f.sliceNodes, machine) || slices.Contains(f.unloaded, machine)
}

// placerOn returns that of one machine. A machine that slices name has those, and no copies.
func (f *Fleet) placerOn(kind *Kind, node *corev1.Node, suffix string) allocate.Placer {
	var follower allocate.Follower = kind.Decider
	if kind.isKubelet() {
		follower = scheduled{kind.Decider, f.devices}
	}
	return allocate.For(kind.Decider, follower, f.books, sync.OnceValue(func() *allocate.Site {
		like, named := kind.like, *node
		named.Name += suffix
		if _, own := slices.BinarySearch(f.sliceNodes, named.Name); own {
			like = named.Name
		}
		return f.catalog.SiteLike(like, &named, kind.Idle.Machine())
	}))
}

// Site returns the claimable devices of a fresh machine.
func (k *Kind) Site() *allocate.Site { return k.placer.Site() }
