//go:build !linux

package proc

import (
	"errors"

	"github.com/berth/berth/idset"
)

// Affinity needs Linux.
func Affinity(int) (idset.Set, error) { return idset.Set{}, errors.ErrUnsupported }

// SetAffinity needs Linux.
func SetAffinity(int, idset.Set) error { return errors.ErrUnsupported }
