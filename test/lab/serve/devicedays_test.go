//go:build lab

package serve_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

const (
	nics       = "example.com/nic"
	gpus       = "example.com/gpu"
	chooseBoth = "chooseDevices: [" + nics + ", " + gpus + "]\n"
)

// offer runs a plugin with so many devices on each node. An id is the node, a dash and a number.
func (d *day) offer(resource string, counts ...int) {
	nodes := map[string]int{}
	for node, count := range counts {
		for i := range count {
			nodes[fmt.Sprintf("%d-%d", node, i)] = node
		}
	}
	d.c.OfferDevices(resource, nodes)
	d.awaitChoosing(resource)
}

func (d *day) awaitChoosing(resource string) {
	if d.berth != nil {
		d.berth.awaitMetric(fmt.Sprintf("berth_choosing_devices{resource=%q}", resource), 1)
	}
}

func withDevices(name, limits string) corev1.Container {
	return cluster.Container(name, strings.NewReplacer("nic=", nics+"=", "gpu=", gpus+"=").Replace("memory=64Mi,"+limits))
}

func kubeletClient(t *testing.T) *podresources.Client {
	client, err := podresources.NewClient(filepath.Join(cluster.KubeletDir, podresources.KubeletSocket))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

// wantBeside fails unless each app container has the CPUs that it asks for, its memory and its
// devices on one node, and those devices are the ones that the kubelet shows.
func (d *day) wantBeside(pod *corev1.Pod) {
	d.t.Helper()
	for _, spec := range pod.Spec.Containers {
		pid := d.c.PID(pod.Name, spec.Name)
		cpus, memory, ids := lab.CPUs(d.t, pid), lab.MemoryNodes(d.t, pid).String(), cluster.DevicesOf(d.t, pid)
		d.t.Logf("%s/%s has CPUs %s, memory nodes %s and devices %s", pod.Name, spec.Name, cpus, memory, ids)
		isFar := func(id string) bool { return !strings.HasPrefix(id, memory+"-") }
		aligned := cpus.SubsetOf(node0) && memory == "0" || cpus.SubsetOf(node1) && memory == "1"
		if int64(cpus.Len()) != spec.Resources.Limits.Cpu().Value() || !aligned || len(ids) == 0 || slices.ContainsFunc(ids, isFar) {
			d.t.Error("they do not lie together")
		}
		shown, err := kubeletClient(d.t).Chosen(d.t.Context(), cluster.Namespace, pod.Name)
		if err != nil || !slices.EqualFunc(shown[spec.Name], ids, func(d placement.Device, id string) bool { return string(d.ID) == id }) {
			d.t.Errorf("the kubelet shows %v, %v", shown[spec.Name], err)
		}
	}
}

func (d *day) wantNoKubeletChoice() {
	d.t.Helper()
	if d.berth == nil {
		return
	}
	if page, err := get("/metrics"); !strings.Contains(page, fmt.Sprintf("berth_kubelet_choices_total{resource=%q} 0\n", nics)) {
		d.t.Errorf("the kubelet has chosen devices, or there are no metrics: %v", err)
	}
}

func TestDayOfNICPods(t *testing.T) {
	eachManager(t, "single-numa-node", chooseBoth, func(_ *testing.T, d *day) {
		d.offer(nics, 4, 4)
		for _, name := range []string{"first", "second"} {
			pod := cluster.Pod(name, withDevices("app", "cpu=2,nic=1"))
			d.c.Run(pod)
			d.wantBeside(pod)
		}
		d.wantNoKubeletChoice()
	})
}

func TestDayOfABurstOfDevicePods(t *testing.T) {
	eachManager(t, "single-numa-node", chooseBoth, func(t *testing.T, d *day) {
		d.offer(nics, 6, 6)
		d.offer(gpus, 1, 1)
		setup := withDevices("setup", "cpu=1,nic=1")
		setup.Command = []string{"true"}
		staged := cluster.Pod("staged", withDevices("app", "cpu=2,nic=2,gpu=1"))
		staged.Spec.InitContainers = []corev1.Container{setup}
		burst := []*corev1.Pod{
			staged,
			cluster.Pod("pair", withDevices("a", "cpu=1,nic=1"), withDevices("b", "cpu=1,nic=1")),
			// By now no node has all its NICs, though the machine has enough.
			cluster.Pod("greedy", withDevices("app", "cpu=1,nic=6")),
			cluster.Pod("plain", withDevices("app", "cpu=2,nic=1")),
			cluster.Pod("last", withDevices("app", "cpu=1,nic=1")),
		}
		d.c.Create(burst...)
		for _, pod := range burst {
			// The static kubelet has left the last CPU with the init container.
			if fits := pod.Name != "greedy" && (pod.Name != "last" || d.berth != nil); fits {
				d.wantBeside(pod)
				continue
			}
			status := d.c.Wait(pod.Name, "rejected", func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending }).Status
			t.Logf("%s is %s: %s: %s", pod.Name, status.Phase, status.Reason, status.Message)
			if status.Phase != corev1.PodFailed || !strings.Contains(status.Reason+status.Message, "TopologyAffinityError") {
				t.Error("want it rejected for its topology")
			}
		}
		d.wantNoKubeletChoice()
	})
}

func TestDevicesOutlastRestarts(t *testing.T) {
	d := underBerth(t, "single-numa-node", chooseBoth)
	// Left to itself the kubelet would mostly take one of node 0, which is full.
	d.offer(nics, 16, 4)
	filler := cluster.Pod("filler", withDevices("app", "cpu=3,nic=5"))
	d.c.Run(filler)
	d.wantBeside(filler)
	wantChosenAfter := func(name string, restart func()) {
		t.Helper()
		before := strings.Count(d.berth.log(), `msg="choosing devices"`)
		restart()
		expect(t, "the front", func() error {
			if name != "berth" && strings.Count(d.berth.log(), `msg="choosing devices"`) == before {
				return errors.New("it has not registered again")
			}
			return nil
		})
		d.awaitChoosing(nics)
		d.c.AwaitDevices(nics, 20)
		pod := cluster.Pod("after-"+name, withDevices("app", "cpu=1,nic=1"))
		d.c.Run(pod)
		d.wantBeside(pod)
		d.wantNoKubeletChoice()
	}
	wantChosenAfter("kubelet", func() { d.c.Restart(cluster.Kubelet) })
	wantChosenAfter("plugin", func() { d.c.RestartPlugin(nics) })
	wantChosenAfter("berth", func() {
		d.wantDevicesThroughout(func() { d.berth.end(syscall.SIGTERM) })
		d.berth.start(withAPI...)
	})
}

func TestDevicesOutlastAKill(t *testing.T) {
	d := underBerth(t, "single-numa-node", chooseBoth)
	d.offer(nics, 10, 10)
	// gap returns how long after a kill the kubelet stores a list of devices again.
	gap := func(kill func()) time.Duration {
		d.awaitChoosing(nics)
		// The guard has its time to start, and to find the front.
		time.Sleep(5 * time.Second)
		killed := time.Now()
		kill()
		var stored time.Time
		lab.Eventually(t, "a list of devices", func() error {
			info, err := os.Stat(filepath.Join(cluster.KubeletDir, checkpoint.DeviceFile))
			if err == nil && stored.IsZero() && info.ModTime().After(killed) {
				stored = info.ModTime()
				return nil
			}
			return errors.Join(err, errors.New("there is none yet"))
		})
		return stored.Sub(killed).Round(time.Millisecond)
	}
	t.Logf("with the guard killed too, and berth started at once, the gap is %s", gap(func() {
		if err := syscall.Kill(guardPID(t), syscall.SIGKILL); err != nil {
			t.Error(err)
		}
		d.berth.end(syscall.SIGKILL)
		d.berth.start(withAPI...)
	}))
	for i := range 5 {
		if i > 0 {
			d.berth.start(withAPI...)
		}
		t.Logf("after kill -9 the gap is %s", gap(func() { d.berth.end(syscall.SIGKILL) }))
	}
	d.c.AwaitDevices(nics, 20)
	d.c.Run(cluster.Pod("without-berth", withDevices("app", "cpu=100m,nic=1")))
	if ids := cluster.DevicesOf(t, d.c.PID("without-berth", "app")); len(ids) != 1 {
		t.Errorf("without berth a pod has devices %q", ids)
	}
}

// wantDevicesThroughout asks the kubelet for its devices as often as it allows, until a step has ended.
func (d *day) wantDevicesThroughout(step func()) {
	ctx, cancel := context.WithCancel(d.t.Context())
	client, ended := kubeletClient(d.t), make(chan struct{})
	go func() {
		defer close(ended)
		for ; ctx.Err() == nil; time.Sleep(15 * time.Millisecond) {
			if devices, err := client.Devices(ctx); err == nil && len(devices) == 0 {
				d.t.Error("the kubelet has no devices for a moment")
				return
			}
		}
	}()
	step()
	cancel()
	<-ended
}

func guardPID(t *testing.T) int {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // The pattern is sound.
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), "berth\x00guard\x00") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file))) // The pattern says so.
			return pid
		}
	}
	t.Fatal("no guard runs")
	return 0
}
