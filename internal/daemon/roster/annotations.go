package roster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// annotations is what a pod's berth/ keys ask for. They are read from its sandbox, so
// editing them on a running pod moves nothing.
type annotations struct {
	intent placement.Intent
	// pinning has the default under decide.Reservation.
	pinning map[string]placement.Pinning
	// fault, if set, is why the annotations are passed over.
	fault *placement.Refusal
}

func (a *annotations) pinningOf(container string) placement.Pinning {
	if pinning, named := a.pinning[container]; named {
		return pinning
	}
	return a.pinning[decide.Reservation]
}

func (p *Pod) readAnnotations(limits decide.Limits, old *placement.Grant) *annotations {
	if !isAnnotated(p.Pod) {
		return &annotations{}
	}
	annotated := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: types.UID(p.UID), Namespace: p.Namespace, Name: p.Name, Annotations: p.Annotations},
	}
	for _, name := range p.containerNames() {
		annotated.Spec.Containers = append(annotated.Spec.Containers, corev1.Container{Name: name})
	}
	r, err := kube.Request(annotated)
	if err != nil {
		intent, fault := decide.InvalidAnnotations(p.Annotations, err)
		return &annotations{intent: intent, fault: fault}
	}
	if fault := limits.Check(&r, old); fault != nil {
		return &annotations{fault: fault}
	}
	a := &annotations{intent: r.Intent, pinning: map[string]placement.Pinning{}}
	for _, spec := range r.Containers {
		a.pinning[spec.Name] = spec.Pinning
	}
	return a
}

// MayBePinned reports whether any policy could pin a container of the pod.
func (p *Pod) MayBePinned() bool { return p.QoS == placement.Guaranteed || isAnnotated(p.Pod) }

func isAnnotated(p *nri.Pod) bool {
	for key := range p.Annotations {
		if kube.IsAnnotation(key) {
			return true
		}
	}
	return false
}

// containerNames returns those that annotations may name. Without a manifest, any
// that they do name may be yet to come.
func (p *Pod) containerNames() []string {
	names := []string{decide.Reservation}
	if p.manifest != nil {
		for _, spec := range p.manifest.Containers {
			names = append(names, spec.Name)
		}
		return names
	}
	for entry := range strings.SplitSeq(p.Annotations[decide.PinningKey], ",") {
		name, _, named := strings.Cut(entry, "=")
		name = strings.TrimSpace(name)
		if named && name != "" && !slices.Contains(names, name) && len(names) < placement.MaxContainers {
			names = append(names, name)
		}
	}
	return names
}
