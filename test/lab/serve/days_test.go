//go:build lab

package serve_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

// day is one run of a test that is held twice: under the kubelet's static managers,
// and under berth beside a kubelet that pins nothing.
type day struct {
	t *testing.T
	c *cluster.Cluster
	// berth is nil under the static kubelet.
	berth *daemon
}

// eachManager runs a day under both managers, with one topology policy. Node 0 offers
// CPUs 1-3, and node 1 offers 4-7.
func eachManager(t *testing.T, policy, moreConfig string, run func(*testing.T, *day)) {
	cluster.SkipUnlessFull(t)
	t.Run("kubelet", func(t *testing.T) {
		static := strings.Replace(cluster.StaticPolicies, "single-numa-node", policy, 1)
		run(t, &day{t: t, c: cluster.Up(t, cluster.Config{Kubelet: static})})
	})
	t.Run("berth", func(t *testing.T) { run(t, underBerth(t, policy, moreConfig)) })
}

func underBerth(t *testing.T, policy, moreConfig string) *day {
	cluster.SkipUnlessFull(t)
	d := &day{t: t, c: cluster.Up(t, cluster.Config{Kubelet: "topologyManagerPolicy: none\nreservedSystemCPUs: \"0\"\n"})}
	d.berth = newDaemon(t, berthConfig+"topologyManagerPolicy: "+policy+"\n"+moreConfig)
	d.berth.start(withAPI...)
	return d
}

// process waits until a pod's container "app" runs.
func (d *day) process(pod string) process {
	d.t.Helper()
	return process{d.t, pod, d.c.PID(pod, "app")}
}

// wantAligned fails unless the kernel holds a pod to so many CPUs of one node, and to that
// node's memory. It returns the CPUs.
func (d *day) wantAligned(pod string, count int) idset.Set {
	d.t.Helper()
	p := d.process(pod)
	cpus, nodes := p.cpus(), lab.MemoryNodes(d.t, p.pid).String()
	d.t.Logf("%s has CPUs %s and memory nodes %s", pod, cpus, nodes)
	if aligned := cpus.SubsetOf(node0) && nodes == "0" || cpus.SubsetOf(node1) && nodes == "1"; cpus.Len() != count || !aligned {
		d.t.Errorf("want %d CPUs of one node for %s, and that node's memory", count, pod)
	}
	return cpus
}
