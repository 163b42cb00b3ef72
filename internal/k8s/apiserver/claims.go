package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/text/document"
)

// ErrNoClaims is for an API server without dynamic resource allocation.
var ErrNoClaims = errors.New("the API server does not serve " + dra.Group)

// Offered is the devices that drivers have published, as far as they have been needed.
type Offered struct {
	devices map[dra.Ref]dra.Entry
	// drivers has those whose slices without a Kubernetes node have been read too.
	drivers map[string]bool
	client  *Client
	// path is that of the version of the API that the server has.
	path string
}

// Offered reads the slices that name this Kubernetes node.
func (c *Client) Offered(ctx context.Context) (*Offered, error) {
	for _, version := range []string{"v1", "v1beta2", "v1beta1"} {
		o := &Offered{map[dra.Ref]dra.Entry{}, map[string]bool{}, c, "/apis/" + dra.Group + "/" + version}
		if err := o.read(ctx, fields.Set{resourceapi.ResourceSliceSelectorNodeName: c.Node}); err == nil {
			return o, nil
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return nil, ErrNoClaims
}

func (o *Offered) read(ctx context.Context, selector fields.Set) error {
	// The server's cache will do, as a device that is missing is asked for again.
	result := Do(ctx, o.client.Core.Get().AbsPath(o.path).Resource("resourceslices").Param("fieldSelector", selector.String()).Param("resourceVersion", "0"))
	if err := result.Error(); err != nil {
		return err
	}
	var all []*resourceapi.ResourceSlice
	text, _ := result.Raw() // Its error is the result's.
	if err := document.Read(bytes.NewReader(text), "resourceslices", nil, func(v *document.Value) error {
		// Fields that berth does not know bear on allocating, and not on where a device lies.
		slice, err := dra.DecodeSlice(v, func(string) {})
		all = append(all, slice)
		return err
	}); err != nil {
		return err
	}
	for _, entry := range dra.Serving(all, nil) {
		o.devices[entry.Ref()] = entry
	}
	return nil
}

// Device returns one that a pod of this Kubernetes node has been allocated, and that therefore serves it.
func (o *Offered) Device(ctx context.Context, ref dra.Ref) (dra.Entry, error) {
	if _, listed := o.devices[ref]; !listed && !o.drivers[ref.Driver] {
		if err := o.read(ctx, fields.Set{resourceapi.ResourceSliceSelectorNodeName: "", resourceapi.ResourceSliceSelectorDriver: ref.Driver}); err != nil {
			return dra.Entry{}, err
		}
		o.drivers[ref.Driver] = true
	}
	entry, listed := o.devices[ref]
	if !listed {
		return entry, fmt.Errorf("no ResourceSlice lists %s %s", ref.Driver, ref.ID())
	}
	return entry, nil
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
