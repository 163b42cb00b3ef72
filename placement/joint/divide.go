package joint

// divide splits a total into shares that stay within their quotas: in proportion
// to the weights as far as that goes, and the rest into as few as hold it. The
// shares add up to less than the total only if the quotas do.
func (p *problem) divide(total int64, quota, weights []int64, step int64) []int64 {
	shares := p.amounts.take(len(quota))
	total = divideInProportion(total, shares, quota, weights, step)
	divideIntoFewest(total, shares, quota)
	return shares
}

// divideInProportion adds to the shares that have a weight, and returns what
// they have no room for.
func divideInProportion(total int64, shares, quota, weights []int64, step int64) int64 {
	for total > 0 {
		var weight int64
		for i := range shares {
			weight += weights[i] * int64(oneIf(shares[i] < quota[i]))
		}
		if weight == 0 {
			break
		}
		before := total
		for i := range shares {
			due := before/weight*weights[i] + before%weight*weights[i]/weight
			due = min(due-due%step, quota[i]-shares[i])
			shares[i] += due
			total -= due
		}
		if total == before {
			i := furthestBehind(shares, quota, weights, step)
			due := min(step, total, quota[i]-shares[i])
			shares[i] += due
			total -= due
		}
	}
	return total
}

// furthestBehind returns the weighted share with room that most deserves another step.
func furthestBehind(shares, quota, weights []int64, step int64) int {
	best, bestClaim := -1, 0.0
	for i := range shares {
		if claim := float64(weights[i]) / float64(2*shares[i]+step); shares[i] < quota[i] && claim > bestClaim {
			best, bestClaim = i, claim
		}
	}
	return best
}

// divideIntoFewest fills the roomiest shares until the tightest one that can
// takes the rest.
func divideIntoFewest(total int64, shares, quota []int64) {
	for total > 0 {
		best, bestRoom := -1, int64(0)
		for i := range shares {
			room := quota[i] - shares[i]
			if bestRoom < total && room > bestRoom || room >= total && room < bestRoom {
				best, bestRoom = i, room
			}
		}
		if best < 0 {
			return
		}
		shares[best] += min(bestRoom, total)
		total -= bestRoom
	}
}

func countPositive(shares []int64) int {
	count := 0
	for _, share := range shares {
		count += oneIf(share > 0)
	}
	return count
}
