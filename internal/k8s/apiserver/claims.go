package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/text/document"
)

// ErrNoClaims is for an API server without dynamic resource allocation.
var ErrNoClaims = errors.New("the API server does not serve " + dra.Group)

// Offered is the devices that drivers have published for this Kubernetes node.
type Offered struct {
	Devices map[dra.Ref]dra.Entry
	client  *Client
	// path is that of the version of the API that the server has.
	path string
}

// Offered reads the slices that name this Kubernetes node. The devices of any other lie on none of its nodes.
func (c *Client) Offered(ctx context.Context) (*Offered, error) {
	for _, version := range []string{"v1", "v1beta2", "v1beta1"} {
		o := &Offered{map[dra.Ref]dra.Entry{}, c, "/apis/" + dra.Group + "/" + version}
		// The server's cache will do, as the scheduler has seen the slices before.
		result := Do(ctx, c.Core.Get().AbsPath(o.path).Resource("resourceslices").
			Param("fieldSelector", resourceapi.ResourceSliceSelectorNodeName+"="+c.Node).Param("resourceVersion", "0"))
		if err := result.Error(); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		var all []*resourceapi.ResourceSlice
		text, _ := result.Raw() // Its error is the result's.
		if err := document.Read(bytes.NewReader(text), "resourceslices", nil, func(v *document.Value) error {
			// Fields that berth does not know bear on allocating, and not on where a device lies.
			slice, err := dra.DecodeSlice(v, func(string) {})
			all = append(all, slice)
			return err
		}); err != nil {
			return nil, err
		}
		for _, entry := range dra.Serving(all, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.Node}}) {
			o.Devices[entry.Ref()] = entry
		}
		return o, nil
	}
	return nil, ErrNoClaims
}

// UsedBy returns, by container, the devices of a pod's claims. It fails while one is not allocated.
func (o *Offered) UsedBy(ctx context.Context, pod *Pod) (used map[string][]dra.Ref, err error) {
	used = dra.Used(pod.Claims, func(claim *dra.Claim) (allocation *resourceapi.AllocationResult) {
		if err == nil && len(claim.Uses) > 0 {
			allocation, err = o.allocation(ctx, pod.Metadata.Namespace, claim)
		}
		return allocation
	})
	return used, err
}

func (o *Offered) allocation(ctx context.Context, namespace string, claim *dra.Claim) (*resourceapi.AllocationResult, error) {
	if claim.Name == "" {
		return nil, fmt.Errorf("claim %s has yet to be made from its template", claim.Alias)
	}
	result := Do(ctx, o.client.Core.Get().AbsPath(o.path).Namespace(namespace).Resource("resourceclaims").Name(claim.Name))
	if err := result.Error(); err != nil {
		return nil, err
	}
	// The status is the same in every version.
	var object struct {
		Status resourceapi.ResourceClaimStatus `json:"status"`
	}
	text, _ := result.Raw() // Its error is the result's.
	if err := json.Unmarshal(text, &object); err != nil {
		return nil, fmt.Errorf("claim %s: %w", claim.Name, err)
	}
	if object.Status.Allocation == nil {
		return nil, fmt.Errorf("claim %s is not allocated", claim.Name)
	}
	return object.Status.Allocation, nil
}
