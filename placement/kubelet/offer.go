package kubelet

import "github.com/berth/berth/placement"

// need is an amount of one resource, in the units of placement.Amounts.
type need struct {
	resource placement.Resource
	amount   int64
}

// offer stands for the hints that one of the kubelet's managers would list, as a
// test on sets of nodes, so that the list never has to be written out.
type offer struct {
	// needs has one entry for each list. Only memory has several, all alike.
	needs []need
	// nodes are those that a hint can name.
	nodes mask
	// fits reports whether a subset of nodes is a hint.
	fits func(mask) bool
	// fitsIdle reports whether it could hold the request if nothing were held.
	fitsIdle func(mask) bool
	// alsoPreferred, if set, admits hints beyond those of the idle width.
	alsoPreferred func(nodes mask, idleWidth int) bool
	// possible reports whether there is any hint.
	possible bool
	// tied are the nodes that every hint must name, since an init container left
	// something there for reuse.
	tied mask

	knownIdleWidth int
}

func (o *offer) isHint(nodes mask) bool { return nodes != 0 && o.nodes.covers(nodes) && o.fits(nodes) }

// idleWidth is the width of the preferred hints.
func (o *offer) idleWidth(b *budget) int {
	if o.knownIdleWidth == 0 {
		o.knownIdleWidth = o.nodes.width()
		if o.fitsIdle(o.nodes) {
			o.knownIdleWidth = b.narrowest(o.nodes, o.fitsIdle).width()
		}
	}
	return o.knownIdleWidth
}

func (o *offer) prefers(b *budget, nodes mask) bool {
	width := o.idleWidth(b)
	return nodes.width() == width || o.alsoPreferred != nil && o.alsoPreferred(nodes, width)
}

// narrowestHints returns up to limit hints of the least width, in ascending order.
func (o *offer) narrowestHints(b *budget, limit int) []mask {
	if !o.possible {
		return nil
	}
	var hints []mask
	b.subsets(o.nodes, b.narrowest(o.nodes, o.fits).width(), func(nodes mask) bool {
		if o.isHint(nodes) {
			hints = append(hints, nodes)
		}
		return len(hints) < limit
	})
	return hints
}
