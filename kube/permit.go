package kube

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// AnnotationNotAllowed is the reason for a pod that asks for more than the
// config lets its namespace.
const AnnotationNotAllowed placement.Reason = "AnnotationNotAllowed"

// anything stands for every other namespace, and for every annotation.
const anything = "*"

// Permit returns the refusal for a request whose intent the config's
// allowedAnnotations do not grant its namespace, or nil.
func (c *Config) Permit(r *placement.Request) *placement.Refusal {
	allowed, listed := c.allowed[r.Namespace]
	if !listed {
		allowed = c.allowed[anything]
	}
	if c.allowed == nil || slices.Contains(allowed, anything) {
		return nil
	}
	for _, a := range annotations {
		for _, value := range a.used(r) {
			if entry := a.key + "=" + value; !slices.Contains(allowed, a.key) && !slices.Contains(allowed, entry) {
				return &placement.Refusal{
					Reason:  AnnotationNotAllowed,
					Message: fmt.Sprintf("the config's allowedAnnotations do not allow %s in namespace %s", entry, r.Namespace),
				}
			}
		}
	}
	return nil
}

func (c *Config) readAllowedAnnotations(v *document.Value) error {
	namespaces, err := v.Fields()
	if err != nil {
		return err
	}
	c.allowed = map[string][]string{}
	for _, namespace := range namespaces {
		if name := namespace.Key(); name != anything && strings.Contains(name, anything) {
			return namespace.Errorf("a namespace is a whole name, or %q for all others", anything)
		}
		entries, err := namespace.Elements()
		if err != nil {
			return err
		}
		allowed := make([]string, len(entries))
		for i, entry := range entries {
			if allowed[i], err = entry.Text(); err != nil {
				return err
			}
			if err := checkAllowance(allowed[i]); err != nil {
				return entry.Wrap(err)
			}
		}
		c.allowed[namespace.Key()] = allowed
	}
	return nil
}

func checkAllowance(entry string) error {
	if entry == anything {
		return nil
	}
	key, value, hasValue := strings.Cut(entry, "=")
	a, err := findAnnotation(key)
	if err != nil || !hasValue {
		return err
	}
	return suggest.OneOf("value", value, a.values...)
}
