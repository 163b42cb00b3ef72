package cgroup

import "github.com/moby/sys/mountinfo"

func cgroupMounts() ([]mount, error) {
	infos, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	mounts := make([]mount, len(infos))
	for i, info := range infos {
		mounts[i] = mount{info.Mountpoint, info.Root, info.FSType == "cgroup2", info.VFSOptions}
	}
	return mounts, err
}
