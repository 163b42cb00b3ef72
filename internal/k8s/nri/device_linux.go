package nri

import (
	"errors"
	"io/fs"

	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sys/unix"
)

func deviceNode(path string) (*api.LinuxDevice, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	kind, ok := map[uint32]string{unix.S_IFCHR: "c", unix.S_IFBLK: "b"}[stat.Mode&unix.S_IFMT]
	if !ok {
		return nil, errors.New("it is not a device")
	}
	number := uint64(stat.Rdev) //nolint:unconvert // It has 32 bits on MIPS.
	return &api.LinuxDevice{
		Type: kind, Major: int64(unix.Major(number)), Minor: int64(unix.Minor(number)),
		FileMode: api.FileMode(fs.FileMode(stat.Mode).Perm()), Uid: api.UInt32(stat.Uid), Gid: api.UInt32(stat.Gid),
	}, nil
}
