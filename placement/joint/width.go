package joint

import (
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Width returns how many nodes these count as. One without memory counts as one with the node that it is paired with.
func (j *Placer) Width(s *placement.State, nodes idset.Set) int {
	p := j.newProblem(s, nil)
	defer j.recycle(p)
	return len(p.cellsOf(nodes))
}
