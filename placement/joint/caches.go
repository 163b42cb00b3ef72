package joint

import (
	"slices"

	"github.com/berth/berth/idset"
)

// cacheRoom is what one cache has free.
type cacheRoom struct {
	cores []freeCore
	// whole counts the CPUs in whole cores, and total all of them.
	whole, total int
}

// nextCache returns the room in the first core's cache.
func nextCache(cores []freeCore) cacheRoom {
	var room cacheRoom
	n := 0
	for ; n < len(cores) && cores[n].cache == cores[0].cache; n++ {
		room.total += len(cores[n].free)
		room.whole += len(cores[n].free) * oneIf(cores[n].whole)
	}
	room.cores = cores[:n]
	return room
}

// fewestCaches returns the cores of as few caches as give count CPUs, with as
// many whole cores among them as all the caches together could give.
func (p *problem) fewestCaches(cores []freeCore, count int, held idset.Set) []freeCore {
	if len(cores) == 0 || cores[0].cache == cores[len(cores)-1].cache {
		return cores
	}
	whole, size := 0, 1
	for _, c := range cores {
		whole, size = whole+len(c.free)*oneIf(c.whole), max(size, len(c.free))
	}
	whole = min(whole, count-count%size)
	homes := p.ints.room(held.Len())
	for cpu := range held.All() {
		if c := p.core(cpu); c != nil && !slices.Contains(homes, c.cache) {
			homes = append(homes, c.cache)
		}
	}
	chosen, rest := p.cores.room(len(cores)), p.cores.clone(cores)
	for len(rest) > 0 && (count > 0 || whole > 0) {
		at, room := bestCache(rest, count, whole, homes)
		chosen, count, whole = append(chosen, room.cores...), count-room.total, whole-room.whole
		rest = slices.Delete(rest, at, at+len(room.cores))
	}
	return chosen
}

// bestCache returns a cache that the container is already in; else the tightest
// that has all that is wanted, without breaking a core if it can; else the roomiest.
func bestCache(cores []freeCore, count, whole int, homes []int) (int, cacheRoom) {
	best, bestRoom, bestRank := -1, cacheRoom{}, [5]int{}
	for at := 0; at < len(cores); {
		room := nextCache(cores[at:])
		rank := [5]int{
			oneIf(!slices.Contains(homes, cores[at].cache)),
			max(whole-room.whole, 0), max(count-room.total, 0),
			oneIf(room.total-room.whole < count-max(whole, 0)), room.total,
		}
		if best < 0 || slices.Compare(rank[:], bestRank[:]) < 0 {
			best, bestRoom, bestRank = at, room, rank
		}
		at += len(room.cores)
	}
	return best, bestRoom
}
