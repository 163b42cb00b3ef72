package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// FieldError is a fault in one field of a pod.
type FieldError struct {
	// Path leads from the pod to the field, through names and indexes in decimal.
	Path []string
	Err  error
}

func (e *FieldError) Error() string {
	var path strings.Builder
	for _, step := range e.Path {
		switch _, err := strconv.Atoi(step); {
		case err == nil:
			fmt.Fprintf(&path, "[%s]", step)
		case strings.ContainsAny(step, "./ "):
			fmt.Fprintf(&path, "[%.80q]", step)
		default:
			fmt.Fprintf(&path, ".%.80s", step)
		}
	}
	return strings.TrimPrefix(path.String(), ".") + ": " + e.Err.Error()
}

func (e *FieldError) Unwrap() error { return e.Err }

// at places an error below a path, and leaves nil as it is.
func at(err error, path ...string) error {
	switch inner := err.(type) { //nolint:errorlint // Only an unwrapped path can be lengthened.
	case nil:
		return nil
	case *FieldError:
		return &FieldError{slices.Concat(path, inner.Path), inner.Err}
	}
	return &FieldError{slices.Clone(path), err}
}
