//go:build !linux

package nri

import (
	"errors"

	"github.com/containerd/nri/pkg/api"
)

func deviceNode(string) (*api.LinuxDevice, error) { return nil, errors.ErrUnsupported }
