package scheduler

import (
	"context"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/k8s/apiserver"
)

const claimsResource, rulesResource = "resourceclaims", "devicetaintrules"

func claimsGroup(config rest.Config) (*rest.RESTClient, error) {
	return apiserver.Group(config, "/apis", resourceapi.SchemeGroupVersion,
		&resourceapi.ResourceClaim{}, &resourceapi.ResourceClaimList{}, &resourceapi.ResourceSlice{}, &resourceapi.ResourceSliceList{},
		&resourceapi.DeviceClass{}, &resourceapi.DeviceClassList{}, &resourceapi.DeviceTaintRule{}, &resourceapi.DeviceTaintRuleList{})
}

func (w *watches) startClaims(ctx context.Context, group *rest.RESTClient) {
	catalog := w.claims.catalog
	claims := byName(group, claimsResource, func(name types.NamespacedName, claim *resourceapi.ResourceClaim) {
		w.setClaimLocked(name, claim, time.Now())
	})
	claims.Trim = trimClaim
	follow(ctx, w, claims)
	follow(ctx, w, byName(group, "resourceslices", func(name types.NamespacedName, slice *resourceapi.ResourceSlice) {
		if catalog.SetSlice(name.Name, slice); slice != nil {
			w.reopenLocked(ptr.Deref(slice.Spec.NodeName, ""))
		}
	}))
	follow(ctx, w, byName(group, "deviceclasses", func(name types.NamespacedName, class *resourceapi.DeviceClass) {
		catalog.SetClass(name.Name, class)
		w.reopenLocked("")
	}))
	// kube-scheduler's role has these only where they are served.
	if w.claims.allocates {
		follow(ctx, w, byName(group, rulesResource, func(name types.NamespacedName, rule *resourceapi.DeviceTaintRule) {
			catalog.SetRule(name.Name, rule)
			w.reopenLocked("")
		}))
	}
}

// byName mirrors a resource whose objects are set by name, or to nil.
func byName[T interface {
	runtime.Object
	metav1.Object
}](group *rest.RESTClient, resource string, set func(types.NamespacedName, T),
) apiserver.Mirror[T, T] {
	var none T
	known := map[types.NamespacedName]bool{}
	name := func(object T) types.NamespacedName {
		return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	}
	change := func(object T) {
		known[name(object)] = true
		set(name(object), object)
	}
	return apiserver.Mirror[T, T]{
		Group: group, Resource: resource, Changed: change,
		Trim: func(whole T) T {
			whole.SetManagedFields(nil)
			return whole
		},
		Listed: func(all []T) {
			before := known
			known = map[types.NamespacedName]bool{}
			for _, object := range all {
				change(object)
			}
			for old := range before {
				if !known[old] {
					set(old, none)
				}
			}
		},
		Deleted: func(object T) {
			delete(known, name(object))
			set(name(object), none)
		},
	}
}
