package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	runc "github.com/opencontainers/cgroups"

	"github.com/berth/berth/idset"
)

func TestCurveIsRuncs(t *testing.T) {
	for shares := range uint64(MaxShares + 2) {
		if got, want := CurveWeight(shares), runc.ConvertCPUSharesToCgroupV2Value(shares); got != want {
			t.Fatalf("%d shares give %d, and runc gives %d", shares, got, want)
		}
	}
}

// scratchGroup makes a group below this process's own.
func scratchGroup(t *testing.T) Group {
	hierarchy, err := Mounted()
	if err != nil {
		t.Skip(err)
	}
	own, err := hierarchy.Of(os.Getpid())
	if err != nil || own.Version != V1 || !own.Has(Cpuset) || !own.Has(CPU) || !own.Has(Memory) {
		t.Skip("only v1 allows a group below one with processes; the lab tests v2")
	}
	group := own.Child(fmt.Sprintf("cgroup-test-%d", os.Getpid()))
	t.Cleanup(func() {
		if err := group.Remove(); err != nil || group.Exists() {
			t.Errorf("the group is not removed: %v", err)
		}
	})
	if err := group.Create(); err != nil {
		t.Skip(err)
	}
	return group
}

func TestKernelHoldsLimits(t *testing.T) {
	group := scratchGroup(t)
	all, _, err := group.Cpuset()
	if err != nil {
		t.Fatal(err)
	}
	// Each step lowers what the last raised, so both orders of writing are needed.
	for _, scale := range []int64{1, 4, 2} {
		limits := Limits{
			CPUs: idset.Of(all.Max()), Shares: uint64(100 * scale), Memory: AtMost(scale<<26 + 1),
			Quota: AtMost(5000 * scale), PeriodMicros: uint64(50000 * scale),
		}
		if group.LimitsSwap() {
			limits.Swap = AtMost(0)
		}
		if err := group.Set(limits); err != nil {
			t.Fatal(err)
		}
		quota, period, _ := group.Quota()
		shares, _ := group.Weight()
		memory, _ := group.MemoryLimit()
		if quota != limits.Quota || period != limits.PeriodMicros || shares != limits.Shares || memory != AtMost(scale<<26) {
			t.Errorf("read back %s/%d, %d shares and %s bytes after %+v", quota, period, shares, memory, limits)
		}
	}
	if err := group.Set(Limits{Quota: Unlimited(), Memory: Unlimited(), Swap: Unlimited()}); err != nil {
		t.Error(err)
	}
	if err := group.Set(Limits{CPUs: idset.Of(idset.Limit - 1)}); err == nil {
		t.Error("a CPU that does not exist was accepted")
	}
}

func TestProcessesIncludeThoseBelow(t *testing.T) {
	group := scratchGroup(t)
	inner := group.Child("inner")
	sleep := exec.Command("sleep", "600")
	if err := sleep.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = sleep.Process.Kill(), sleep.Wait() }()
	if err := inner.Create(); err != nil {
		t.Fatal(err)
	}
	if err := inner.Add(sleep.Process.Pid); err != nil {
		t.Fatal(err)
	}
	if pids, err := group.Processes(); err != nil || !slices.Equal(pids, []int{sleep.Process.Pid}) {
		t.Errorf("processes are %v, %v; want %d", pids, err, sleep.Process.Pid)
	}
	hierarchy, _ := Mounted()
	if found, err := hierarchy.Of(sleep.Process.Pid); err != nil || found.String() != inner.String() {
		t.Errorf("the process is in %s, %v; want %s", found, err, inner)
	}
}
