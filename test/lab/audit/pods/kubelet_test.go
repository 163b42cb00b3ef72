//go:build lab

// Package pods_test audits pods that a real kubelet, or berth serve, has placed.
package pods_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/inspect/audit"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/audit/audittest"
	"github.com/berth/berth/test/lab/cluster"
)

func TestAuditOfAKubelet(t *testing.T) {
	cluster.SkipUnlessFull(t)
	// The kubelet does not keep the cluster's own daemons and disks off exclusive CPUs.
	flags := []string{"--kubelet-dir=" + cluster.KubeletDir, "--ignore=ForeignTask,Interrupt"}
	c := cluster.Up(t, cluster.Config{Kubelet: cluster.StaticPolicies})
	c.Run(cluster.Pod("db", cluster.Workload("app", "cpu=2,memory=64Mi,hugepages-2Mi=4Mi", "-memory=8", "-hugepages=2")))
	c.Run(cluster.Pod("web", cluster.Container("app", "cpu=100m")))
	db, web := c.PID("db", "app"), c.PID("web", "app")
	if report := audittest.Expect(t, flags); report.Running != 1 || !report.ExclusiveCPUs.Equal(lab.CPUs(t, db)) {
		t.Errorf("db runs on CPUs %s; got %+v", lab.CPUs(t, db), report)
	}

	leaky := cluster.Pod("leaky", cluster.Container("app", "cpu=500m,memory=64Mi"))
	leaky.Spec.InitContainers = []corev1.Container{cluster.Init("setup", "cpu=1,memory=64Mi")}
	c.Run(leaky)
	c.Stop(cluster.Kubelet) // It would write some of the cpusets again.
	lab.Write(t, lab.Cgroup(t, db, "cpuset")+"/cpuset.cpus", lab.CPUs(t, db).String()+",0")
	lab.Write(t, lab.Cgroup(t, web, "cpuset")+"/cpuset.cpus", "0-7")
	found := audittest.Expect(t, flags, audit.WrongCPUs, audit.Overlap, audit.UnusedGrant).Findings
	if found[0].Name != "default/db" || !strings.Contains(found[1].Message, "container app of default/web") ||
		found[2].Name != "default/leaky" || found[2].Container != "setup" {
		t.Errorf("got %+v", found)
	}
}
