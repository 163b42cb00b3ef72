//go:build lab

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

func TestClusterRunsAndResizesAPod(t *testing.T) {
	if testing.Short() {
		t.Skip("the tests of berth serve do the same")
	}
	c := cluster.Up(t, cluster.Config{})
	pod := cluster.Pod("plain", cluster.Container("app", "cpu=1,memory=64Mi"))
	pod.Spec.InitContainers = []corev1.Container{cluster.Init("setup", "cpu=1,memory=64Mi")}
	c.Run(pod)

	if log := c.Log("plain", "setup"); !strings.Contains(log, "Cpus_allowed_list:\t0-7") {
		t.Errorf("the init container logged %q", log)
	}
	cgroup := lab.Cgroup(t, c.PID("plain", "app"), "cpu")
	if strings.HasSuffix(cgroup, ".scope") != lab.Guest.Systemd {
		t.Errorf("cgroup %s is of the wrong driver", cgroup)
	}
	c.Resize("plain", "app", "cpu=2")
	if quota := lab.Read(t, cgroup+"/cpu.max"); quota != "200000 100000" {
		t.Errorf("cpu.max after the resize is %q", quota)
	}
	if len(c.Events("plain")) == 0 {
		t.Error("the pod has no events")
	}
}

func TestClusterSurvivesKills(t *testing.T) {
	if testing.Short() {
		t.Skip("restarts every component")
	}
	c := cluster.Up(t, cluster.Config{Kubelet: cluster.StaticPolicies})
	c.OfferDevices("example.com/nic", map[string]int{"near": 0, "far-a": 1, "far-b": 1})
	c.Run(cluster.Pod("pinned", cluster.Container("app", "cpu=2,memory=64Mi,hugepages-2Mi=4Mi,example.com/nic=2")))
	pid := c.PID("pinned", "app")
	if environment := lab.Read(t, fmt.Sprintf("/proc/%d/environ", pid)); !strings.Contains(environment, "DEVICES=far-") {
		t.Errorf("the container's environment is %q", environment)
	}
	for _, component := range []cluster.Component{cluster.Etcd, cluster.APIServer, cluster.Containerd, cluster.Kubelet} {
		before := component.PID()
		c.Restart(component)
		if after := component.PID(); after == 0 || after == before {
			t.Errorf("%s was process %d and is %d", component, before, after)
		}
	}
	c.Run(cluster.Pod("later", cluster.Container("app", "")))
	if now, cpus := c.PID("pinned", "app"), lab.CPUs(t, pid); now != pid || cpus.String() != "4-5" {
		t.Errorf("process %d is now %d on CPUs %s, want it on 4-5 beside its devices", pid, now, cpus)
	}
}
