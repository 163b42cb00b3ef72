package fleet

import (
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
)

// Named returns nil for a name that no machine has.
func (f *Fleet) Named(name string) *Machine { return f.byName[name] }

// Rebook is replay.Rebook, on the machine that has just admitted a pod.
func (f *Fleet) Rebook(uid placement.PodUID, asked *placement.Request) error {
	m := f.homes[uid]
	f.count(&m.State.Grant(uid).Request, -1)
	f.count(asked, 1)
	defer m.changed()
	return replay.Rebook(m.State, uid, asked)
}
