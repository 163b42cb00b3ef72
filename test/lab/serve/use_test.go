//go:build lab

package serve_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

// A Burstable pod within its requests fills node 0, and pinned pods come after it.
func TestMemoryInUse(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{Kubelet: kubeletConfig})
	newDaemon(t, berthConfig).start(withAPI...)
	ready := func(pod *corev1.Pod) int {
		c.Run(pod)
		lab.Eventually(t, pod.Name, func() error {
			if !strings.Contains(c.Log(pod.Name, "app"), "ready") {
				return fmt.Errorf("it has yet to touch its memory")
			}
			return nil
		})
		return c.PID(pod.Name, "app")
	}
	// The kernel takes pages from the node that a process runs on.
	hog := cluster.Workload("app", "memory=1500Mi,hugepages-2Mi=64Mi", "-memory=1400", "-hugepages=32")
	hog.Command = append([]string{"taskset", "-c", "0"}, hog.Command...)
	if _, huge := lab.Pages(t, ready(cluster.Pod("hog", hog))); huge[0] != lab.HugePagesPerNode {
		t.Fatalf("the hog's hugepages are %v by node, so the test shows nothing", huge)
	}
	// By the books alone, each would go to node 0.
	for _, pod := range []*corev1.Pod{
		cluster.Pod("dpdk", cluster.Workload("app", "cpu=500m,memory=64Mi,hugepages-2Mi=16Mi", "-hugepages=8")),
		cluster.Pod("db", cluster.Workload("app", "cpu=1,memory=900Mi", "-memory=850")),
	} {
		if nodes := lab.MemoryNodes(t, ready(pod)); nodes.String() != "1" {
			t.Errorf("%s is bound to nodes %s", pod.Name, nodes)
		}
	}
	for _, name := range []string{"hog", "dpdk", "db"} {
		if status := c.WaitRunning(name).Status.ContainerStatuses[0]; status.RestartCount > 0 {
			t.Errorf("%s has ended: %+v", name, status.LastTerminationState)
		}
	}

	var status struct{ InUse []placement.Block }
	if err := json.Unmarshal([]byte(lab.Run(t, exec.Command("berth", "status", "-o", "json")).Stdout), &status); err != nil {
		t.Fatal(err)
	}
	byResource := map[placement.Resource][2]int64{}
	for _, block := range status.InUse {
		mi := byResource[block.Resource]
		mi[block.Node] = block.Bytes >> 20
		byResource[block.Resource] = mi
	}
	t.Logf("in use, in MiB by node: %v\n%s", byResource, lab.Run(t, exec.Command("berth", "status")).Stdout)
	// The pinned pods' own pages are not among those.
	if byResource["hugepages-2Mi"] != [2]int64{64, 0} || byResource[placement.Memory][0] < 1000 {
		t.Errorf("in use, in MiB by node: %v", byResource)
	}
}
