//go:build lab

package jobs

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
)

// wantHome fails unless a job has these CPUs, this node's memory alone, and nearly all its pages there.
func wantHome(t *testing.T, j job, cpus idset.Set, node int) {
	t.Helper()
	wantCPUs(t, "the job", j.pid, cpus)
	nodes := lab.MemoryNodes(t, j.pid)
	pages, _ := lab.Pages(t, j.pid)
	t.Logf("the job has CPUs %s, memory nodes %s and pages %v", lab.CPUs(t, j.pid), nodes, pages)
	if !nodes.Equal(idset.Of(node)) || pages[node] < 32<<8 || pages[1-node] > pages[node]/50 {
		t.Errorf("want its memory on node %d", node)
	}
}

func TestJobAtHome(t *testing.T) {
	skipShort(t)
	if !lab.Guest.Isolated.IsZero() {
		t.Skip("node 1 has too few ordinary CPUs")
	}
	b := newBooks(t)
	filler := b.start("--cpus 1")
	filled := lab.CPUs(t, filler.pid)
	if !filled.SubsetOf(node0) {
		t.Fatalf("the first job has CPUs %s", filled)
	}
	web := b.start("--name web --cpus 500m --memory 300Mi --pinning none --home", "-memory", "32")
	wantText(t, web.messages(), "has the shared pool on node 1")
	wantHome(t, web, node1, 1)

	// It has left by the time that the other's command starts.
	db := b.start("--cpus 4 " + nearNode1)
	wantHome(t, web, node0.Minus(filled), 0)
	db.end(t)
	filler.end(t)
	wantHome(t, web, node0, 0)
	wantText(t, b.must("status").Stdout, "At home on node 0, with requests of 0.5 CPUs: web")

	// A process outside the books fills the node, and no daemon runs.
	hog := lab.Start(t, exec.Command("numactl", "--membind=0", "workload", "-memory", "500"))
	hog.Ready()
	lab.Eventually(t, "the job's memory to be unbound", func() error {
		if nodes := lab.MemoryNodes(t, web.pid); nodes.Len() != 2 {
			return fmt.Errorf("it has nodes %s", nodes)
		}
		return nil
	})
	wantCPUs(t, "the job", web.pid, node0)
	web.end(t)
}

func TestJobAtHomeWithoutACgroup(t *testing.T) {
	skipShort(t)
	if !lab.Guest.Isolated.IsZero() {
		t.Skip("node 1 has too few ordinary CPUs")
	}
	b := newUsersBooks(t)
	web := b.start("--cpus 500m --memory 128Mi --pinning none --home "+nearNode1, "-memory", "32")
	wantCPUs(t, "the job", web.pid, node1)
	if pages, _ := lab.Pages(t, web.pid); pages[1] < 32<<8 {
		t.Errorf("its pages are %v", pages)
	}
	db := b.start("--cpus 4 " + nearNode1)
	wantCPUs(t, "the job", web.pid, node0)
	db.end(t)
	awaitCPUs(t, web.pid, node1.Equal)
	web.end(t)
}
