package daemon

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// invalidAnnotation is the reason for a pod whose berth/ annotations cannot be read.
const invalidAnnotation placement.Reason = "InvalidAnnotation"

// wishes is what a pod's annotations ask for. They are read from its sandbox, so
// editing them on a running pod moves nothing.
type wishes struct {
	intent placement.Intent
	// pinning has the default under berth.Reservation.
	pinning map[string]placement.Pinning
	// fault, if set, is why the annotations are passed over.
	fault *placement.Refusal
}

func (w *wishes) pinningOf(container string) placement.Pinning {
	if pinning, named := w.pinning[container]; named {
		return pinning
	}
	return w.pinning[berth.Reservation]
}

func (k *keeper) readWishes(p *pod, old *placement.Grant) *wishes {
	if !hasWishes(p.Pod) {
		return &wishes{}
	}
	annotated := &corev1.Pod{}
	annotated.UID, annotated.Namespace, annotated.Name, annotated.Annotations = types.UID(p.UID), p.Namespace, p.Name, p.Annotations
	for _, name := range p.containerNames() {
		annotated.Spec.Containers = append(annotated.Spec.Containers, corev1.Container{Name: name})
	}
	r, err := kube.Request(annotated)
	if err != nil {
		w := &wishes{fault: &placement.Refusal{Reason: invalidAnnotation, Message: err.Error()}}
		// A pod that would rather not run than run badly means that despite a slip elsewhere.
		asked := placement.TopologyPolicy(strings.TrimSpace(p.Annotations["berth/topology-policy"]))
		if asked.Strict() {
			w.intent.Topology = asked
		}
		return w
	}
	// A pod keeps what it was once allowed.
	if earlier := decide.ShortfallOf(old); old == nil || earlier != nil && earlier.Reason == kube.AnnotationNotAllowed {
		if fault := k.config.Permit(&r); fault != nil {
			return &wishes{fault: fault}
		}
	}
	w := &wishes{intent: r.Intent, pinning: map[string]placement.Pinning{}}
	for _, spec := range r.Containers {
		w.pinning[spec.Name] = spec.Pinning
	}
	return w
}

func (p *pod) mayBePinned() bool { return p.QoS == placement.Guaranteed || hasWishes(p.Pod) }

func hasWishes(p *nri.Pod) bool {
	for key := range p.Annotations {
		if kube.IsAnnotation(key) {
			return true
		}
	}
	return false
}

// containerNames returns those that annotations may name. Without a manifest, any
// that they do name may be yet to come.
func (p *pod) containerNames() []string {
	names := []string{berth.Reservation}
	if p.manifest != nil {
		for _, spec := range p.manifest.Containers {
			names = append(names, spec.Name)
		}
		return names
	}
	for entry := range strings.SplitSeq(p.Annotations["berth/pinning"], ",") {
		name, _, named := strings.Cut(entry, "=")
		if name = strings.TrimSpace(name); named && name != "" && !slices.Contains(names, name) && len(names) < placement.MaxContainers {
			names = append(names, name)
		}
	}
	return names
}
