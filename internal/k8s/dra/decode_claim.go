package dra

import (
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
)

// DecodeClass reads a DeviceClass.
func DecodeClass(v *document.Value, warn func(string)) (*resourceapi.DeviceClass, error) {
	class := &resourceapi.DeviceClass{}
	d, err := newDecoder(v, &class.ObjectMeta, warn)
	if err != nil {
		return nil, err
	}
	return class, decode(d, v.Get("spec"), &class.Spec)
}

// DecodeRule reads a DeviceTaintRule, which is the same in every version.
func DecodeRule(v *document.Value) (*resourceapi.DeviceTaintRule, error) {
	rule := &resourceapi.DeviceTaintRule{}
	return rule, cmp.Or(document.Decode(v.Get("metadata"), &rule.ObjectMeta), document.DecodeStrict(v.Get("spec"), &rule.Spec))
}

// DecodeClaim reads a ResourceClaim, with the API server's defaults.
func DecodeClaim(v *document.Value, warn func(string)) (*resourceapi.ResourceClaim, error) {
	claim := &resourceapi.ResourceClaim{}
	d, err := newDecoder(v, &claim.ObjectMeta, warn)
	if err != nil {
		return nil, err
	}
	return claim, cmp.Or(
		d.claimSpec(v.Get("spec"), &claim.Spec),
		document.Decode(v.Get("status", "allocation"), &claim.Status.Allocation),
		document.Decode(v.Get("status", "reservedFor"), &claim.Status.ReservedFor),
	)
}

// DecodeTemplate reads a ResourceClaimTemplate, with the API server's defaults.
func DecodeTemplate(v *document.Value, warn func(string)) (*resourceapi.ResourceClaimTemplate, error) {
	template := &resourceapi.ResourceClaimTemplate{}
	d, err := newDecoder(v, &template.ObjectMeta, warn)
	if err != nil {
		return nil, err
	}
	if misplaced := v.Get("spec", "devices"); misplaced != nil {
		return nil, misplaced.Errorf("in a template, the field belongs under spec.spec")
	}
	var frame struct {
		Metadata metav1.ObjectMeta  `json:"metadata"`
		Spec     map[string]ignored `json:"spec"`
	}
	return template, cmp.Or(decode(d, v.Get("spec"), &frame), d.claimSpec(v.Get("spec", "spec"), &template.Spec.Spec))
}

// ignored takes any value.
type ignored struct{}

func (ignored) UnmarshalJSON([]byte) error { return nil }

func (d decoder) claimSpec(v *document.Value, spec *resourceapi.ResourceClaimSpec) (err error) {
	if d.beta1 {
		var old struct {
			Devices struct {
				resourceapi.DeviceClaim
				Requests []struct {
					resourceapi.ExactDeviceRequest
					Name           string                         `json:"name"`
					FirstAvailable []resourceapi.DeviceSubRequest `json:"firstAvailable"`
				} `json:"requests"`
			} `json:"devices"`
		}
		err = decode(d, v, &old)
		spec.Devices = old.Devices.DeviceClaim
		for _, r := range old.Devices.Requests {
			request := resourceapi.DeviceRequest{Name: r.Name, FirstAvailable: r.FirstAvailable}
			if r.DeviceClassName != "" {
				request.Exactly = &r.ExactDeviceRequest
			}
			spec.Devices.Requests = append(spec.Devices.Requests, request)
		}
	} else {
		err = decode(d, v, spec)
	}
	if err != nil {
		return err
	}
	return completeClaim(v.Get("devices"), &spec.Devices)
}

// completeClaim sets the defaults, and refuses what the API server would and the allocator relies on.
func completeClaim(v *document.Value, claim *resourceapi.DeviceClaim) error {
	if max(len(claim.Requests), len(claim.Constraints)) > resourceapi.DeviceRequestsMaxSize {
		return v.Errorf("there are more than Kubernetes' limit of %d requests or constraints", resourceapi.DeviceRequestsMaxSize)
	}
	var names []string
	requests, _ := v.Get("requests").Elements() // They have been decoded.
	for i := range claim.Requests {
		r, at := &claim.Requests[i], requests[i]
		names = append(names, r.Name)
		switch {
		case (r.Exactly == nil) == (len(r.FirstAvailable) == 0):
			return at.Errorf("a request needs either exactly (in v1beta1, a deviceClassName) or firstAvailable")
		case len(r.FirstAvailable) > resourceapi.FirstAvailableDeviceRequestMaxSize:
			return at.Errorf("firstAvailable has more than Kubernetes' limit of %d entries", resourceapi.FirstAvailableDeviceRequestMaxSize)
		case r.Exactly != nil:
			if err := completeAmount(at, r.Exactly.DeviceClassName, &r.Exactly.AllocationMode, &r.Exactly.Count); err != nil {
				return err
			}
		}
		for j := range r.FirstAvailable {
			sub := &r.FirstAvailable[j]
			names = append(names, r.Name+"/"+sub.Name)
			if err := completeAmount(at, sub.DeviceClassName, &sub.AllocationMode, &sub.Count); err != nil {
				return err
			}
		}
		if r.Name == "" || len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names) {
			return at.Errorf("each request needs a name of its own")
		}
	}
	constraints, _ := v.Get("constraints").Elements()
	for i, constraint := range claim.Constraints {
		if (constraint.MatchAttribute == nil) == (constraint.DistinctAttribute == nil) {
			return constraints[i].Errorf("a constraint needs either matchAttribute or distinctAttribute")
		}
		for _, name := range constraint.Requests {
			if err := suggest.OneOf("request", name, names...); err != nil {
				return constraints[i].Wrap(err)
			}
		}
	}
	return nil
}

func completeAmount(v *document.Value, class string, mode *resourceapi.DeviceAllocationMode, count *int64) error {
	if *mode = cmp.Or(*mode, resourceapi.DeviceAllocationModeExactCount); *mode == resourceapi.DeviceAllocationModeExactCount {
		*count = cmp.Or(*count, 1)
	}
	switch {
	case class == "":
		return v.Errorf("the request has no deviceClassName")
	case *mode == resourceapi.DeviceAllocationModeAll && *count != 0:
		return v.Errorf("allocationMode All takes no count")
	case *count < 0 || *count > resourceapi.AllocationResultsMaxSize:
		return v.Errorf("the count %d is outside 1 to Kubernetes' limit of %d", *count, resourceapi.AllocationResultsMaxSize)
	}
	return v.Wrap(suggest.OneOf("allocationMode", *mode, resourceapi.DeviceAllocationModeExactCount, resourceapi.DeviceAllocationModeAll))
}
