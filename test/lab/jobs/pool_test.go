//go:build lab

package jobs

import (
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
)

var ordinaryCPUs = node0.Union(node1).Minus(lab.Guest.Isolated)

func TestSharedPoolHasWeightsAndQuotas(t *testing.T) {
	skipShort(t)
	b := newBooks(t)
	wantShare := func(j job, shares, weight, v1Quota, v2Quota string) {
		t.Helper()
		if lab.Guest.Systemd {
			lab.Must(t, "systemctl", "daemon-reload")
		}
		if !lab.Guest.CgroupV1 {
			shares, v1Quota = weight, v2Quota+" 100000"
		}
		wantFile(t, j.pid, "cpu", "cpu.shares", "cpu.weight", shares)
		wantFile(t, j.pid, "cpu", "cpu.cfs_quota_us", "cpu.max", v1Quota)
	}
	web, mixed := b.start("--name web --cpus 95m --pinning none"), b.start("--cpus 1100m --pinning mixed")
	wantShare(web, "97", "17", "10000", "10000")
	wantShare(mixed, "102", "17", "-1", "max")
	b.must("resize web --cpus 4")
	wantShare(web, "4096", "303", "400000", "400000")
	b.must("release web")
	if got, want := lab.Cgroup(t, web.pid, "cpu"), lab.Cgroup(t, web.PID, "cpu"); got != want {
		t.Errorf("the released job is in %s, not back in %s", got, want)
	}
	web.end(t)
	mixed.end(t)
	b.awaitEmpty()
}

func TestSharedPoolFollowsHotplug(t *testing.T) {
	skipShort(t)
	for mode, newBooks := range map[string]func(*testing.T) *books{"cgroup": newBooks, "affinity": newUsersBooks} {
		t.Run(mode, func(t *testing.T) {
			b := newBooks(t)
			j := b.start("--cpus 1 --pinning none")
			lab.SetOnline(t, 3, false)
			awaitCPUs(t, j.pid, ordinaryCPUs.Minus(idset.Of(3)).Equal)
			lab.SetOnline(t, 3, true)
			awaitCPUs(t, j.pid, ordinaryCPUs.Equal)
			j.end(t)
		})
	}
}

func TestIsolationBesideTheSharedPool(t *testing.T) {
	skipShort(t)
	h, b := newHost(t), newBooks(t)
	web, db := b.start("--cpus 1 --pinning none"), b.start("--name db --isolate --cpus 1 "+nearNode1)
	for _, change := range []string{"status", "resize db --cpus 2", "resize db --cpus 1"} {
		b.must(change)
		cpus := b.held()["db"].cpus()
		wantCPUs(t, "the isolated job after "+change, db.pid, cpus)
		wantCPUs(t, "the other job after "+change, web.pid, ordinaryCPUs.Minus(cpus))
		wantPartition(t, db.pid)
	}
	db.end(t)
	wantCPUs(t, "the other job", web.pid, ordinaryCPUs)
	h.wantRestored()
	web.end(t)
}
