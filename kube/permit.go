package kube

import (
	"strings"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// AnnotationNotAllowed is the reason for a pod that asks for more than the
// config lets its namespace.
const AnnotationNotAllowed = decide.AnnotationNotAllowed

// Permit returns the refusal for a request whose intent the config's
// allowedAnnotations do not grant its namespace, or nil.
func (c *Config) Permit(r *placement.Request) *placement.Refusal {
	return decide.Limits(c.allowed).Check(r, nil)
}

// AllowedAnnotations returns that field of the config, which must not be changed.
// It is nil if every namespace may use every annotation.
func (c *Config) AllowedAnnotations() map[string][]string { return c.allowed }

func (c *Config) readAllowedAnnotations(v *document.Value) error {
	namespaces, err := v.Fields()
	if err != nil {
		return err
	}
	c.allowed = map[string][]string{}
	for _, namespace := range namespaces {
		if name := namespace.Key(); name != decide.Anything && strings.Contains(name, decide.Anything) {
			return namespace.Errorf("a namespace is a whole name, or %q for all others", decide.Anything)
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
	if entry == decide.Anything {
		return nil
	}
	key, value, hasValue := strings.Cut(entry, "=")
	a, err := findAnnotation(key)
	if err != nil || !hasValue {
		return err
	}
	return suggest.OneOf("value", value, a.values...)
}
