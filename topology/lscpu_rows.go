package topology

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
)

// lscpuRow has one CPU's cells by column name, in lower case. A missing value is "".
type lscpuRow map[string]string

// set takes a cell apart if it holds several, as the one under "l1d:l1i:l2:l3" does.
func (r lscpuRow) set(column, cell string) {
	values := strings.Split(cell, ":")
	for i, name := range strings.SplitN(column, ":", 8) {
		if r[name] = ""; i < len(values) && values[i] != "-" && values[i] != "null" {
			r[name] = values[i]
		}
	}
}

func (r lscpuRow) isOffline() bool {
	if online := strings.ToLower(r["online"]); online != "" {
		return slices.Contains([]string{"n", "no", "false", "0"}, online)
	}
	_, hasCores := r["core"]
	return hasCores && r["core"] == ""
}

// lscpuCPU is an online CPU. An id that lscpu does not give is -1.
type lscpuCPU struct {
	id, core, socket, node int
	l1, l2, l3             int
	maxMHz                 int64
}

type lscpuTable struct {
	draft
	rows []lscpuCPU
}

func (t *lscpuTable) add(row lscpuRow) error {
	var err error
	id := func(columns ...string) int {
		for _, name := range columns {
			if cell := row[name]; cell != "" {
				id, bad := strconv.ParseInt(cell, 10, 32)
				if bad != nil && err == nil {
					err = fmt.Errorf("%s: %.40q is not a number", name, cell)
				}
				return int(max(id, -1))
			}
		}
		return -1
	}
	// Where firmware names no sockets, lscpu shows them as clusters.
	cpu := lscpuCPU{id: id("cpu"), core: id("core"), socket: id("socket", "cluster"), node: id("node"),
		l1: id("l1i", "l1d", "l1"), l2: id("l2", "l2i", "l2d"), l3: id("l3")}
	whole, _, _ := strings.Cut(strings.ReplaceAll(row["maxmhz"], ",", "."), ".")
	cpu.maxMHz, _ = strconv.ParseInt(whole, 10, 32)
	switch {
	case err != nil:
		return err
	case cpu.id < 0:
		return errors.New("the CPU column is missing; save lscpu -p with its default columns")
	case cpu.id >= MaxCPUs:
		return fmt.Errorf("CPU %d is above the limit of %d", cpu.id, MaxCPUs-1)
	case t.CPUs.Has(cpu.id) || t.Offline.Has(cpu.id):
		return fmt.Errorf("CPU %d is listed twice", cpu.id)
	case row.isOffline():
		t.Offline = t.Offline.Union(idset.Of(cpu.id))
	default:
		t.CPUs, t.rows = t.CPUs.Union(idset.Of(cpu.id)), append(t.rows, cpu)
	}
	return nil
}

func (t *lscpuTable) build() *draft {
	var sockets, nodes, caches grouper[int]
	var speeds grouper[int64]
	for _, cpu := range t.rows {
		if cpu.socket >= 0 {
			sockets.add(cpu.socket, cpu.id)
		}
		if cpu.node >= 0 {
			nodes.add(cpu.node, cpu.id)
		}
		if cpu.l3 >= 0 {
			caches.add(cpu.l3, cpu.id)
		}
		speeds.add(cpu.maxMHz, cpu.id)
	}
	t.Sockets, t.SocketIDs = sockets.sets(), sockets.keys
	t.L3, t.L3IDs, t.kernelL3IDs = caches.sets(), caches.keys, true
	t.CoreKinds = kindsBySpeed(&speeds)
	for i, cpus := range nodes.sets() {
		t.Nodes = append(t.Nodes, Node{ID: nodes.keys[i], CPUs: cpus})
	}
	t.buildCores()
	t.warnOfNoDistances()
	if !slices.ContainsFunc(t.rows, func(cpu lscpuCPU) bool { return max(cpu.l1, cpu.l2, cpu.l3) >= 0 }) {
		t.warnf("no caches are listed; assumed that there is no L3 cache (lscpu -p with its default columns has those that the kernel knows)")
	}
	return &t.draft
}

// buildCores mends a fault of lscpu: on a machine with several models of core it
// numbers each model's from zero. Such false siblings share no cache.
func (t *lscpuTable) buildCores() {
	var numbered grouper[[3]int]
	var cached grouper[[5]int]
	for _, cpu := range t.rows {
		if cpu.core >= 0 {
			numbered.add([3]int{cpu.socket, cpu.node, cpu.core}, cpu.id)
			cached.add([5]int{cpu.socket, cpu.node, cpu.core, cpu.l1, cpu.l2}, cpu.id)
		}
	}
	t.Cores = numbered.sets()
	parts := cached.sets()
	partOf := t.groupOf(parts)
	// Neighbouring CPUs with separate caches are real siblings on POWER and in virtual machines.
	isFalse := func(core idset.Set) bool {
		return core.Max()-core.Min() >= core.Len() && !parts[partOf[core.Min()]].Equal(core)
	}
	if slices.ContainsFunc(t.Cores, isFalse) {
		t.warnf("lscpu gives one core number to CPUs that share no L1 or L2 cache, as it does when it counts "+
			"each model of core from zero; went by the caches, which give %d cores, not %d", len(parts), len(t.Cores))
		t.Cores = parts
	}
}
