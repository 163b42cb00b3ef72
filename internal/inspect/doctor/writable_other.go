//go:build !unix

package doctor

import "errors"

func writable(string) error { return errors.ErrUnsupported }
