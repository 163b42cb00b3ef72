package keep

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/berth/berth/internal/k8s/apiserver"
)

// This file is the keeper's calls to the API server. They name only its own Kubernetes node.

// get returns nil if there is no object.
func (k *keeper[T, P]) get(ctx context.Context) (P, error) {
	stored := P(new(T))
	err := apiserver.Do(ctx, k.Group.Get().Resource(k.Resource).Name(k.API.Node)).Into(stored)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return stored, err
}

// put creates an object that has no version, and otherwise replaces that version.
func (k *keeper[T, P]) put(ctx context.Context, next P) (P, error) {
	next.SetName(k.API.Node)
	// The server keeps the record of who set which field when it is left out.
	next.SetManagedFields(nil)
	request, stored := k.Group.Post(), P(new(T))
	if next.GetResourceVersion() != "" {
		request = k.Group.Put().Name(k.API.Node)
	}
	return stored, apiserver.Do(ctx, request.Resource(k.Resource).Body(next)).Into(stored)
}

// owner returns a reference to the Kubernetes node, with which the object is then deleted.
func (k *keeper[T, P]) owner(ctx context.Context) ([]metav1.OwnerReference, error) {
	var node corev1.Node
	err := apiserver.Do(ctx, k.API.Core.Get().Resource("nodes").Name(k.API.Node)).Into(&node)
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: k.API.Node, UID: node.UID}}, err
}

// watch tells each version of the object. It tells "" when the object is deleted,
// and when a watch opens, as that does not show what was deleted before it.
func (k *keeper[T, P]) watch(ctx context.Context, tell func(version string)) error {
	watching := false
	store := cache.NewUndeltaStore(func(items []any) {
		if len(items) > 0 {
			tell(items[0].(P).GetResourceVersion())
		} else if watching {
			tell("")
		}
	}, cache.MetaNamespaceKeyFunc)
	err := apiserver.Feed{
		Group: k.Group, Resource: k.Resource, Selector: "metadata.name=" + k.API.Node, Store: store, WatchOnly: true,
		Opened: func() {
			watching = true
			tell("")
		},
	}.Follow(ctx)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the cluster has no %s %s: install its CRD, or pass %s", k.Kind, k.Group.APIVersion().Version, k.offFlag())
	}
	return err
}
