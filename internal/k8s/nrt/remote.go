package nrt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/berth/berth/internal/k8s/apiserver"
)

type object = v1alpha2.NodeResourceTopology

const (
	collection = "apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
	callLimit  = 30 * time.Second
	// A watch lasts between this and twice this, so that a cluster's do not end together.
	watchSeconds = 300
)

var errNoCRD = errors.New("the cluster has no NodeResourceTopology v1alpha2: install its CRD, or pass --publish-topology=false")

// remote is this Kubernetes node's object on the API server.
type remote struct{ api *apiserver.Client }

func call[T object | metav1.PartialObjectMetadata](ctx context.Context, r remote, method, path string, body []byte) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	reply, err := r.api.Call(ctx, method, path, nil, body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	result := new(T)
	if err := json.NewDecoder(reply).Decode(result); err != nil {
		return nil, fmt.Errorf("reply to %s %s: %w", method, path, err)
	}
	return result, nil
}

// get returns nil if there is no object.
func (r remote) get(ctx context.Context) (*object, error) {
	stored, err := call[object](ctx, r, http.MethodGet, collection+"/"+r.api.Node, nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return stored, err
}

// put creates an object that has no version, and otherwise replaces that version.
func (r remote) put(ctx context.Context, next *object) (*object, error) {
	next.APIVersion, next.Kind, next.Name = v1alpha2.SchemeGroupVersion.String(), "NodeResourceTopology", r.api.Node
	// The server keeps the record of who set which field when it is left out.
	next.ManagedFields = nil
	body, err := json.Marshal(next)
	if err != nil {
		return nil, err
	}
	if next.ResourceVersion == "" {
		return call[object](ctx, r, http.MethodPost, collection, body)
	}
	return call[object](ctx, r, http.MethodPut, collection+"/"+r.api.Node, body)
}

// owner returns a reference to the Kubernetes node, with which the object is then deleted.
func (r remote) owner(ctx context.Context) ([]metav1.OwnerReference, error) {
	node, err := call[metav1.PartialObjectMetadata](ctx, r, http.MethodGet, "api/v1/nodes/"+r.api.Node, nil)
	if err != nil {
		return nil, err
	}
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: r.api.Node, UID: node.UID}}, nil
}

// event is a change of the object or, with err set, the end of the watch. That
// is io.EOF if nothing is wrong.
type event struct {
	object  *object
	deleted bool
	err     error
}

// watch follows the object until ctx ends.
func (r remote) watch(ctx context.Context) (<-chan event, error) {
	seconds := watchSeconds + rand.N(watchSeconds)
	call, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+callLimit)
	// A server that takes the call and never answers must not cost all that time.
	impatience := time.AfterFunc(callLimit, cancel)
	defer impatience.Stop()
	stream, err := r.api.Call(call, http.MethodGet, collection, url.Values{
		"watch": {"true"}, "fieldSelector": {"metadata.name=" + r.api.Node},
		"resourceVersion": {"0"}, "timeoutSeconds": {strconv.Itoa(seconds)},
	}, nil)
	if apierrors.IsNotFound(err) {
		err = errNoCRD
	}
	if err != nil {
		cancel()
		return nil, err
	}
	events := make(chan event)
	go func() {
		defer cancel()
		defer stream.Close()
		for decoder := json.NewDecoder(stream); ; {
			e := readEvent(decoder)
			select {
			case events <- e:
			case <-ctx.Done():
			}
			if e.err != nil || ctx.Err() != nil {
				return
			}
		}
	}()
	return events, nil
}

func readEvent(decoder *json.Decoder) event {
	var read struct {
		Type   watch.EventType
		Object struct {
			object
			// Message is that of an error.
			Message string
		}
	}
	if err := decoder.Decode(&read); err != nil {
		return event{err: err}
	}
	if read.Type == watch.Error {
		return event{err: fmt.Errorf("watch: %s", read.Object.Message)}
	}
	return event{object: &read.Object.object, deleted: read.Type == watch.Deleted}
}
