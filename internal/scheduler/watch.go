package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/disruption"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/k8s/machinestate"
)

var errNotListed = errors.New("not listed yet")

// watches feed the view.
type watches struct {
	*view
	group sync.WaitGroup
	// faults says, by resource, why the view lacks it. The view's lock guards it.
	faults map[string]error
}

// ready needs every resource to have been listed, and those that say what is held to be followed still.
func (w *watches) ready() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.faults) == 0 {
		return nil
	}
	resource := slices.Min(slices.Collect(maps.Keys(w.faults)))
	return fmt.Errorf("the cluster's %s are not known: %w", resource, w.faults[resource])
}

// follow runs a mirror whose Listed, Changed and Deleted need the view's lock.
func follow[Whole runtime.Object, T any](ctx context.Context, w *watches, m apiserver.Mirror[Whole, T]) {
	listed := m.Listed
	m.Listed = locked(w, func(all []T) {
		listed(all)
		delete(w.faults, m.Resource)
		delete(w.claims.unserved, m.Resource)
	})
	m.Changed, m.Deleted = locked(w, m.Changed), locked(w, m.Deleted)
	var last string
	m.Failed = locked(w, func(err error) {
		ofClaims := m.Group.APIVersion().Group == dra.Group
		switch {
		// They are in this version of the API from Kubernetes 1.37 on.
		case apierrors.IsNotFound(err) && m.Resource == rulesResource:
			err = nil
			delete(w.faults, m.Resource)
		case ofClaims && !w.claims.allocates && err != nil:
			err = fmt.Errorf("pods are judged without their claims: %w", err)
			w.claims.unserved[m.Resource] = true
			delete(w.faults, m.Resource)
		case apierrors.IsNotFound(err) && m.Resource == machinestate.Resource:
			err = errors.New("the cluster has no such resource, so every pod may go anywhere; apply the chart's crds")
			listed(nil)
			delete(w.faults, m.Resource)
		case w.faults[m.Resource] != nil || m.Resource == "pods" || m.Resource == machinestate.Resource || ofClaims && w.claims.allocates:
			w.faults[m.Resource] = cmp.Or(err, errNotListed)
		}
		if err != nil && err.Error() != last {
			last = err.Error()
			w.log.Warn("cannot follow the API server", "resource", m.Resource, "error", err)
		}
	})
	w.mu.Lock()
	w.faults[m.Resource] = errNotListed
	w.mu.Unlock()
	w.group.Go(func() { m.Run(ctx) })
}

func locked[T any](w *watches, take func(T)) func(T) {
	return func(news T) {
		w.mu.Lock()
		defer w.mu.Unlock()
		take(news)
	}
}

func (w *watches) start(ctx context.Context, api *apiserver.Client, policy *rest.RESTClient) {
	follow(ctx, w, apiserver.Mirror[*corev1.Pod, *pod]{
		Group: api.Core, Resource: "pods", Selector: "status.phase!=Succeeded,status.phase!=Failed", Trim: trimPod,
		Listed:  func(all []*pod) { w.setPodsLocked(all, time.Now()) },
		Changed: func(p *pod) { w.setPodLocked(p, time.Now()) },
		Deleted: func(p *pod) { w.dropPodLocked(p.uid, time.Now()) },
	})
	follow(ctx, w, byMachine(w, api.Core, "nodes", trimNode, func(n *node) string { return n.name }, w.setNodeLocked))
	follow(ctx, w, byMachine(w, api.Machines, machinestate.Resource, new(models).read, func(o *object) string { return o.name }, w.setObjectLocked))
	setVolume := func(v volume) { w.volumes[v.name] = v }
	follow(ctx, w, apiserver.Mirror[*corev1.PersistentVolumeClaim, volume]{
		Group: api.Core, Resource: "persistentvolumeclaims",
		Trim: trimVolume,
		Listed: func(all []volume) {
			clear(w.volumes)
			for _, v := range all {
				setVolume(v)
			}
		},
		Changed: setVolume,
		Deleted: func(v volume) { delete(w.volumes, v.name) },
	})
	follow(ctx, w, apiserver.Mirror[*policyv1.PodDisruptionBudget, *disruption.Budget]{
		Group: policy, Resource: "poddisruptionbudgets", Trim: disruption.Read,
		Listed: func(all []*disruption.Budget) {
			clear(w.budgets)
			for _, b := range all {
				w.budgets[b.Namespace] = append(w.budgets[b.Namespace], b)
			}
		},
		Changed: func(b *disruption.Budget) { w.setBudgetLocked(b, true) },
		Deleted: func(b *disruption.Budget) { w.setBudgetLocked(b, false) },
	})
}

// byMachine mirrors a resource of which each machine has one, or nil.
func byMachine[Whole runtime.Object, T any](
	w *watches, group *rest.RESTClient, resource string, trim func(Whole) *T, name func(*T) string, set func(string, *T),
) apiserver.Mirror[Whole, *T] {
	return apiserver.Mirror[Whole, *T]{
		Group: group, Resource: resource, Trim: trim,
		Listed: func(all []*T) {
			for name := range w.machines {
				set(name, nil)
			}
			for _, item := range all {
				set(name(item), item)
			}
		},
		Changed: func(item *T) { set(name(item), item) },
		Deleted: func(item *T) { set(name(item), nil) },
	}
}
