package joint

import (
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Offer is what one node has for requests without an intent. Unlike a Room, it
// is not lowered by what pods in the shared pool have requested.
type Offer struct {
	Node int
	// Nodes has Node, and the nodes without memory that are paired with it.
	Nodes idset.Set
	// Idle is what the node could give if nothing were held, and Free what it can
	// give now. Both name every resource of the machine. A device counts for each
	// node from which it adds nothing to a grant's width.
	Idle, Free placement.Amounts
}

// Offers returns the offer of each node that has CPUs or devices, in order.
func (j *Placer) Offers(s *placement.State) []Offer {
	p := j.newProblem(s, &placement.Request{})
	defer j.recycle(p)
	p.state = p.bookUse(0)
	p.cpus = p.findUsableCPUs(idset.Set{})
	p.countSupplies()
	var offers []Offer
	for c := range p.cells {
		offer := Offer{Node: p.nodeID(c), Nodes: p.nodesIn(c), Idle: placement.Amounts{}, Free: placement.Amounts{}}
		useful := !p.cells[c].cpus.IsZero()
		for dim, resource := range s.Resources() {
			unit := p.supplies[dim].unit
			idle, free := p.inReach(p.idle, dim, c), p.inReach(p.free, dim, c)
			if dim == cpuDim {
				unit, free = 1000*unit, p.grantableIn(c)
			}
			offer.Idle[resource], offer.Free[resource] = idle*unit, free*unit
			useful = useful || p.idle[dim][c] > 0
		}
		if useful {
			offers = append(offers, offer)
		}
	}
	return offers
}

// grantableIn counts the units of CPU that a cell can give without emptying the shared pool.
func (p *problem) grantableIn(cell int) int64 {
	inCell := p.cpus.free.Intersect(p.cells[cell].cpus)
	return p.inReach(p.free, cpuDim, cell) - int64(oneIf(!inCell.IsZero() && !p.keepsPool(inCell, nil)))
}

func (l *layout) nodesIn(cell int) idset.Set {
	var ids []int
	for id, c := range l.cellOfNode {
		if c == cell {
			ids = append(ids, id)
		}
	}
	return idset.Of(ids...)
}
