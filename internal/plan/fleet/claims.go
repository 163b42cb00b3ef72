package fleet

import (
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/k8s/dra/allocate"
)

// matchSlices finds for each kind the Kubernetes node whose devices its machines have copies of: one
// of its name, or of a machine's. The only kind of a fleet takes any. It returns those that no kind has.
func (f *Fleet) matchSlices() (unmatched []string) {
	f.sliceNodes = f.catalog.NodeNames()
	unmatched = slices.Clone(f.sliceNodes)
	for _, kind := range f.kinds {
		ofKind := func(node string) bool { return node == kind.Name || strings.HasPrefix(node, kind.Name+"-") }
		if i := slices.IndexFunc(f.sliceNodes, ofKind); i >= 0 {
			kind.like = f.sliceNodes[i]
		} else if len(f.kinds) == 1 && len(f.sliceNodes) > 0 {
			kind.like = f.sliceNodes[0]
		}
		unmatched = slices.DeleteFunc(unmatched, func(node string) bool { return node == kind.like || ofKind(node) })
	}
	return unmatched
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
