package scheduler

import (
	"context"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/disruption"
)

// wokenKey is the annotation whose change makes kube-scheduler try a pod again.
const wokenKey = "scheduler.berth/woken"

var errGone = errors.New("the pod is gone")

// cluster is what the extender asks of the API server, beside its watches.
type cluster interface {
	get(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	bind(ctx context.Context, p *pod, node string, promise decide.Promise) error
	// touch sets the annotation wokenKey, or returns errGone.
	touch(ctx context.Context, p *pod, token string) error
	// evict counts a pod that is gone as evicted.
	evict(ctx context.Context, p *pod, dryRun bool) error
	tell(ctx context.Context, p *pod, why cause, message string) error
}

type apiCluster struct{ *apiserver.Client }

func (c apiCluster) get(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	whole := new(corev1.Pod)
	return whole, apiserver.Do(ctx, c.Core.Get().Namespace(namespace).Resource("pods").Name(name)).Into(whole)
}

// bind relies on the API server to copy the annotation to the pod, in the same write.
func (c apiCluster) bind(ctx context.Context, p *pod, node string, promise decide.Promise) error {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.namespace, Name: p.name, UID: p.uid},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}
	if promise != nil {
		binding.Annotations = map[string]string{decide.PromiseKey: promise.String()}
	}
	return apiserver.Do(ctx, c.Core.Post().Namespace(p.namespace).Resource("pods").Name(p.name).SubResource("binding").Body(binding)).Error()
}

func (c apiCluster) touch(ctx context.Context, p *pod, token string) error {
	// The UID cannot be changed, so it makes the patch fail on another pod.
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: p.uid, Annotations: map[string]string{wokenKey: token}}})
	if err != nil {
		return err
	}
	err = apiserver.Do(ctx, c.Core.Patch(types.MergePatchType).Namespace(p.namespace).Resource("pods").Name(p.name).Body(patch)).Error()
	if apiserver.IsGone(err) {
		return errGone
	}
	return err
}

func (c apiCluster) evict(ctx context.Context, p *pod, dryRun bool) error {
	if err := disruption.Evict(ctx, c.Core, p.namespace, p.name, p.uid, dryRun); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (c apiCluster) tell(ctx context.Context, p *pod, why cause, message string) error {
	return c.RecordEvent(ctx, apiserver.Report{UID: p.uid, Namespace: p.namespace, Name: p.name, Reason: string(why), Message: message})
}
