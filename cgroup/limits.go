package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
)

// Limits is what a group may use. A field with its zero value is left as it is.
type Limits struct {
	CPUs, MemoryNodes idset.Set
	// Shares applies on v1, and Weight on v2.
	Shares, Weight uint64
	// Quota is the microseconds of CPU time in each period.
	Quota        Limit
	PeriodMicros uint64
	// Memory and Swap are in bytes. Swap comes on top of Memory.
	Memory, Swap Limit
	// HugePages gives bytes by page size.
	HugePages map[int64]Limit
}

// Set writes the limits and reads each back. It fails if the kernel does not
// hold to one, and then those written before it stand.
func (g Group) Set(limits Limits) error {
	for _, set := range []func(*Limits) error{g.setCpuset, g.setWeight, g.setQuota, g.setMemory, g.setHugePages} {
		if err := set(&limits); err != nil {
			return err
		}
	}
	return nil
}

// MemoryLimit returns the group's own limit on memory.
func (g Group) MemoryLimit() (Limit, error) { return g.readLimit(Memory, g.memoryFile()) }

// HugePageLimit returns the group's own limit on pages of one size, in bytes.
func (g Group) HugePageLimit(pageBytes int64) (Limit, error) {
	return g.readLimit(HugeTLB, g.hugePageFile(pageBytes))
}

// LimitsSwap reports whether the kernel accounts for the group's swap.
func (g Group) LimitsSwap() bool { return g.Has(Memory) && exists(g.Dirs[Memory], g.swapFile()) }

// AnonymousBytes returns the memory in use that only swap could reclaim.
func (g Group) AnonymousBytes() (int64, error) {
	stat, err := g.readCounters(Memory, "memory.stat")
	return stat[g.pick("total_rss", "anon")] + stat[g.pick("total_shmem", "shmem")], err
}

// OOMKills counts the processes of the group that the kernel killed for want of memory.
func (g Group) OOMKills() (int64, error) {
	counters, err := g.readCounters(Memory, g.pick("memory.oom_control", "memory.events"))
	return counters["oom_kill"], err
}

func (g Group) memoryFile() string { return g.pick("memory.limit_in_bytes", "memory.max") }
func (g Group) swapFile() string   { return g.pick("memory.memsw.limit_in_bytes", "memory.swap.max") }

func (g Group) hugePageFile(pageBytes int64) string {
	return hugePageStem(pageBytes) + g.pick(".limit_in_bytes", ".max")
}

func hugePageStem(pageBytes int64) string {
	size, unit := pageBytes>>10, "KB"
	for _, larger := range []string{"MB", "GB"} {
		if size >= 1024 {
			size, unit = size>>10, larger
		}
	}
	return "hugetlb." + strconv.FormatInt(size, 10) + unit
}

func (g Group) setMemory(l *Limits) error {
	page := int64(os.Getpagesize())
	setMemory := func() error { return g.setLimit(Memory, g.memoryFile(), l.Memory, page) }
	if l.Swap.IsZero() {
		return setMemory()
	}
	memory, err := g.MemoryLimit()
	if err != nil {
		return err
	}
	if !g.LimitsSwap() {
		if _, bounded := l.Swap.Bound(); !bounded {
			return setMemory()
		}
		return &MissingError{"swap accounting", g.pick("2.6.29", "4.5"), g.Dirs[Memory]}
	}
	swap := l.Swap
	if g.Version == V1 {
		if !l.Memory.IsZero() {
			memory = l.Memory
		}
		if swap, err = memoryAndSwap(memory, l.Swap); err != nil {
			return err
		}
		// v1 wants the sum at or above the memory at every step.
		if err := g.write(Memory, g.swapFile(), Unlimited().spell(V1)); err != nil {
			return err
		}
	}
	if err := setMemory(); err != nil {
		return err
	}
	return g.setLimit(Memory, g.swapFile(), swap, page)
}

func memoryAndSwap(memory, swap Limit) (Limit, error) {
	if _, bounded := swap.Bound(); !bounded {
		return Unlimited(), nil
	}
	if _, bounded := memory.Bound(); !bounded {
		return Limit{}, errors.New("cgroup v1 cannot limit swap unless it limits memory")
	}
	return AtMost(memory.value + swap.value), nil
}

func (g Group) setHugePages(l *Limits) error {
	for _, pageBytes := range slices.Sorted(maps.Keys(l.HugePages)) {
		file, limit := g.hugePageFile(pageBytes), l.HugePages[pageBytes]
		err := g.setLimit(HugeTLB, file, limit, max(pageBytes, 1))
		if errors.Is(err, fs.ErrNotExist) && g.Exists() {
			return fmt.Errorf("the kernel has no hugepages of %d bytes", pageBytes)
		}
		// The limit on use kills with SIGBUS. That on reservations, from Linux 5.7, fails the mmap instead.
		size, kind, _ := strings.Cut(strings.TrimPrefix(file, "hugetlb."), ".")
		if reserved := "hugetlb." + size + ".rsvd." + kind; err == nil && exists(g.Dirs[HugeTLB], reserved) {
			err = g.setLimit(HugeTLB, reserved, limit, max(pageBytes, 1))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g Group) readLimit(c Controller, file string) (Limit, error) {
	text, err := g.read(c, file)
	if err != nil {
		return Limit{}, err
	}
	limit, err := parseLimit(text)
	if err != nil {
		return Limit{}, fmt.Errorf("%s: %w", filepath.Join(g.Dirs[c], file), err)
	}
	return limit, nil
}

// setLimit writes a limit that the kernel rounds down to a multiple of unit.
func (g Group) setLimit(c Controller, file string, want Limit, unit int64) error {
	if want.IsZero() {
		return nil
	}
	if err := g.write(c, file, want.spell(g.Version)); err != nil {
		return err
	}
	got, err := g.readLimit(c, file)
	if err == nil && got != want && got != AtMost(want.value/unit*unit) {
		return g.notHeld(c, file, want.String(), got.String())
	}
	return err
}

func (g Group) notHeld(c Controller, file, want, got string) error {
	return fmt.Errorf("%s reads %q, not %q", filepath.Join(g.Dirs[c], file), got, want)
}
