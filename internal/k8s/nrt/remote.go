package nrt

import (
	"context"
	"errors"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/berth/berth/internal/k8s/apiserver"
)

type object = v1alpha2.NodeResourceTopology

const topologies = "noderesourcetopologies"

var errNoCRD = errors.New("the cluster has no NodeResourceTopology v1alpha2: install its CRD, or pass --publish-topology=false")

// remote is this Kubernetes node's object on the API server.
type remote struct{ *apiserver.Client }

// get returns nil if there is no object.
func (r remote) get(ctx context.Context) (*object, error) {
	stored := new(object)
	err := apiserver.Do(ctx, r.Topology.Get().Resource(topologies).Name(r.Node)).Into(stored)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return stored, err
}

// put creates an object that has no version, and otherwise replaces that version.
func (r remote) put(ctx context.Context, next *object) (*object, error) {
	next.Name = r.Node
	// The server keeps the record of who set which field when it is left out.
	next.ManagedFields = nil
	request, stored := r.Topology.Post(), new(object)
	if next.ResourceVersion != "" {
		request = r.Topology.Put().Name(r.Node)
	}
	return stored, apiserver.Do(ctx, request.Resource(topologies).Body(next)).Into(stored)
}

// owner returns a reference to the Kubernetes node, with which the object is then deleted.
func (r remote) owner(ctx context.Context) ([]metav1.OwnerReference, error) {
	var node corev1.Node
	err := apiserver.Do(ctx, r.Core.Get().Resource("nodes").Name(r.Node)).Into(&node)
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: r.Node, UID: node.UID}}, err
}

// follow tells each version of the object. It tells "" when the object is deleted,
// and when a watch opens, as that does not show what was deleted before it.
func (r remote) follow(ctx context.Context, tell func(version string)) error {
	watching := false
	store := cache.NewUndeltaStore(func(items []any) {
		if len(items) > 0 {
			tell(items[0].(*object).ResourceVersion)
		} else if watching {
			tell("")
		}
	}, cache.MetaNamespaceKeyFunc)
	err := apiserver.Feed{
		Group: r.Topology, Resource: topologies, Selector: "metadata.name=" + r.Node, Store: store, WatchOnly: true,
		Opened: func() {
			watching = true
			tell("")
		},
	}.Follow(ctx)
	if apierrors.IsNotFound(err) {
		return errNoCRD
	}
	return err
}
