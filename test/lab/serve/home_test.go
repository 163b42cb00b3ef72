//go:build lab

package serve_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

// awaitHome waits until a process has these CPUs, this node's memory alone, and nearly all its pages there.
func (p process) awaitHome(when string, cpus idset.Set, node int) {
	p.t.Helper()
	p.await("cpus=%s mems=%d", cpus, node)
	expect(p.t, p.name+"'s pages", func() error {
		pages, _ := lab.Pages(p.t, p.pid)
		if pages[node] < 32<<8 || pages[1-node] > pages[node]/50 {
			return fmt.Errorf("they are %v, want them on node %d", pages, node)
		}
		p.t.Logf("%s, %s has %s and pages %v", when, p.name, p.view(), pages)
		return nil
	})
}

func TestBurstablePodAtHome(t *testing.T) {
	d := underBerth(t, "single-numa-node", "homes: true\n")
	app := cluster.Workload("app", "memory=128Mi", "-memory", "32")
	app.Resources.Requests = cluster.Resources("cpu=500m,memory=64Mi")
	d.c.Run(cluster.Pod("web", app))
	web := d.process("web")
	// Node 0 has one CPU fewer to offer, but the system's memory may lie on either.
	home, away, here, there := 1, 0, node1, node0
	if web.cpus().SubsetOf(node0) {
		home, away, here, there = away, home, there, here
	}
	web.awaitHome("at its start", here, home)

	pin := func(name string, node idset.Set) idset.Set {
		count := node.Minus(idset.Of(0)).Len()
		d.c.Run(cluster.Pod(name, cluster.Container("app", fmt.Sprintf("cpu=%d,memory=64Mi", count))))
		return d.wantAligned(name, count)
	}
	// A pod of 4 CPUs can only take node 1, and one of 3 prefers node 0.
	if cpus := pin("first", here); !cpus.SubsetOf(here) {
		t.Fatalf("the pinned pod has CPUs %s, and not the home's", cpus)
	}
	web.awaitHome("once a pinned pod has its node", there, away)
	d.c.Delete("first")
	d.berth.end(syscall.SIGKILL)
	d.berth.start(withAPI...)
	d.c.Run(cluster.Pod("small", cluster.Container("app", "cpu=1,memory=64Mi")))
	web.awaitHome("after that pod's end, a restart of berth and a small pod", there.Minus(d.wantAligned("small", 1)), away)
	d.c.Delete("small")
	web.awaitHome("alone again", there, away)
	if cpus := pin("second", there); !cpus.SubsetOf(there) {
		t.Fatalf("the pinned pod has CPUs %s, and not the home's", cpus)
	}
	web.awaitHome("once a pinned pod has its new node", here, home)
	if now := d.process("web"); now.pid != web.pid {
		t.Errorf("the pod was started again")
	}
}
