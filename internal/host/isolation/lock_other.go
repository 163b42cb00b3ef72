//go:build !linux

package isolation

import "errors"

func lockRecord() (unlock func(), err error) { return nil, errors.ErrUnsupported }
