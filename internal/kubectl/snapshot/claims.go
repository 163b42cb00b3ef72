package snapshot

import (
	"bufio"
	"cmp"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/text/document"
)

// Claims has the objects of dynamic resource allocation, without the drivers' configuration, which may be secret.
type Claims struct {
	// Listed says that what is not here does not exist.
	Listed    bool
	classes   []*resourceapi.DeviceClass
	slices    []*resourceapi.ResourceSlice
	rules     []*resourceapi.DeviceTaintRule
	templates []*resourceapi.ResourceClaimTemplate
	claims    []*resourceapi.ResourceClaim
}

func identity(kind string, whole *metav1.ObjectMeta) (metav1.TypeMeta, metav1.ObjectMeta) {
	return metav1.TypeMeta{APIVersion: resourceapi.SchemeGroupVersion.String(), Kind: kind},
		metav1.ObjectMeta{Namespace: whole.Namespace, Name: whole.Name, UID: whole.UID, CreationTimestamp: whole.CreationTimestamp}
}

// AddClass adds a DeviceClass.
func (c *Claims) AddClass(whole *resourceapi.DeviceClass) {
	class := &resourceapi.DeviceClass{Spec: whole.Spec}
	class.TypeMeta, class.ObjectMeta = identity(allocate.ClassKind, &whole.ObjectMeta)
	class.Spec.Config, c.classes = nil, append(c.classes, class)
}

// AddSlice adds a ResourceSlice.
func (c *Claims) AddSlice(whole *resourceapi.ResourceSlice) {
	slice := &resourceapi.ResourceSlice{Spec: whole.Spec}
	slice.TypeMeta, slice.ObjectMeta = identity(allocate.SliceKind, &whole.ObjectMeta)
	c.slices = append(c.slices, slice)
}

// AddRule adds a DeviceTaintRule.
func (c *Claims) AddRule(whole *resourceapi.DeviceTaintRule) {
	rule := &resourceapi.DeviceTaintRule{Spec: whole.Spec}
	rule.TypeMeta, rule.ObjectMeta = identity(allocate.RuleKind, &whole.ObjectMeta)
	c.rules = append(c.rules, rule)
}

// AddTemplate adds a ResourceClaimTemplate.
func (c *Claims) AddTemplate(whole *resourceapi.ResourceClaimTemplate) {
	template := &resourceapi.ResourceClaimTemplate{Spec: resourceapi.ResourceClaimTemplateSpec{Spec: whole.Spec.Spec}}
	template.TypeMeta, template.ObjectMeta = identity(allocate.TemplateKind, &whole.ObjectMeta)
	template.Spec.Spec.Devices.Config, c.templates = nil, append(c.templates, template)
}

// AddClaim adds a ResourceClaim.
func (c *Claims) AddClaim(whole *resourceapi.ResourceClaim) {
	claim := &resourceapi.ResourceClaim{Spec: whole.Spec, Status: resourceapi.ResourceClaimStatus{ReservedFor: whole.Status.ReservedFor}}
	claim.TypeMeta, claim.ObjectMeta = identity(allocate.ClaimKind, &whole.ObjectMeta)
	if a := whole.Status.Allocation; a != nil {
		claim.Status.Allocation = &resourceapi.AllocationResult{NodeSelector: a.NodeSelector, Devices: resourceapi.DeviceAllocationResult{Results: a.Devices.Results}}
	}
	if pod := whole.Annotations[allocate.AllocatedKey]; pod != "" {
		claim.Annotations = map[string]string{allocate.AllocatedKey: pod}
	}
	claim.Spec.Devices.Config, c.claims = nil, append(c.claims, claim)
}

// ByBerth reports whether berth-scheduler is seen to allocate claims. Its annotation
// outlasts the option and the allocation, so only the newest allocated claim counts.
func (c *Claims) ByBerth() bool {
	var newest *resourceapi.ResourceClaim
	for _, claim := range c.claims {
		if claim.Status.Allocation != nil && (newest == nil || newest.CreationTimestamp.Before(&claim.CreationTimestamp)) {
			newest = claim
		}
	}
	if newest == nil {
		return false
	}
	pod, users := types.UID(newest.Annotations[allocate.AllocatedKey]), newest.Status.ReservedFor
	return pod != "" && (len(users) == 0 || slices.ContainsFunc(users, func(user resourceapi.ResourceClaimConsumerReference) bool { return user.UID == pod }))
}

// Catalog returns a new one with the objects.
func (c *Claims) Catalog() *allocate.Catalog {
	catalog := allocate.NewCatalog()
	for _, class := range c.classes {
		catalog.SetClass(class.Name, class)
	}
	for _, slice := range c.slices {
		catalog.SetSlice(slice.Name, slice)
	}
	for _, rule := range c.rules {
		catalog.SetRule(rule.Name, rule)
	}
	for _, template := range c.templates {
		catalog.SetTemplate(types.NamespacedName{Namespace: template.Namespace, Name: template.Name}, template)
	}
	for _, claim := range c.claims {
		catalog.SetClaim(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}, claim)
	}
	return catalog
}

func (c *Claims) isEmpty() bool {
	return len(c.classes)+len(c.slices)+len(c.rules)+len(c.templates)+len(c.claims) == 0
}

func (c *Claims) write(out *bufio.Writer) error {
	const separator = ",\n"
	return cmp.Or(
		writeItems(out, separator, c.classes...), writeItems(out, separator, c.slices...), writeItems(out, separator, c.rules...),
		writeItems(out, separator, c.templates...), writeItems(out, separator, c.claims...),
	)
}

// addClaimObject is for one of allocate.Kinds.
func (r *reader) addClaimObject(kind string, v *document.Value) error {
	gap := func(text string) { r.Gaps = append(r.Gaps, text) }
	switch c := &r.Claims; kind {
	case allocate.ClassKind:
		return addDecoded(c.AddClass)(dra.DecodeClass(v, gap))
	case allocate.SliceKind:
		return addDecoded(c.AddSlice)(dra.DecodeSlice(v, gap))
	case allocate.RuleKind:
		return addDecoded(c.AddRule)(dra.DecodeRule(v))
	case allocate.TemplateKind:
		return addDecoded(c.AddTemplate)(dra.DecodeTemplate(v, gap))
	default:
		return addDecoded(c.AddClaim)(dra.DecodeClaim(v, gap))
	}
}

func addDecoded[T any](add func(*T)) func(*T, error) error {
	return func(object *T, err error) error {
		if err == nil {
			add(object)
		}
		return err
	}
}
