//go:build lab

package serve_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

func TestClaims(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{Kubelet: kubeletConfig})
	newDaemon(t, berthConfig).start(withAPI...)
	c.StartDRADriver(map[string]string{
		"by-address": `{"resource.kubernetes.io/pciBusID": {"string": "` + lab.FarDevice + `"}}`,
		"by-node":    `{"resource.kubernetes.io/numaNode": {"int": 1}}`,
		"nowhere":    `{}`,
	})
	// The first shows where the others would go.
	for i, device := range []string{"nowhere", "by-address", "by-node"} {
		c.RunClaiming(cluster.Pod(device, cluster.Workload("app", "cpu=1,memory=64Mi", "-memory=8")), device)
		pid, far := c.PID(device, "app"), i > 0
		cpus, nodes, has := lab.CPUs(t, pid), lab.MemoryNodes(t, pid), cluster.DevicesOf(t, pid)
		if cpus.Len() != 1 || cpus.SubsetOf(node1) != far || nodes.Len() != 1 || nodes.Has(1) != far || !slices.Equal(has, []string{device}) {
			t.Fatalf("the pod that claims %s has CPUs %s, memory nodes %s and devices %q", device, cpus, nodes, has)
		}
		expect(t, "its pages", func() error {
			if pages, _ := lab.Pages(t, pid); pages[nodes.Min()] < 8<<8 {
				return fmt.Errorf("by node they are %v", pages)
			}
			return nil
		})
	}
}
