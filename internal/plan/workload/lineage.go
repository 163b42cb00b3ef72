package workload

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// lineage keeps a dump such as `kubectl get all` from counting a workload once
// as a Deployment, again as a ReplicaSet and again as pods. Whichever comes
// first stands for the rest.
type lineage map[controllerKey]standIn

type standIn uint8

const (
	byItsTemplate standIn = iota + 1
	byItsChildren
)

// covers reports whether an earlier object stands for this one, and otherwise
// notes that this one stands for its owners.
func (l lineage) covers(o object, namespace string) bool {
	if o.watched || o.Get("metadata", "uid") == nil {
		return false
	}
	namespace = cmp.Or(namespace, corev1.NamespaceDefault)
	self := controllerKey{o.groupKind, namespace, o.Get("metadata", "name").Hint()}
	owners := slices.DeleteFunc(ownersOf(o, namespace), func(owner controllerKey) bool { return owner == self })
	covered := slices.ContainsFunc(owners, func(owner controllerKey) bool { return l[owner] == byItsTemplate })
	if !covered {
		for _, owner := range owners {
			l[owner] = byItsChildren
		}
		if l[self] == byItsChildren {
			return true
		}
	}
	if o.kind != podKind {
		l[self] = byItsTemplate
	}
	return covered
}

// parents has the kinds that name an object of another kind after themselves, with one more part.
var parents = map[groupKind][]groupKind{
	{"", "ReplicaSet"}:  {{"", "Deployment"}},
	{"", "Job"}:         {{"", "CronJob"}},
	{ray, "RayCluster"}: {{ray, "RayJob"}, {ray, "RayService"}},
}

// ownersOf includes the owners' own owners, as far as names and labels give them away.
func ownersOf(o object, namespace string) (owners []controllerKey) {
	references, _ := o.Get("metadata", "ownerReferences").Elements()
	for _, reference := range references {
		kind, name := groupKindOf(reference.Get("apiVersion").Hint(), reference.Get("kind").Hint()), reference.Get("name").Hint()
		owners = append(owners, controllerKey{kind, namespace, name})
		if dash := strings.LastIndexByte(name, '-'); dash > 0 {
			for _, parent := range parents[kind] {
				owners = append(owners, controllerKey{parent, namespace, name[:dash]})
				if stem, older := strings.CutSuffix(name[:dash], "-raycluster"); older && parent.group == ray {
					owners = append(owners, controllerKey{parent, namespace, stem})
				}
			}
		}
	}
	if len(owners) == 0 {
		return nil
	}
	labels := o.Get("metadata", "labels")
	for i := range controllerKinds {
		if k := &controllerKinds[i]; k.label != "" && labels.Get(k.label) != nil {
			owners = append(owners, controllerKey{k.groupKind, namespace, labels.Get(k.label).Hint()})
		}
	}
	return owners
}
