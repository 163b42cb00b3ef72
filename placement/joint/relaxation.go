package joint

import (
	"math"
	"slices"
)

const tolerance = 1e-7

// relaxation bounds a cover by letting it take fractions of cells:
//
//	minimise Σx  where  Ax ≥ 1  and  0 ≤ x ≤ 1
//
// A has a row for each unmet need and a column for each open cell, and holds the
// share of that need that the cell has. The method is the dual simplex with bound
// flipping. Rounding cannot make an answer wrong: the bound is worked out afresh
// from the row prices, and holds for any prices that are not negative.
type relaxation struct {
	rows, columns int
	cells         []int
	matrix        []float64 // by column, then row

	// Variable j is column j's share or, from columns on, a row's surplus.
	basis   []int
	status  []status
	cost    []float64 // reduced, by variable
	inverse []float64 // of the basis, by row
	rest    []float64 // 1 less the columns that are taken whole
	value   []float64 // of the basic variables
	price   []float64 // by row

	pivotRow, pivotColumn []float64
	breakpoints           []breakpoint

	// The result, by cell.
	shareOfCell, costOfCell []float64
}

type status uint8

const (
	atZero status = iota
	atOne
	basic
)

// breakpoint is the price step at which a variable's reduced cost changes sign.
type breakpoint struct {
	step     float64
	variable int
}

func resized[T any](slice []T, n int) []T {
	slice = slices.Grow(slice[:0], n)[:n]
	clear(slice)
	return slice
}

// dot converts each product, which stops the compiler from fusing it with the
// sum on some processors. Results are then the same everywhere.
func dot(a, b []float64) float64 {
	sum := 0.0
	for i, x := range a {
		sum += float64(x * b[i])
	}
	return sum
}

func addScaled(to, from []float64, factor float64) {
	for i, x := range from {
		to[i] += float64(x * factor)
	}
}

func (r *relaxation) column(j int) []float64 { return r.matrix[j*r.rows : (j+1)*r.rows] }

func (r *relaxation) inverseRow(i int) []float64 { return r.inverse[i*r.rows : (i+1)*r.rows] }

func (r *relaxation) load(c *cover, cells []int) {
	r.rows, r.columns, r.cells = 0, len(cells), cells
	for _, need := range c.need {
		r.rows += oneIf(need > 0)
	}
	m, n := r.rows, r.columns
	r.matrix = resized(r.matrix, m*n)
	row := 0
	for dim, need := range c.need {
		if need > 0 {
			scale := 1 / float64(need)
			for j, cell := range cells {
				r.matrix[j*m+row] = float64(min(c.have[cell*len(c.need)+dim], need)) * scale
			}
			row++
		}
	}
	r.basis, r.status, r.cost = resized(r.basis, m), resized(r.status, n+m), resized(r.cost, n+m)
	r.inverse, r.rest, r.value, r.price = resized(r.inverse, m*m), resized(r.rest, m), resized(r.value, m), resized(r.price, m)
	r.pivotRow, r.pivotColumn = resized(r.pivotRow, n+m), resized(r.pivotColumn, m)
	r.shareOfCell, r.costOfCell = resized(r.shareOfCell, cap(c.open)), resized(r.costOfCell, cap(c.open))
	for j := range n {
		r.cost[j] = 1
	}
	for i := range m {
		r.basis[i], r.status[n+i], r.inverse[i*m+i], r.rest[i] = n+i, basic, -1, 1
	}
}

// solve returns the bound, and the steps that it took.
func (r *relaxation) solve() (bound float64, work int) {
	pivots := 0
	for ; pivots < 4*r.rows+8; pivots++ {
		row, excess := r.worstRow()
		if row < 0 || !r.pivot(row, excess) {
			break
		}
	}
	return r.report(), (pivots + 2) * (r.columns + r.rows) * (r.rows + 8)
}

// worstRow finds the basic variable that is furthest out of bounds, and by how
// much it is above (or, if negative, below). It returns -1 at the optimum.
func (r *relaxation) worstRow() (row int, excess float64) {
	row = -1
	for i := range r.rows {
		r.value[i] = dot(r.inverseRow(i), r.rest)
		over := min(r.value[i], 0)
		if r.basis[i] < r.columns && r.value[i] > 1 {
			over = r.value[i] - 1
		}
		if math.Abs(over) > max(math.Abs(excess), tolerance) {
			row, excess = i, over
		}
	}
	return row, excess
}

// pivot moves the prices until the row's variable is within bounds.
func (r *relaxation) pivot(row int, excess float64) bool {
	sign := math.Copysign(1, excess)
	r.findBreakpoints(row, sign)
	entering, ok := r.passBreakpoints(math.Abs(excess))
	if !ok {
		return false
	}
	addScaled(r.price, r.inverseRow(row), sign*entering.step)
	addScaled(r.cost, r.pivotRow, -entering.step)
	leaving := r.basis[row]
	r.status[leaving], r.cost[leaving] = atZero, -sign*entering.step
	if excess > 0 {
		r.flip(leaving)
	}
	r.enter(entering.variable, row)
	return true
}

func (r *relaxation) findBreakpoints(row int, sign float64) {
	inverse := r.inverseRow(row)
	r.breakpoints = r.breakpoints[:0]
	for j, status := range r.status {
		entry := 0.0
		switch {
		case status == basic:
		case j < r.columns:
			entry = sign * dot(inverse, r.column(j))
		default:
			entry = -sign * inverse[j-r.columns]
		}
		r.pivotRow[j] = entry
		if status == atZero && entry > 1e-9 || status == atOne && entry < -1e-9 {
			r.breakpoints = append(r.breakpoints, breakpoint{math.Abs(r.cost[j] / entry), j})
		}
	}
}

// passBreakpoints flips variables to their other bound, cheapest first, until
// one of them would more than mend the row. That one is to enter the basis.
func (r *relaxation) passBreakpoints(excess float64) (breakpoint, bool) {
	heap := r.breakpoints
	for i := len(heap)/2 - 1; i >= 0; i-- {
		siftDown(heap, i)
	}
	for len(heap) > 0 {
		next := heap[0]
		if excess -= math.Abs(r.pivotRow[next.variable]); excess <= tolerance || next.variable >= r.columns {
			return next, true
		}
		r.flip(next.variable)
		heap[0], heap = heap[len(heap)-1], heap[:len(heap)-1]
		siftDown(heap, 0)
	}
	return breakpoint{}, false
}

func siftDown(heap []breakpoint, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].step < heap[child].step {
			child++
		}
		if heap[i].step <= heap[child].step {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}

func (r *relaxation) flip(j int) {
	if r.status[j] == atOne {
		r.status[j] = atZero
		addScaled(r.rest, r.column(j), 1)
	} else {
		r.status[j] = atOne
		addScaled(r.rest, r.column(j), -1)
	}
}

func (r *relaxation) enter(j, row int) {
	if r.status[j] == atOne {
		r.flip(j)
	}
	r.status[j], r.basis[row], r.cost[j] = basic, j, 0
	for i := range r.rows {
		if j < r.columns {
			r.pivotColumn[i] = dot(r.inverseRow(i), r.column(j))
		} else {
			r.pivotColumn[i] = -r.inverseRow(i)[j-r.columns]
		}
	}
	pivot := r.inverseRow(row)
	for i := range pivot {
		pivot[i] /= r.pivotColumn[row]
	}
	for i := range r.rows {
		if i != row {
			addScaled(r.inverseRow(i), pivot, -r.pivotColumn[i])
		}
	}
}

// report fills in the result by cell and returns the bound.
func (r *relaxation) report() float64 {
	// Capping the prices keeps the rounding error of the sums below the tolerance.
	const highestPrice = 1e5
	bound := 0.0
	for i, price := range r.price {
		if r.price[i] = 0; price > 0 {
			r.price[i] = min(price, highestPrice)
		}
		bound += r.price[i]
	}
	for j, cell := range r.cells {
		r.costOfCell[cell] = 1 - dot(r.price, r.column(j))
		r.shareOfCell[cell] = float64(oneIf(r.status[j] == atOne))
		bound += min(r.costOfCell[cell], 0)
	}
	for i, j := range r.basis {
		if j < r.columns {
			r.shareOfCell[r.cells[j]] = r.value[i]
		}
	}
	return bound
}
