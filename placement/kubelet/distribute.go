package kubelet

import (
	"iter"
	"math"
	"slices"

	"github.com/berth/berth/idset"
)

// distribution is a search for an even split of count CPUs. Nodes are known by
// their index in order.
type distribution struct {
	*picker
	count int
	// step is the number of CPUs that are handed out together.
	step  int
	order []idset.Set
	free  []int
	// The sum of free, and the sum of its squares.
	total, squares int
}

// split gives share CPUs to each of nodes, and deals the rest round to extras.
type split struct {
	nodes, extras []int
	share         int
	imbalance     float64
	oneSocket     bool
	// garbled means that the kubelet may not keep this choice as it made it.
	garbled bool
}

// distribute takes the CPUs from the fewest nodes that allow an even split, as
// distribute-cpus-across-numa does. It reports false if there are none.
func (p *picker) distribute(from idset.Set, count int) (idset.Set, bool) {
	d := distribution{picker: p, count: count, step: 1}
	if p.options.FullPCPUsOnly {
		d.step = p.perCore
	}
	if count%d.step != 0 {
		return idset.Set{}, false
	}
	for _, node := range (&packing{picker: p, free: from}).nodeOrder() {
		if slices.ContainsFunc(d.order, node.Equal) {
			continue
		}
		free := node.CountIn(from)
		d.order, d.free = append(d.order, node), append(d.free, free)
		d.total, d.squares = d.total+free, d.squares+free*free
	}
	steps := count / d.step
	stepsPerNode := ceilDiv(ceilDiv(p.machine.CPUs.Len(), d.step), len(p.nodes))
	for width := ceilDiv(steps, stepsPerNode); width <= min(steps, len(d.order)); width++ {
		if best := d.bestSplit(width); best.nodes != nil {
			p.garbledSplit = p.garbledSplit || best.garbled
			return d.carryOut(best, from), true
		}
	}
	return idset.Set{}, false
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// bestSplit returns the first split of this width that leaves the most even
// amounts free. Under align-by-socket, keeping to one socket counts for more.
func (d *distribution) bestSplit(width int) split {
	best := split{imbalance: math.Inf(1)}
	left := make([]int, len(d.order))
	for nodes := range d.combinations(len(d.order), width) {
		share, ok := d.shareFor(nodes)
		if !ok {
			continue
		}
		next := split{nodes: nodes, share: share, oneSocket: d.options.AlignBySocket && d.inOneSocket(nodes)}
		toBeat := best.imbalance
		if next.oneSocket && !best.oneSocket {
			toBeat = math.Inf(1)
		} else if best.oneSocket && !next.oneSocket {
			continue
		}
		if d.chooseExtras(&next, toBeat, left); next.imbalance < toBeat {
			best = next
			best.nodes = slices.Clone(nodes)
			best.garbled = best.garbled || overwritten(nodes, len(d.order))
		}
	}
	return best
}

// shareFor returns what each of the nodes gives before the rest is dealt.
func (d *distribution) shareFor(nodes []int) (share int, ok bool) {
	room, least := 0, math.MaxInt
	for _, node := range nodes {
		usable := d.free[node] - d.free[node]%d.step
		room, least = room+usable, min(least, usable)
	}
	share = d.count / len(nodes) / d.step * d.step
	if d.options.AlignBySocket {
		share = min(share, least)
	}
	return share, room >= d.count && least >= share
}

func (d *distribution) inOneSocket(nodes []int) bool {
	return slices.ContainsFunc(d.sockets, func(socket idset.Set) bool {
		return !slices.ContainsFunc(nodes, func(node int) bool { return !d.order[node].SubsetOf(socket) })
	})
}

// chooseExtras fills in the split's extras and imbalance, unless it cannot beat
// toBeat. left is scratch space.
func (d *distribution) chooseExtras(s *split, toBeat float64, left []int) {
	s.imbalance = math.Inf(1)
	squares := d.squares
	candidates := make([]int, 0, maskBits)
	for _, node := range s.nodes {
		left[node] = d.free[node] - s.share
		squares += left[node]*left[node] - d.free[node]*d.free[node]
		if left[node] >= d.step {
			candidates = append(candidates, node)
		}
	}
	rest := d.count - s.share*len(s.nodes)
	if rest == 0 {
		s.imbalance = d.imbalance(squares)
		return
	}
	ideal := d.imbalance(squares - d.levelled(candidates, rest, left))
	extras := make([]int, 0, maskBits)
	for size := len(candidates); size > 0 && ideal < min(toBeat, s.imbalance); size-- {
		for chosen := range d.combinations(len(candidates), size) {
			extras = extras[:0]
			for _, i := range chosen {
				extras = append(extras, candidates[i])
				left[candidates[i]] = d.free[candidates[i]] - s.share
			}
			drop := 0
			dealt := d.deal(extras, rest, left, func(node int) { drop += d.step * (2*left[node] - d.step) })
			if imbalance := d.imbalance(squares - drop); dealt && imbalance < s.imbalance {
				s.extras, s.imbalance, s.garbled = slices.Clone(extras), imbalance, overwritten(chosen, len(candidates))
			}
			if s.imbalance == ideal {
				return
			}
		}
	}
}

// levelled returns how far the sum of squares drops if each step comes from the
// node with the most left. No deal does better, which spares trying most.
func (d *distribution) levelled(nodes []int, rest int, left []int) (drop int) {
	for ; rest > 0; rest -= d.step {
		d.budget.spend(1)
		node := slices.MaxFunc(nodes, func(a, b int) int { return left[a] - left[b] })
		drop += d.step * (2*left[node] - d.step)
		left[node] -= d.step
	}
	return drop
}

// deal goes round the nodes a step at a time, and reports whether they had enough.
func (d *distribution) deal(nodes []int, rest int, left []int, give func(node int)) bool {
	for before := rest + 1; 0 < rest && rest < before; {
		before = rest
		for _, node := range nodes {
			if rest > 0 && left[node] >= d.step {
				give(node)
				left[node] -= d.step
				rest -= d.step
			}
		}
	}
	return rest == 0
}

// imbalance is the standard deviation of what stays free on each node, given the
// sum of its squares, and rounded where the kubelet rounds.
func (d *distribution) imbalance(squares int) float64 {
	thousandths := func(x float64) float64 { return math.Round(x*1000) / 1000 }
	n, sum := float64(len(d.order)), float64(d.total-d.count)
	mean := thousandths(sum / n)
	// The conversions forbid fused operations, which would round by processor.
	spread := float64(squares) - float64(2*mean*sum) + float64(n*mean*mean)
	return thousandths(math.Sqrt(max(spread, 0) / n))
}

func (d *distribution) carryOut(s split, from idset.Set) idset.Set {
	free, left := from, slices.Clone(d.free)
	takeFrom := func(node, count int) { free = free.Minus(d.pack(d.order[node].Intersect(free), count)) }
	for _, node := range s.nodes {
		takeFrom(node, s.share)
		left[node] -= s.share
	}
	d.deal(s.extras, d.count-s.share*len(s.nodes), left, func(node int) { takeFrom(node, d.step) })
	return from.Minus(free)
}

// combinations yields the ways to choose size of 0 to n-1, in dictionary order
// and in one reused slice.
func (d *distribution) combinations(n, size int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		chosen := make([]int, size)
		for i := range chosen {
			chosen[i] = i
		}
		for d.budget.spend(2) && yield(chosen) {
			i := size - 1
			for i >= 0 && chosen[i] == n-size+i {
				i--
			}
			if i < 0 {
				return
			}
			for chosen[i]++; i+1 < size; i++ {
				chosen[i+1] = chosen[i] + 1
			}
		}
	}
}

// overwritten reports whether the kubelet, having saved this choice among n, may
// write later ones over its end. It grows them by append, so a member shares its
// place with its successors unless the slice was full when it came: at lengths
// 0, 1, 2, 4, 8 and so on.
func overwritten(chosen []int, n int) bool {
	size := len(chosen)
	firstShared := 2
	for firstShared*2-1 <= size {
		firstShared = firstShared*2 - 1
	}
	return firstShared < size && chosen[firstShared] != n-size+firstShared
}
