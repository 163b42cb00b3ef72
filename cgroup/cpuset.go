package cgroup

import (
	"cmp"
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"github.com/berth/berth/idset"
)

// Cpuset returns the CPUs and memory nodes that the group's processes really
// have, which on v2 may be an ancestor's.
func (g Group) Cpuset() (cpus, memoryNodes idset.Set, err error) {
	cpus, err = g.readSet(g.pick("cpuset.effective_cpus", "cpuset.cpus.effective"))
	if errors.Is(err, errors.ErrUnsupported) && g.Parent().Exists() && g.Has(Cpuset) {
		return g.Parent().Cpuset()
	}
	memoryNodes, nodesErr := g.readSet(g.pick("cpuset.effective_mems", "cpuset.mems.effective"))
	return cpus, memoryNodes, cmp.Or(err, nodesErr)
}

func (g Group) readSet(file string) (idset.Set, error) {
	list, err := g.read(Cpuset, file)
	if err != nil {
		return idset.Set{}, err
	}
	return idset.Parse(list)
}

func (g Group) setCpuset(l *Limits) error {
	if g.Version == V1 && !l.MemoryNodes.IsZero() {
		// Pages follow a change of nodes, as they always do on v2.
		if err := g.write(Cpuset, "cpuset.memory_migrate", "1"); err != nil {
			return err
		}
	}
	if err := g.setSet("cpuset.cpus", g.pick("cpuset.effective_cpus", "cpuset.cpus.effective"), l.CPUs); err != nil {
		return err
	}
	return g.setSet("cpuset.mems", g.pick("cpuset.effective_mems", "cpuset.mems.effective"), l.MemoryNodes)
}

func (g Group) setSet(file, effectiveFile string, want idset.Set) error {
	if want.IsZero() {
		return nil
	}
	if err := g.write(Cpuset, file, want.String()); err != nil {
		return err
	}
	got, err := g.readSet(effectiveFile)
	if err == nil && !got.Equal(want) {
		return g.notHeld(Cpuset, effectiveFile, want.String(), got.String())
	}
	return err
}

// Partition says whether a v2 group keeps everyone else off its CPUs. One that
// the kernel cannot honour reads as its kind followed by "invalid" and a reason.
type Partition string

// The kinds of partition.
const (
	// Member is no partition.
	Member Partition = "member"
	// Root takes the group's CPUs away from all other groups.
	Root Partition = "root"
	// Isolated also stops the scheduler from spreading threads over them.
	Isolated Partition = "isolated"
)

// Invalid reports whether the kernel has stopped honouring the partition.
func (p Partition) Invalid() bool { return strings.Contains(string(p), " invalid") }

const partitionFile = "cpuset.cpus.partition"

// Partition returns the group's present state, which can turn invalid at any time.
func (g Group) Partition() (Partition, error) {
	if g.Version == V1 {
		return Member, nil
	}
	state, err := g.read(Cpuset, partitionFile)
	return Partition(state), err
}

// SetPartition changes the kind of partition. If the kernel does not honour it,
// the group is left a Member.
func (g Group) SetPartition(kind Partition) error {
	if g.Version == V1 {
		if kind == Member {
			return nil
		}
		return &MissingError{"cpuset partitions, which belong to cgroup v2", "5.0", g.Dirs[Cpuset]}
	}
	// An invalid partition is judged anew only if it starts again as a member.
	if now, err := g.Partition(); err == nil && now.Invalid() {
		if err := g.write(Cpuset, partitionFile, string(Member)); err != nil {
			return err
		}
	}
	err := g.write(Cpuset, partitionFile, string(kind))
	switch {
	case errors.Is(err, fs.ErrNotExist) && g.Exists():
		return &MissingError{"cpuset partitions", "5.0", g.Dirs[Cpuset]}
	case errors.Is(err, syscall.EINVAL) && kind == Isolated:
		return &MissingError{Feature: "isolated cpuset partitions", Since: "6.1"}
	case err != nil:
		return err
	}
	got, err := g.Partition()
	if err == nil && got != kind {
		err = g.notHeld(Cpuset, partitionFile, string(kind), string(got))
		return errors.Join(err, g.write(Cpuset, partitionFile, string(Member)))
	}
	return err
}
