package fleet

import (
	"strconv"
	"strings"

	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
)

// Reach returns the machine of a name, or nil. A kind that is made as needed grows until it has that
// one, so that a binding holds whichever pod comes first.
func (f *Fleet) Reach(name string) (*Machine, error) {
	if kind := f.kindOf(name); kind != nil && kind.Count == AsNeeded {
		number, _ := strconv.Atoi(strings.TrimPrefix(name, kind.Name+"-")) // Any other name is no machine's.
		for name == kind.Name+"-"+strconv.Itoa(number) && number <= MaxMachines && kind.made < number {
			if _, err := f.add(kind, false); err != nil {
				return nil, err
			}
		}
	}
	return f.byName[name], nil
}

// Rebook is replay.Rebook, on the machine that has just admitted a pod.
func (f *Fleet) Rebook(uid placement.PodUID, asked *placement.Request) error {
	m := f.homes[uid]
	f.count(&m.State.Grant(uid).Request, -1)
	f.count(asked, 1)
	defer m.changed()
	return replay.Rebook(m.State, uid, asked)
}
