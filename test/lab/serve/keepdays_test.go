//go:build lab

package serve_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

func sized(name string, cpus int) *corev1.Pod {
	return cluster.Pod(name, cluster.Container("app", fmt.Sprintf("cpu=%d,memory=64Mi", cpus)))
}

func (d *day) check(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// awaitRestart waits until a pod's container runs for the nth time after its first.
func (d *day) awaitRestart(pod string, n int32) {
	d.t.Helper()
	d.c.Wait(pod, "started again", func(pod *corev1.Pod) bool {
		status := pod.Status.ContainerStatuses[0]
		return status.RestartCount >= n && status.State.Running != nil
	})
}

func (d *day) wantUnmoved(pod string, cpus idset.Set) {
	d.t.Helper()
	if now := d.wantAligned(pod, cpus.Len()); !now.Equal(cpus) {
		d.t.Errorf("%s had CPUs %s, and has %s", pod, cpus, now)
	}
}

func hasCondition(pod *corev1.Pod, is func(corev1.PodCondition) bool) bool {
	return slices.ContainsFunc(pod.Status.Conditions, is)
}

// Each node has one CPU left, so neither a third pod nor a resize fits.
func TestDayOfAKilledSandboxAndARefusedResize(t *testing.T) {
	eachManager(t, "single-numa-node", "", func(t *testing.T, d *day) {
		d.c.Run(sized("db", 2))
		d.c.Run(sized("other", 3))
		cpus := d.wantAligned("db", 2)
		d.c.Create(sized("waiting", 2))
		d.c.Wait("waiting", "refused", func(pod *corev1.Pod) bool {
			return pod.Status.Reason == "TopologyAffinityError" ||
				hasCondition(pod, func(c corev1.PodCondition) bool { return c.Reason == "TopologyAffinityError" })
		})
		d.killPause("db")
		d.awaitRestart("db", 1)
		d.wantUnmoved("db", cpus)
		d.c.Delete("waiting")

		const patch = `{"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": 4}, "limits": {"cpu": 4}}}]}}`
		d.check(d.c.API.Patch(types.StrategicMergePatchType).Namespace(cluster.Namespace).Resource("pods").Name("db").
			SubResource("resize").Body([]byte(patch)).Do(t.Context()).Error())
		d.c.Wait("db", "refused its resize", func(pod *corev1.Pod) bool {
			return hasCondition(pod, func(c corev1.PodCondition) bool {
				return c.Reason == corev1.PodReasonInfeasible || c.Reason == corev1.PodReasonError
			})
		})
		d.check(syscall.Kill(d.process("db").pid, syscall.SIGKILL))
		d.awaitRestart("db", 2)
		d.wantUnmoved("db", cpus)
	})
}

func (d *day) killPause(pod string) {
	d.t.Helper()
	own := d.process(pod).cgroup()
	siblings, err := filepath.Glob(filepath.Dir(own) + "/*/cgroup.procs")
	d.check(err)
	siblings = slices.DeleteFunc(siblings, func(file string) bool { return filepath.Dir(file) == own })
	pid, err := strconv.Atoi(lab.Read(d.t, siblings[0]))
	d.check(err)
	d.check(syscall.Kill(pid, syscall.SIGKILL))
}

// The large pod's volume is the last to mount. Placed afresh, the others would take a node each.
func TestDayOfAReboot(t *testing.T) {
	eachManager(t, "single-numa-node", "", func(t *testing.T, d *day) {
		volume, large := filepath.Join(t.TempDir(), "volume"), sized("large", 3)
		d.check(os.Mkdir(volume, 0o755))
		large.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: volume, Type: new(corev1.HostPathDirectory)},
		}}}
		large.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		d.c.Run(large)
		d.c.Run(sized("a", 2), sized("b", 2))
		before := map[string]idset.Set{"large": d.wantAligned("large", 3), "a": d.wantAligned("a", 2), "b": d.wantAligned("b", 2)}

		if d.berth != nil {
			d.berth.end(syscall.SIGKILL)
		}
		d.c.CutPower()
		d.check(os.Remove(volume))
		d.c.Start(cluster.Containerd)
		if d.berth != nil {
			d.berth.start(withAPI...)
		}
		d.c.Start(cluster.Kubelet)
		d.awaitRestart("a", 1)
		d.awaitRestart("b", 1)
		d.check(os.Mkdir(volume, 0o755))
		d.awaitRestart("large", 1)
		for pod, cpus := range before {
			d.wantUnmoved(pod, cpus)
		}
	})
}

// The machine is full, and a pod that is slow to end is deleted by force.
func TestDayOfAForcedReplacement(t *testing.T) {
	eachManager(t, "best-effort", "", func(t *testing.T, d *day) {
		d.c.Run(sized("first", 3))
		runSlow(d.c, sized("slow", 4), time.Hour)
		cpus, old := d.wantAligned("slow", 4), d.process("slow")
		// A kubelet does not shorten a stop that is under way. Forced at once, it kills within seconds.
		stopSlowly(t, d.c)
		d.check(d.c.API.Delete().Namespace(cluster.Namespace).Resource("pods").Name("slow").
			Param("gracePeriodSeconds", "0").Do(t.Context()).Error())
		d.c.Run(sized("replacement", 4))
		d.wantUnmoved("replacement", cpus)
		// It must still run, or the day shows nothing.
		shared := old.cpus().Overlaps(cpus)
		t.Logf("the deleted pod has CPUs %s", old.cpus())
		d.check(syscall.Kill(old.pid, syscall.SIGKILL))
		if d.berth == nil {
			return
		}
		if shared {
			t.Error("the deleted pod stayed on the CPUs of its replacement")
		}
		d.c.Delete("replacement")
		d.mendLatecomer()
	})
}

// mendLatecomer starts a pod ahead of berth, as after a boot, and has its pages moved.
func (d *day) mendLatecomer() {
	t := d.t
	d.berth.end(syscall.SIGTERM)
	d.c.Run(cluster.Pod("late", cluster.Workload("app", "cpu=2,memory=96Mi", "-memory=16")))
	late := d.process("late")
	d.berth.start(withAPI...)
	cpus := late.awaitExclusive(2, node1)
	d.c.Wait("late", "said to be unbound", func(pod *corev1.Pod) bool {
		return hasCondition(pod, func(c corev1.PodCondition) bool { return c.Reason == "MemoryNotBound" })
	})
	lab.Must(t, "migratepages", strconv.Itoa(late.pid), "1", "0")
	for _, command := range []string{"status", "audit"} {
		out, _ := exec.Command("berth", command).Output() // An audit with findings fails.
		if !strings.Contains(string(out), "may have memory on nodes 0-1") {
			t.Errorf("%s says:\n%s", command, out)
		}
	}
	lab.Must(t, "berth", "mend")
	late.await("cpus=%s mems=1", cpus)
	expect(t, "the pages", func() error {
		if pages, _ := lab.Pages(t, late.pid); pages[0] > 0 || pages[1] < 16<<8 {
			return fmt.Errorf("by node they are %v", pages)
		}
		return nil
	})
}
