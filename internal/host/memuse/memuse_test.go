package memuse_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/memuse"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	mi                       = 1 << 20
	pages placement.Resource = "hugepages-2Mi"
)

// kernel is the files of a machine with two nodes, each with 4000Mi of memory and 48 hugepages.
type kernel struct {
	testing.TB
	memuse.Meter
	state *placement.State
}

func newKernel(tb testing.TB, version cgroup.Version) *kernel {
	machine, _, err := topology.Load("sockets=2,cores=8,threads=1,memory=8192Mi,hugepages-2Mi=192Mi")
	k := &kernel{TB: tb}
	k.check(err)
	k.Root = tb.TempDir()
	dir := filepath.Join(k.Root, "cgroup")
	k.Cgroups = cgroup.Group{Version: version, Dirs: map[cgroup.Controller]string{cgroup.Cpuset: dir, cgroup.Memory: dir, cgroup.HugeTLB: dir}}
	k.state, err = placement.NewState(machine, placement.DefaultPolicy(), nil)
	k.check(err)
	k.take(0, 0, 0)
	k.take(1, 0, 0)
	k.setMapped(0)
	return k
}

func (k *kernel) check(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *kernel) write(file, format string, args ...any) {
	file = filepath.Join(k.Root, file)
	k.check(os.MkdirAll(filepath.Dir(file), 0o755))
	k.check(os.WriteFile(file, fmt.Appendf(nil, format+"\n", args...), 0o644))
}

// take leaves 1000Mi of the rest of a node's memory in caches. FilePages also has 500Mi of shared memory.
func (k *kernel) take(node, memoryMi, hugePages int) {
	var meminfo string
	for name, amount := range map[string]int{
		"MemTotal": 4096, "MemFree": 3000 - memoryMi, "Active(file)": 600, "Inactive(file)": 300, "KReclaimable": 100, "SReclaimable": 80,
		"FilePages": 1400, "Shmem": 500, "Active(anon)": memoryMi, "Active": 600 + memoryMi,
	} {
		meminfo += fmt.Sprintf("Node %d %-15s %8d kB\n", node, name+":", amount<<10)
	}
	folder := fmt.Sprintf("sys/devices/system/node/node%d/", node)
	k.write(folder+"meminfo", "%s", meminfo)
	k.write(folder+"hugepages/hugepages-2048kB/free_hugepages", "%d", 48-hugePages)
}

func (k *kernel) setMapped(count int) {
	k.write("sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "%d", count)
}

// book gives a pod 1000Mi and 16 hugepages of node 0.
func (k *kernel) book(uid placement.PodUID) {
	k.check(k.state.Apply(placement.Change{Pod: uid, Grant: &placement.Grant{
		Request: placement.Request{UID: uid, Namespace: "default", Containers: []placement.Container{{Name: "app"}}},
		Containers: []placement.ContainerGrant{{
			MemoryNodes: idset.Of(0), Memory: []placement.Block{{Resource: placement.Memory, Bytes: 1000 * mi}, {Resource: pages, Bytes: 32 * mi}},
		}},
	}}))
}

// charge has a cgroup use memory of each node, a tenth of it locked, beside 77Mi of cache.
func (k *kernel) charge(path string, onNode0, onNode1, touched, mapped int) {
	path = "cgroup/" + path + "/"
	lines, counter, unit := "anon N0=1 N1=1\nfile N0=%d N1=0\ninactive_anon N0=%d N1=%d\nunevictable N0=%d N1=0", "current", mi
	if k.Cgroups.Version == cgroup.V1 {
		lines = "anon=2 N0=1 N1=1\nhierarchical_file=9 N0=%d N1=0\nhierarchical_anon=9 N0=%d N1=%d\nhierarchical_unevictable=9 N0=%d N1=0"
		counter, unit = "usage_in_bytes", mi/os.Getpagesize()
	}
	k.write(path+"memory.numa_stat", lines, 77*unit, onNode0*9/10*unit, onNode1*unit, onNode0/10*unit)
	k.write(path+"hugetlb.2MB."+counter, "%d", touched*2*mi)
	k.write(path+"hugetlb.2MB.rsvd."+counter, "%d", mapped*2*mi)
}

func (k *kernel) want(holders memuse.Holders, want string) {
	k.Helper()
	use, err := k.Use(k.state, holders)
	k.check(err)
	var got []string
	for _, block := range use {
		got = append(got, fmt.Sprintf("%s@%d=%d", block.Resource, block.Node, block.Bytes/max(block.Resource.PageBytes(), mi)))
	}
	if strings.Join(got, " ") != want {
		k.Errorf("in use: %q, want %q", got, want)
	}
	most, err := k.AtMost(k.state)
	k.check(err)
	for i := range k.state.Machine().Nodes {
		for _, resource := range k.state.Resources() {
			if k.state.WithUse(most).InUse(resource, i) < k.state.WithUse(use).InUse(resource, i) {
				k.Errorf("%v is no bound on %v", most, use)
			}
		}
	}
}

func TestAHoldersOwnUseCountsOnce(t *testing.T) {
	for _, version := range []cgroup.Version{cgroup.V1, cgroup.V2} {
		for _, path := range []string{
			"kubepods/podu-1", "kubepods/burstable/podu-1", "root/kubepods/podu-1", "kubepods.slice/kubepods-podu_1.slice",
			"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-podu_1.slice",
		} {
			t.Run(fmt.Sprint(version, path), func(t *testing.T) {
				k, none := newKernel(t, version), memuse.Holders{}
				k.want(none, "")
				k.book("u-1")
				k.take(0, 1500, 20)
				k.take(1, 50, 0)
				// No cgroup says what it uses, so that is taken to be all.
				k.want(none, "memory@0=500 memory@1=50 hugepages-2Mi@0=4")
				k.charge(strings.Replace(path, "podu", "podv", 1), 900, 0, 9, 9)
				k.want(none, "memory@0=1500 memory@1=50 hugepages-2Mi@0=20")
				k.charge(path, 400, 0, 6, 6)
				k.want(none, "memory@0=1100 memory@1=50 hugepages-2Mi@0=14")
				// What it has beyond its booking is in others' way, but not in its own.
				k.charge(path, 1200, 20, 18, 18)
				k.want(none, "memory@0=500 memory@1=50 hugepages-2Mi@0=4")
				k.want(memuse.Holders{Exempt: []placement.PodUID{"u-1"}}, "memory@0=300 memory@1=30 hugepages-2Mi@0=4")
			})
		}
	}
}

func TestPagesThatCPUsKeepAtHandAreFree(t *testing.T) {
	k := newKernel(t, cgroup.V2)
	k.take(0, 500, 0)
	k.take(1, 500, 0)
	zone := "Node %d, zone   Normal\n  pages free     7\n  pagesets\n    cpu: 0\n              count:    %d\n              high:     9\n"
	k.write("proc/zoneinfo", strings.Repeat(zone, 3), 1, 100*mi/os.Getpagesize(), 1, 20*mi/os.Getpagesize(), 7, 999)
	k.want(memuse.Holders{}, "memory@0=500 memory@1=380")
}

func TestJobs(t *testing.T) {
	k := newKernel(t, cgroup.V2)
	k.book("job")
	k.take(0, 1500, 0)
	k.want(memuse.Holders{Jobs: map[placement.PodUID]cgroup.Group{"job": {}}}, "memory@0=500")
	inCgroup := memuse.Holders{Jobs: map[placement.PodUID]cgroup.Group{"job": k.Cgroups.Child("job")}}
	k.want(inCgroup, "memory@0=1500")
	k.charge("job", 100, 0, 0, 0)
	k.want(inCgroup, "memory@0=1400")
}

func TestPagesThatAreOnlyMapped(t *testing.T) {
	k, none := newKernel(t, cgroup.V2), memuse.Holders{}
	k.book("u")
	k.take(0, 0, 4)
	k.charge("kubepods/podu", 0, 0, 4, 16)
	k.setMapped(12)
	k.want(none, "")
	// Node 0 has 32 that are not booked, and node 1 has 48.
	k.setMapped(12 + 40)
	k.want(none, "hugepages-2Mi@0=32 hugepages-2Mi@1=8")
	k.charge("kubepods/podu", 0, 0, 4, 4)
	k.want(none, "hugepages-2Mi@0=32 hugepages-2Mi@1=20")
	k.check(os.Remove(filepath.Join(k.Root, "cgroup/kubepods/podu/hugetlb.2MB.rsvd.current")))
	k.want(none, "hugepages-2Mi@0=32 hugepages-2Mi@1=8")
}

func TestCountersThatCannotBeRead(t *testing.T) {
	for file, text := range map[string]string{"meminfo": "Node 1 MemFree: many kB", "hugepages/hugepages-2048kB/free_hugepages": ""} {
		k := newKernel(t, cgroup.V2)
		k.write("sys/devices/system/node/node1/"+file, "%s", text)
		if use, err := k.Use(k.state, memuse.Holders{}); use != nil || !strings.Contains(fmt.Sprint(err), "of node 1") {
			t.Errorf("with a bad %s: %v, %v", file, use, err)
		}
	}
}

func TestSettledFiguresAreSafeAndSeldomChange(t *testing.T) {
	k, random := newKernel(t, cgroup.V2), rand.New(rand.NewPCG(1, 2))
	var settled []placement.Block
	changes, bytes := 0, int64(1500*mi)
	for range 2000 {
		bytes += random.Int64N(16*mi) - 8*mi
		use := []placement.Block{{Resource: placement.Memory, Bytes: bytes}, {Resource: pages, Node: 1, Bytes: 6 * mi}}
		next := memuse.Settle(k.state.WithUse(use), settled)
		if next[0].Bytes < bytes || next[0].Bytes > bytes+bytes/8 || next[1] != use[1] {
			t.Fatalf("%v settles as %v", use, next)
		}
		if !reflect.DeepEqual(next, settled) {
			changes++
		}
		settled = next
	}
	if changes < 2 || changes > 20 {
		t.Errorf("the figures changed %d times", changes)
	}
}

// The files are ordinary ones. A kernel takes longer over memory.numa_stat.
func wanting(mebibytes int64) *placement.Grant {
	return &placement.Grant{
		Request:    placement.Request{UID: "new", Containers: []placement.Container{{Name: "app"}}},
		Containers: []placement.ContainerGrant{{Memory: []placement.Block{{Resource: placement.Memory, Bytes: mebibytes * mi}}}},
	}
}

func TestNoMoreHoldersAreReadThanAGrantNeeds(t *testing.T) {
	k := newKernel(t, cgroup.V2)
	for _, uid := range []string{"a", "b"} {
		k.book(placement.PodUID(uid))
		k.charge("kubepods/pod"+uid, 900, 0, 0, 0)
	}
	k.take(0, 1900, 0)
	for wanted, bound := range map[int64]int64{100: 1900, 1000: 1000, 1001: 100, 1950: 100} {
		if use, err := k.UseFor(k.state, memuse.Holders{}, wanting(wanted)); err != nil || use[0].Bytes != bound*mi {
			t.Errorf("for %dMi: %v and %v, want %dMi in use", wanted, use, err, bound)
		}
	}
}

func BenchmarkRead250Pods(b *testing.B) {
	k := newKernel(b, cgroup.V2)
	for i := range 250 {
		k.book(placement.PodUID(fmt.Sprint(i)))
		k.charge(fmt.Sprint("kubepods/pod", i), 10, 0, 0, 0)
	}
	b.Run("totals", func(b *testing.B) {
		for b.Loop() {
			_, err := k.AtMost(k.state)
			k.check(err)
		}
	})
	b.Run("holders", func(b *testing.B) {
		for b.Loop() {
			_, err := k.Use(k.state, memuse.Holders{})
			k.check(err)
		}
	})
}

// The holders have booked three quarters of node 0, and use it.
func BenchmarkGrantBeside250Holders(b *testing.B) {
	k := newKernel(b, cgroup.V2)
	for i := range 250 {
		g := wanting(12)
		g.Request.UID = placement.PodUID(fmt.Sprint(i))
		k.check(k.state.Apply(placement.Change{Pod: g.Request.UID, Grant: g}))
		k.charge(fmt.Sprint("kubepods/pod", i), 12, 0, 0, 0)
	}
	k.take(0, 3000, 0)
	for b.Loop() {
		_, err := k.UseFor(k.state, memuse.Holders{}, wanting(12))
		k.check(err)
	}
}
