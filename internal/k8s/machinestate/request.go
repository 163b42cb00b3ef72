package machinestate

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// RequestOf reads a pod as its machine's daemon will. fault is a slip in an annotation, and
// the error is for a manifest that berth cannot take at all.
func RequestOf(pod *corev1.Pod) (r placement.Request, fault *placement.Refusal, err error) {
	manifest := *pod
	manifest.UID = types.UID(kube.KubeletUID(pod))
	if r, err = kube.Request(&manifest); err == nil {
		return r, nil, nil
	}
	intent, fault := decide.InvalidAnnotations(pod.Annotations, err)
	manifest.Annotations = nil
	if r, err = kube.Request(&manifest); err != nil {
		return r, nil, err
	}
	r.Intent = intent
	return r, fault, nil
}
