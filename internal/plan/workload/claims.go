package workload

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// forCatalog also takes an object without a group, as the items of a list have none.
func (r *reader) forCatalog(o object) bool {
	return r.Catalog != nil && (o.group == dra.Group || o.group == "") && slices.Contains(allocate.Kinds(), o.kind)
}

func (r *reader) readForCatalog(o object) error {
	return r.Catalog.Read(allocate.Source{Value: o.Value, Kind: o.kind, Namespace: r.Namespace, Deleted: o.action == replay.Remove, Warn: r.Warn})
}

// holdingBack returns a visit that keeps all events from the first pod on that may need the catalog, and
// a flush for the end. The objects that such a pod needs may stand anywhere; Helm puts them last.
func (r *reader) holdingBack(visit func(*Event) error) (hold func(*Event) error, flush func() error) {
	var held []*Event
	hold = func(event *Event) error {
		if held == nil && !r.mayClaim(event) {
			return visit(event)
		}
		held = append(held, event)
		return nil
	}
	return hold, func() error {
		for _, event := range held {
			if event.Action != replay.Remove {
				r.Catalog.Attach(event.Pod, &event.Request)
			}
			if err := visit(event); err != nil {
				return err
			}
		}
		return nil
	}
}

func (r *reader) mayClaim(event *Event) bool {
	if r.Catalog == nil {
		return false
	}
	spec := &event.Pod.Spec
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			for name := range containers[i].Resources.Limits {
				if strings.Contains(string(name), "/") && (r.Listed == nil || !r.Listed(placement.Resource(name))) {
					return true
				}
			}
		}
	}
	return len(spec.ResourceClaims) > 0
}

// decodeClaims is for a spec whose containers have been read.
func decodeClaims(v *document.Value, spec *corev1.PodSpec) error {
	entries, err := v.Get("resourceClaims").Elements()
	var names []string
	for _, entry := range entries {
		var claim corev1.PodResourceClaim
		if err := document.DecodeStrict(entry, &claim); err != nil {
			return err
		}
		if claim.Name == "" || slices.Contains(names, claim.Name) || (claim.ResourceClaimName == nil) == (claim.ResourceClaimTemplateName == nil) {
			return entry.Errorf("a claim needs a name of its own, and either resourceClaimName or resourceClaimTemplateName")
		}
		if len(names) == placement.MaxContainers {
			return entry.Errorf("there are more than the limit of %d claims", placement.MaxContainers)
		}
		spec.ResourceClaims, names = append(spec.ResourceClaims, claim), append(names, claim.Name)
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, use := range c.Resources.Claims {
			if len(names) == 0 {
				return cmp.Or(err, v.Errorf("container %s uses the claim %.80q, but the pod has no resourceClaims", c.Name, use.Name))
			}
			err = cmp.Or(err, v.Get("resourceClaims").Wrap(suggest.OneOf("claim", use.Name, names...)))
		}
	}
	return err
}

// decodeMadeClaims reads which claims a cluster has made for a pod.
func decodeMadeClaims(v *document.Value, status *corev1.PodStatus) error {
	return cmp.Or(
		document.Decode(v.Get("resourceClaimStatuses"), &status.ResourceClaimStatuses),
		document.Decode(v.Get("extendedResourceClaimStatus"), &status.ExtendedResourceClaimStatus),
	)
}

// Warnings are those of kube.Warnings that hold for a plan, which has the pod's claims.
func (e *Event) Warnings(policy *placement.Policy) []string {
	pod := e.Pod
	if e.Request.Claims != nil {
		pod = new(*pod)
		pod.Spec.ResourceClaims = nil
	}
	return kube.Warnings(pod, &e.Request, policy)
}
