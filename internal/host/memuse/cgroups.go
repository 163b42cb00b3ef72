package memuse

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/placement"
)

// holder is the cgroup of a pod or job. It is zero if that is not known.
type holder struct {
	cgroup.Group
	// absent is set if it has yet to be made, or has gone, and so uses nothing.
	absent bool
}

// finder finds holders' cgroups. A pod's own has what its containers have left in tmpfs and hugetlbfs.
type finder struct {
	root cgroup.Group
	jobs map[placement.PodUID]cgroup.Group
	// pods has, by UID, the paths below root. It is made on first use, and hasKubelet with it.
	pods       map[placement.PodUID]string
	hasKubelet bool
}

func (f *finder) find(r *placement.Request) holder {
	if group, isJob := f.jobs[r.UID]; isJob {
		_, err := os.Stat(group.Dirs[cgroup.Cpuset])
		return holder{group, group.Has(cgroup.Cpuset) && errors.Is(err, fs.ErrNotExist)}
	}
	if f.pods == nil {
		f.pods = map[placement.PodUID]string{}
		if f.root.Has(cgroup.Memory) {
			f.search("", false)
		}
	}
	if path, found := f.pods[r.UID]; found {
		return holder{Group: f.root.Child(path)}
	}
	return holder{absent: f.hasKubelet && r.Namespace != ""}
}

// search looks in kubepods, which may lie within a kubelet's cgroupRoot, for podUID and burstable/podUID.
// Under systemd those are kubepods-podUID.slice and so on, with _ for each - in the UID.
func (f *finder) search(path string, within bool) {
	entries, _ := os.ReadDir(filepath.Join(f.root.Dirs[cgroup.Memory], path)) // It may just have gone.
	var others []string
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		name, below := entry.Name(), filepath.Join(path, entry.Name())
		if stem, isSlice := strings.CutSuffix(name, ".slice"); isSlice {
			name = strings.ReplaceAll(stem[strings.LastIndexByte(stem, '-')+1:], "_", "-")
		}
		switch uid, isPod := strings.CutPrefix(name, "pod"); {
		case within && isPod:
			f.pods[placement.PodUID(uid)] = below
		case within || name == "kubepods":
			f.hasKubelet = true
			f.search(below, true)
		case path == "":
			others = append(others, below)
		}
	}
	for _, other := range others {
		if !f.hasKubelet {
			f.search(other, false)
		}
	}
}
