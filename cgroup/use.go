package cgroup

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// unreclaimable names the lines of memory.numa_stat that dropping caches would not free. The anonymous
// lists have shared memory and tmpfs too, which v2's "file" counts as cache. v1's own "anon" is those lists.
var unreclaimable = map[Version][]string{
	V1: {"hierarchical_anon", "hierarchical_unevictable"},
	V2: {"active_anon", "inactive_anon", "unevictable", "slab_unreclaimable", "kernel_stack", "pagetables", "sec_pagetables"},
}

// UnreclaimableByNode returns, by node, the bytes that the group and those below it use, other
// than caches and hugepages. On v2 that takes Linux 5.10, and v1 leaves out the kernel's own memory.
func (g Group) UnreclaimableByNode() (map[int]int64, error) {
	text, err := g.read(Memory, "memory.numa_stat")
	if err != nil {
		return nil, err
	}
	bytes, unit := map[int]int64{}, int64(1)
	if g.Version == V1 {
		unit = int64(os.Getpagesize())
	}
	for line := range strings.Lines(text) {
		head, nodes, _ := strings.Cut(line, " ")
		if name, _, _ := strings.Cut(head, "="); !slices.Contains(unreclaimable[g.Version], name) {
			continue
		}
		for field := range strings.FieldsSeq(nodes) {
			id, count, _ := strings.Cut(strings.TrimPrefix(field, "N"), "=")
			node, idErr := strconv.Atoi(id)
			amount, countErr := strconv.ParseInt(count, 10, 64)
			if err := errors.Join(idErr, countErr); err != nil {
				return nil, &fs.PathError{Op: "read memory.numa_stat of", Path: g.Dirs[Memory], Err: err}
			}
			bytes[node] += amount * unit
		}
	}
	return bytes, nil
}

// HugePageUse returns the bytes in pages of one size that the group has touched, and those that it has
// touched or only mapped. Before Linux 5.7 the second is not counted, and is math.MaxInt64.
func (g Group) HugePageUse(pageBytes int64) (touched, mapped int64, err error) {
	stem, counter := hugePageStem(pageBytes), g.pick(".usage_in_bytes", ".current")
	faults, err := g.readLimit(HugeTLB, stem+counter)
	if err != nil {
		return 0, 0, err
	}
	reservations, err := g.readLimit(HugeTLB, stem+".rsvd"+counter)
	if errors.Is(err, fs.ErrNotExist) {
		return faults.value, math.MaxInt64, nil
	}
	return faults.value, reservations.value, err
}
