// Package disruption says which pods their disruption budgets let go, and evicts them.
package disruption

import (
	"context"
	"encoding/json"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/k8s/apiserver"
)

// Budget is a PodDisruptionBudget.
type Budget struct {
	Namespace, Name string
	selector        labels.Selector
	allowed         int
	// counted has the pods that have been taken off allowed already.
	counted map[string]metav1.Time
}

// Read judges a budget as the API server's eviction does: one that its controller has
// yet to look at allows nothing.
func Read(pdb *policyv1.PodDisruptionBudget) *Budget {
	b := &Budget{pdb.Namespace, pdb.Name, labels.Nothing(), int(pdb.Status.DisruptionsAllowed), pdb.Status.DisruptedPods}
	if selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector); err == nil {
		b.selector = selector
	}
	if pdb.Status.ObservedGeneration < pdb.Generation {
		b.allowed = 0
	}
	return b
}

// Covering returns the budgets against which a pod's end would count.
func Covering(budgets []*Budget, namespace, name string, podLabels labels.Labels) (covering []*Budget) {
	for _, b := range budgets {
		if _, counted := b.counted[name]; b.Namespace == namespace && !counted && b.selector.Matches(podLabels) {
			covering = append(covering, b)
		}
	}
	return covering
}

// Allow reports whether a set of pods may go together. covering is as Covering returns it.
func Allow[Pod any](set []Pod, covering func(Pod) []*Budget) bool {
	var spent []*Budget
	for _, pod := range set {
		spent = append(spent, covering(pod)...)
	}
	return !slices.ContainsFunc(spent, func(b *Budget) bool {
		left := b.allowed
		for _, other := range spent {
			if other == b {
				left--
			}
		}
		return left < 0
	})
}

// Evict asks for the end of one pod, and not of a successor with its name. The API server
// refuses what a budget does not allow. A dry run only asks whether it would.
func Evict(ctx context.Context, core *rest.RESTClient, namespace, name string, uid types.UID, dryRun bool) error {
	options := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(uid))}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, DeleteOptions: options,
	})
	if err != nil {
		return err
	}
	request := core.Post().Namespace(namespace).Resource("pods").Name(name).SubResource("eviction")
	return apiserver.Do(ctx, request.SetHeader("Content-Type", "application/json").Body(body)).Error()
}
