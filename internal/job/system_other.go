//go:build !linux

package job

import (
	"errors"

	"github.com/berth/berth/cgroup"
)

func stamp(int, Tag) error                 { return errors.ErrUnsupported }
func checkWritable(string) error           { return errors.ErrUnsupported }
func startScope(Tag, int, bool) error      { return errors.ErrUnsupported }
func limitScope(Tag, *cgroup.Limits) error { return errors.ErrUnsupported }
func ownsFolder(string) bool               { return false }
