//go:build lab

package serve_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

const (
	kubeletConfig = "topologyManagerPolicy: best-effort\nreservedSystemCPUs: \"0\"\n"
	berthConfig   = `apiVersion: berth/v1
kind: Config
reservedSystemCPUs: "0"
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
evictionHard: {memory.available: 100Mi}
`
)

// scene is one Kubernetes node's life. Pods are slow to start, so its steps share them.
type scene struct {
	t     *testing.T
	c     *cluster.Cluster
	berth *daemon
	flags []string
	// db is Guaranteed, with a device on node 1; proxy is its sidecar; web is
	// Burstable. huge has hugepages, with which the kubelet cannot resize a pod.
	db, proxy, web, huge process
	dbCPUs, hugeNodes    idset.Set
}

func TestServe(t *testing.T) {
	s := &scene{t: t, c: cluster.Up(t, cluster.Config{Kubelet: kubeletConfig}), berth: newDaemon(t, berthConfig)}
	s.flags = append([]string{"--steer-interrupts", "--check-interval=30s"}, withAPI...)
	steps := []struct {
		name  string
		short bool
		run   func()
	}{
		{"pods are placed", true, s.place},
		{"berth is killed", true, s.killBerth},
		{"the runtime is killed", true, s.killRuntime},
		{"a container is resized", false, s.resize},
		{"the other commands share the books", false, s.shareBooks},
		{"the kubelet, the API server and etcd are killed", false, s.killKubernetes},
		{"a container crashes", false, s.crash},
		{"drift is repaired", false, s.drift},
		{"the config is reloaded", false, s.reload},
		{"a CPU goes offline", false, s.hotplug},
		{"a pod is refused, and another settles for less", false, s.refuse},
		{"a pod starts while berth is away", false, s.adopt},
		{"there is no API server", false, s.piecemeal},
		{"berth is reset", false, s.reset},
	}
	for _, step := range steps {
		if began := time.Now(); step.short || !testing.Short() {
			step.run()
			t.Logf("%s: %s", step.name, time.Since(began).Round(time.Second))
		}
	}
}

func (s *scene) process(pod, container string) process {
	s.t.Helper()
	return process{s.t, pod + "/" + container, s.c.PID(pod, container)}
}

func (s *scene) wantDB() {
	s.t.Helper()
	s.db.want("cpus=%s mems=1 quota=max podquota=max", s.dbCPUs)
}

// awaitPool waits until the shared containers have all CPUs but the database's and these.
func (s *scene) awaitPool(taken ...int) {
	s.t.Helper()
	pool := allCPUs.Minus(s.dbCPUs).Minus(idset.Of(taken...))
	s.web.await("cpus=%s mems=0-1", pool)
	s.proxy.await("cpus=%s mems=1", pool)
	s.huge.await("cpus=%s mems=%s", pool, s.hugeNodes)
}

func (s *scene) place() {
	t, c := s.t, s.c
	c.OfferDevices("example.com/nic", map[string]int{"far": 1})
	lab.Set(t, interruptFile, "0-7")
	s.berth.start(s.flags...)
	db := cluster.Pod("db", cluster.Workload("app", "cpu=2,memory=96Mi,example.com/nic=1", "-memory=8"))
	db.Spec.InitContainers = []corev1.Container{cluster.Init("setup", "cpu=2,memory=32Mi"), cluster.Sidecar("proxy", "cpu=100m,memory=32Mi")}
	c.Run(db, cluster.Pod("web", cluster.Container("app", "cpu=100m")),
		cluster.Pod("huge", cluster.Workload("app", "cpu=500m,memory=64Mi,hugepages-2Mi=4Mi", "-hugepages=2")))
	s.huge = s.process("huge", "app")
	if s.hugeNodes = lab.MemoryNodes(t, s.huge.pid); s.hugeNodes.Len() != 1 {
		t.Fatalf("the pod with hugepages has memory nodes %s", s.hugeNodes)
	}
	s.db, s.proxy, s.web = s.process("db", "app"), s.process("db", "proxy"), s.process("web", "app")

	if s.dbCPUs = s.db.cpus(); s.dbCPUs.Len() != 2 || !s.dbCPUs.SubsetOf(node1) {
		t.Fatalf("db has CPUs %s, want two beside its device on node 1", s.dbCPUs)
	}
	s.wantDB()
	// The kernel counts a period only where there is a quota.
	if stat := lab.Read(t, cluster.ContainerCgroup(t, s.db.pid)+"/cpu.stat"); !strings.Contains(stat, "\nnr_periods 0\n") {
		t.Errorf("db had a quota as it started:\n%s", stat)
	}
	s.awaitPool()
	s.web.want("cpus=%s mems=0-1 quota=10000 podquota=10000", allCPUs.Minus(s.dbCPUs))
	s.proxy.want("cpus=%s mems=1 quota=10000", allCPUs.Minus(s.dbCPUs))
	_, rest, _ := strings.Cut(c.Log("db", "setup"), "Cpus_allowed_list:\t")
	if cpus, err := idset.Parse(strings.Fields(rest)[0]); err != nil || cpus.Len() != 2 || !cpus.SubsetOf(node1) {
		t.Errorf("the init container had CPUs %s (%v), want two of node 1", cpus, err)
	}
	expect(t, "the pages", func() error {
		ordinary, _ := lab.Pages(t, s.db.pid)
		if _, huge := lab.Pages(t, s.huge.pid); ordinary[0] > 0 || ordinary[1] < 8<<8 || huge[s.hugeNodes.Min()] != 2 {
			return fmt.Errorf("by node, db's are %v and the hugepages %v", ordinary, huge)
		}
		return nil
	})
	s.awaitInterrupt(allCPUs.Minus(s.dbCPUs))
	s.berth.awaitMetric("berth_admissions_total", 3)
	if log := s.berth.log(); strings.Contains(log, "kubeletConfig") || strings.Contains(log, "cannot read containers") || strings.Contains(log, "systemd") {
		t.Error("berth warns of a kubelet that agrees with it, of cgroups that are there, or of systemd")
	}
}

// interruptFile is of ACPI's interrupt, which every guest has.
const interruptFile = "/proc/irq/9/smp_affinity_list"

func (s *scene) awaitInterrupt(want idset.Set) {
	s.t.Helper()
	expect(s.t, "the interrupt", func() error {
		if cpus := lab.Read(s.t, interruptFile); cpus != want.String() {
			return fmt.Errorf("it has CPUs %s, want %s", cpus, want)
		}
		return nil
	})
}

// wantUnmoved checks the kernel and the books.
func (s *scene) wantUnmoved() {
	s.t.Helper()
	s.wantDB()
	s.awaitPool()
	if cpus := books(s.t)["db/app"]; cpus != s.dbCPUs.String() {
		s.t.Errorf("the books give db CPUs %q, want %s", cpus, s.dbCPUs)
	}
}

func (s *scene) killBerth() {
	s.berth.end(syscall.SIGKILL)
	s.wantDB()
	// Once this is mended, the new daemon has been through every container.
	lab.Write(s.t, s.web.cgroup()+"/cpuset.cpus", "0-7")
	s.berth.start(s.flags...)
	s.awaitPool()
	s.wantUnmoved()
}

func (s *scene) killRuntime() {
	s.c.Restart(cluster.Runtime)
	s.berth.awaitMetric("berth_runtime_connections_total", 2)
	s.berth.awaitReady()
	s.wantUnmoved()
}

func (s *scene) killKubernetes() {
	for _, component := range []cluster.Component{cluster.Kubelet, cluster.APIServer, cluster.Etcd} {
		s.c.Restart(component)
		s.wantUnmoved()
	}
	s.c.Run(cluster.Pod("later", cluster.Container("app", "cpu=1,memory=32Mi")))
	cpus := s.process("later", "app").cpus()
	if cpus.Len() != 1 || cpus.Overlaps(s.dbCPUs) || cpus.Has(0) {
		s.t.Errorf("a later pod has CPUs %s", cpus)
	}
	s.web.want("cpus=%s", allCPUs.Minus(s.dbCPUs).Minus(cpus))
	s.c.Delete("later")
	s.wantUnmoved()
}

func (s *scene) resize() {
	for _, size := range []int{3, 2} {
		before := s.dbCPUs
		s.c.Resize("db", "app", fmt.Sprintf("cpu=%d", size))
		if s.dbCPUs = s.db.awaitExclusive(size, node1); s.dbCPUs.CountIn(before) != 2 {
			s.t.Errorf("db had CPUs %s and has %s, want it to keep two", before, s.dbCPUs)
		}
		s.db.await("cpus=%s mems=1 quota=max podquota=max", s.dbCPUs)
		s.awaitPool()
	}
}

func (s *scene) shareBooks() {
	t := s.t
	job := lab.Start(t, exec.Command("berth", "run", "--name=job", "--cpus=2", "--", "workload"))
	cpus := lab.CPUs(t, job.Ready())
	if cpus.Len() != 2 || cpus.Overlaps(s.dbCPUs) {
		t.Errorf("the job has CPUs %s, and db %s", cpus, s.dbCPUs)
	}
	s.awaitPool(cpus.Slice()...)

	// Four CPUs are taken and one is reserved, so four more fit only an idle machine.
	manifest := t.TempDir() + "/pod.yaml"
	lab.Write(t, manifest, "{apiVersion: v1, kind: Pod, metadata: {name: big}, spec: {containers: [{name: app, resources: {limits: {cpu: 4, memory: 32Mi}}}]}}")
	if plan := lab.Run(t, exec.Command("berth", "plan", "--live", "-f", manifest)); plan.Status != 3 {
		t.Errorf("plan --live: want a refusal, got %+v", plan)
	}
	// The host's own tasks and interrupts may run anywhere.
	if audit := lab.Run(t, exec.Command("berth", "audit", "--ignore=ForeignTask,Interrupt")); audit.Status != 0 {
		t.Errorf("audit: %+v", audit)
	}
	for _, args := range [][]string{{"reset"}, {"serve", cluster.RuntimeFlag, "--listen="}} {
		if second := lab.Run(t, exec.Command("berth", args...)); second.Status != 1 || !strings.Contains(second.Stderr, "berth serve is running") {
			t.Errorf("berth %s beside the daemon: %+v", args, second)
		}
	}
	job.Signal(syscall.SIGTERM)
	job.Wait()
	s.wantUnmoved()
}

func (s *scene) crash() {
	if err := syscall.Kill(s.db.pid, syscall.SIGKILL); err != nil {
		s.t.Fatal(err)
	}
	s.c.Wait("db", "restarted", func(pod *corev1.Pod) bool {
		return pod.Status.ContainerStatuses[0].RestartCount > 0 && pod.Status.ContainerStatuses[0].State.Running != nil
	})
	s.db = s.process("db", "app")
	s.wantUnmoved()
}

func (s *scene) drift() {
	lab.Write(s.t, s.db.cgroup()+"/cpuset.cpus", "0-7")
	lab.Write(s.t, s.db.cgroup()+"/cpu.max", "50000")
	// This is what the kubelet would write. A reset restores whatever was last found here.
	lab.Write(s.t, s.db.podCgroup()+"/cpu.max", "210000")
	s.db.await("cpus=%s mems=1 quota=max podquota=max", s.dbCPUs)
	s.berth.awaitMetric("berth_drift_repaired_total", 2)
	if lab.Guest.Systemd {
		// With berth away, only what systemd has been told holds through a reload.
		s.berth.end(syscall.SIGTERM)
		lab.Must(s.t, "systemctl", "daemon-reload")
		s.wantUnmoved()
		s.berth.start(s.flags...)
	}
}

func (s *scene) reload() {
	lab.Write(s.t, configFile, berthConfig+"cpuManagerPolicy: statiic\n")
	s.berth.awaitMetric(`berth_config_reloads_total{result="rejected"}`, 1)
	lab.Write(s.t, configFile, berthConfig+"cpuManagerPolicyOptions: {strict-cpu-reservation: true}\n")
	s.awaitPool(0)
	s.wantDB()
	lab.Write(s.t, configFile, berthConfig)
	s.berth.process.Signal(syscall.SIGHUP)
	s.wantUnmoved()
}

func (s *scene) hotplug() {
	gone := s.dbCPUs.Slice()[1]
	lab.SetOnline(s.t, gone, false)
	s.dbCPUs = s.db.awaitExclusive(2, node1.Minus(idset.Of(gone)))
	s.awaitPool(gone)
	lab.SetOnline(s.t, gone, true)
	s.wantUnmoved()
}

// refuse asks for four CPUs when node 0 has three free and node 1 has two.
func (s *scene) refuse() {
	t, c := s.t, s.c
	strict := cluster.Pod("strict", cluster.Container("app", "cpu=4,memory=32Mi"))
	strict.Annotations = map[string]string{"berth/topology-policy": "single-numa-node"}
	c.Create(strict)
	c.Wait("strict", "refused", func(pod *corev1.Pod) bool {
		statuses := pod.Status.ContainerStatuses
		return len(statuses) == 1 && statuses[0].State.Waiting != nil && strings.Contains(statuses[0].State.Waiting.Message, "4 CPUs")
	})
	s.awaitReport("strict", "refused")
	s.berth.awaitMetric(`berth_refusals_total{reason="TopologyAffinityError"}`, 1)
	c.Delete("strict")

	c.Run(cluster.Pod("wide", cluster.Container("app", "cpu=4,memory=32Mi")))
	if cpus := s.process("wide", "app").cpus(); cpus.Len() != 4 || cpus.Overlaps(s.dbCPUs) || !cpus.Overlaps(node0) || !cpus.Overlaps(node1) {
		t.Errorf("the wide pod has CPUs %s", cpus)
	}
	s.awaitReport("wide", "as well as it could be")
	s.berth.awaitMetric("berth_misaligned_containers", 1)
	c.Delete("wide")
	s.wantUnmoved()
}

func (s *scene) awaitReport(pod, text string) {
	s.t.Helper()
	s.c.Wait(pod, "told why", func(now *corev1.Pod) bool {
		return slices.ContainsFunc(now.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == "berth/Placed" && c.Status == corev1.ConditionFalse && strings.Contains(c.Message, text)
		}) && slices.ContainsFunc(s.c.Events(pod), func(e corev1.Event) bool {
			return e.Source.Component == "berth" && e.Reason == "TopologyAffinityError" && strings.Contains(e.Message, text)
		})
	})
}

func (s *scene) adopt() {
	s.berth.end(syscall.SIGKILL)
	s.c.Run(cluster.Pod("stray", cluster.Container("app", "cpu=2,memory=32Mi")))
	stray := s.process("stray", "app")

	s.berth.start(append([]string{"--observe"}, withAPI...)...)
	s.berth.awaitLog(`msg="would update" pod=default/stray`)
	stray.want("cpus=0-7 mems=0-1 quota=200000 podquota=200000")
	s.berth.end(syscall.SIGTERM)

	s.berth.start(s.flags...)
	cpus := stray.awaitExclusive(2, allCPUs.Minus(s.dbCPUs))
	stray.await("cpus=%s mems=0-1 quota=max podquota=max", cpus)
	s.awaitPool(cpus.Slice()...)
	expect(s.t, "the adopted pod", func() error { return cluster.Unthrottled(s.t, stray.pid) })
	if page, err := get("/metrics"); !strings.Contains(page, "\nberth_contested_containers 0\n") {
		s.t.Errorf("berth takes a container for contested (error: %v)", err)
	}
	s.c.Delete("stray")
	s.wantUnmoved()
}

func (s *scene) piecemeal() {
	s.berth.end(syscall.SIGTERM)
	s.berth.start("--steer-interrupts")
	pair := cluster.Pod("pair", cluster.Container("small", "cpu=1,memory=32Mi"), cluster.Container("large", "cpu=2,memory=32Mi"))
	pair.Spec.InitContainers = []corev1.Container{cluster.Init("setup", "cpu=1,memory=32Mi")}
	budget := cluster.Pod("budget", cluster.Container("one", ""), cluster.Container("two", ""))
	budget.Spec.Resources = &corev1.ResourceRequirements{Limits: cluster.Resources("cpu=1,memory=64Mi")}
	s.c.Run(pair)
	s.c.Run(budget)
	// Only node 0 has room for both.
	if small, large := s.process("pair", "small").cpus(), s.process("pair", "large").cpus(); small.Len() != 1 || large.Len() != 2 || small.Union(large).String() != "1-3" {
		s.t.Errorf("the pair has CPUs %s and %s, want 1-3 between them", small, large)
	}
	for _, name := range []string{"one", "two"} {
		s.process("budget", name).await("cpus=%s", allCPUs.Minus(s.dbCPUs).Minus(idset.Of(1, 2, 3)))
	}
	s.c.Delete("pair", "budget")
	s.wantUnmoved()
}

func (s *scene) reset() {
	s.berth.end(syscall.SIGTERM)
	s.wantDB()
	lab.Must(s.t, "berth", "reset", cluster.RuntimeFlag)
	s.db.want("cpus=0-7 mems=0-1 quota=200000 podquota=210000")
	s.web.want("cpus=0-7")
	s.awaitInterrupt(allCPUs)
	// A resize writes all that the runtime remembers.
	s.c.Resize("db", "app", "cpu=1")
	s.db.want("cpus=0-7 mems=0-1 quota=100000")
}
