package allocate

import (
	"cmp"
	"slices"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/text/document"
)

// The kinds that a catalog has.
const (
	ClassKind    = "DeviceClass"
	SliceKind    = "ResourceSlice"
	ClaimKind    = "ResourceClaim"
	TemplateKind = "ResourceClaimTemplate"
	RuleKind     = "DeviceTaintRule"
)

// Kinds lists them.
func Kinds() []string { return []string{ClassKind, SliceKind, ClaimKind, TemplateKind, RuleKind} }

var celFeatures = cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true}

// expressions is made on first use, as CEL's environment takes milliseconds to build.
var expressions = sync.OnceValue(func() *cel.Cache { return cel.NewCache(256, celFeatures) })

// Source is an object in a file.
type Source struct {
	*document.Value
	Kind string
	// Namespace is for an object that names none.
	Namespace string
	// Deleted says that a watch saw it go. Pods that came before may still need its spec.
	Deleted bool
	Warn    func(string)
}

func (s *Source) name(meta *metav1.ObjectMeta) types.NamespacedName {
	meta.Namespace = cmp.Or(meta.Namespace, s.Namespace, metav1.NamespaceDefault)
	return types.NamespacedName{Namespace: meta.Namespace, Name: meta.Name}
}

// fates words what comes of a deletion. A catalog is the same for all the pods of an input, before it or after.
var fates = map[string]string{SliceKind: takenOut, RuleKind: takenOut, ClassKind: leftIn, TemplateKind: leftIn}

const takenOut, leftIn = "to be gone for earlier pods too", "to be there for later pods too"

func unless[T any](deleted bool, object *T) *T {
	if deleted {
		return nil
	}
	return object
}

// Read takes up an object of one of the Kinds, in place of an earlier one of its name.
func (c *Catalog) Read(s Source) error {
	if fate := fates[s.Kind]; s.Deleted && fate != "" {
		s.Warn(s.Errorf("%s %.80q is deleted, and is taken %s", s.Kind, s.Get("metadata", "name").Hint(), fate).Error())
	}
	switch s.Kind {
	case ClassKind:
		class, err := dra.DecodeClass(s.Value, s.Warn)
		if err != nil {
			return err
		}
		c.SetClass(class.Name, class)
		return checkSelectors(s.Value, class.Spec.Selectors)
	case SliceKind:
		slice, err := dra.DecodeSlice(s.Value, s.Warn)
		if err == nil {
			c.SetSlice(slice.Name, unless(s.Deleted, slice))
		}
		return err
	case RuleKind:
		rule, err := dra.DecodeRule(s.Value)
		if err == nil {
			c.SetRule(rule.Name, unless(s.Deleted, rule))
		}
		return err
	case TemplateKind:
		template, err := dra.DecodeTemplate(s.Value, s.Warn)
		if err != nil {
			return err
		}
		c.SetTemplate(s.name(&template.ObjectMeta), template)
		return checkSpec(s.Value, &template.Spec.Spec)
	}
	claim, err := dra.DecodeClaim(s.Value, s.Warn)
	if err != nil {
		return err
	}
	if s.Deleted {
		claim.Status = resourceapi.ResourceClaimStatus{}
	}
	c.SetClaim(s.name(&claim.ObjectMeta), claim)
	return checkSpec(s.Value, &claim.Spec)
}

func checkSpec(v *document.Value, spec *resourceapi.ResourceClaimSpec) (err error) {
	for i := range spec.Devices.Requests {
		for _, option := range optionsOf(&spec.Devices.Requests[i]) {
			err = cmp.Or(err, checkSelectors(v, option.Selectors))
		}
	}
	return err
}

// checkSelectors refuses what the API server would.
func checkSelectors(v *document.Value, selectors []resourceapi.DeviceSelector) error {
	if len(selectors) > resourceapi.DeviceSelectorsMaxSize {
		return v.Errorf("there are more than Kubernetes' limit of %d selectors", resourceapi.DeviceSelectorsMaxSize)
	}
	if slices.ContainsFunc(selectors, func(s resourceapi.DeviceSelector) bool { return s.CEL == nil }) {
		return v.Errorf("a selector needs a cel.expression")
	}
	// A cluster has checked its own, and compiling takes a millisecond.
	if v.Get("metadata", "uid") != nil {
		return nil
	}
	for _, selector := range selectors {
		text := selector.CEL.Expression
		if len(text) > resourceapi.CELSelectorExpressionMaxLength {
			return v.Errorf("a selector is longer than Kubernetes' limit of %d bytes", resourceapi.CELSelectorExpressionMaxLength)
		}
		switch compiled := cel.GetCompiler(celFeatures).CompileCELExpression(text, cel.Options{}); {
		case compiled.Error != nil:
			return v.Errorf("selector %.80q: %s", text, firstLine(compiled.Error))
		case compiled.MaxCost > resourceapi.CELSelectorExpressionMaxCost:
			return v.Errorf("selector %.80q could cost more than Kubernetes' limit", text)
		}
	}
	return nil
}
