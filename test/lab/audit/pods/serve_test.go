//go:build lab

package pods_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/inspect/audit"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/audit/audittest"
	"github.com/berth/berth/test/lab/cluster"
)

func TestAuditOfTheDaemon(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{})
	stateFlag := "--state-dir=" + filepath.Join(t.TempDir(), "state")
	flags := []string{stateFlag, "--ignore=ForeignTask,Interrupt"}
	config := filepath.Join(t.TempDir(), "config.yaml")
	lab.Write(t, config, "{apiVersion: berth/v1, kind: Config, reservedSystemCPUs: '0', reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}], evictionHard: {memory.available: 100Mi}}")
	// Without an API server the daemon books a pod in pieces, with a reservation for the rest.
	daemon := lab.Start(t, exec.Command("berth", "serve", "--runtime=containerd", "--listen=127.0.0.1:9478", "--config="+config, stateFlag))
	lab.Eventually(t, "the daemon", func() error {
		if daemon.Ended() {
			t.Fatal(daemon.Wait())
		}
		return exec.Command("wget", "-qO-", "http://127.0.0.1:9478/readyz").Run()
	})
	pod := cluster.Pod("db", cluster.Workload("app", "cpu=1,memory=64Mi,hugepages-2Mi=4Mi", "-memory=8", "-hugepages=2"))
	pod.Spec.InitContainers = []corev1.Container{cluster.Init("setup", "cpu=3,memory=64Mi")}
	mixed := cluster.Pod("mixed", cluster.Container("app", "cpu=1100m,memory=32Mi"))
	mixed.Annotations = map[string]string{"berth/pinning": "mixed"}
	c.Run(cluster.Pod("web", cluster.Container("app", "cpu=100m")), mixed, pod)
	db, web := c.PID("db", "app"), c.PID("web", "app")
	if report := audittest.Expect(t, flags); report.Holders != 3 || report.Running != 3 || !lab.CPUs(t, db).SubsetOf(report.ExclusiveCPUs) {
		t.Errorf("db runs on CPUs %s; got %+v", lab.CPUs(t, db), report)
	}

	daemon.Signal(syscall.SIGTERM) // It would repair the faults.
	daemon.Wait()
	lab.Write(t, lab.Cgroup(t, db, "cpuset")+"/cpuset.mems", "0-1")
	lab.Write(t, lab.Cgroup(t, web, "cpuset")+"/cpuset.cpus", lab.CPUs(t, db).String())
	found := audittest.Expect(t, flags, audit.WrongMemoryNodes, audit.Overlap).Findings
	if found[0].Name != "default/db" || !strings.Contains(found[1].Message, "container app of default/web") || !strings.Contains(found[1].Remedy, "berth serve") {
		t.Errorf("got %+v", found)
	}
}
