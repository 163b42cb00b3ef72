//go:build lab

package serve_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

const schedulerNIC = "example.com/port"

func TestSchedulerWithAStaticKubelet(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{Kubelet: cluster.StaticPolicies})
	c.StartScheduler()
	// As in the chart, it can write nothing.
	script := `mount -o remount,bind,ro / && ! touch ` + cluster.KubeletDir + `/probe && exec berth serve --watch-kubelet --kubelet-dir=` + cluster.KubeletDir + ` "$@"`
	lab.Start(t, exec.Command("sh", append([]string{"-c", `exec unshare -m sh -c "$0" sh "$@" 2>>` + logFile, script}, withAPI...)...))
	c.OfferDevices(schedulerNIC, map[string]int{"port-0": 0, "port-1": 1})
	fragment(t, c, decide.Kubelet)

	c.Create(big("direct"))
	if failed := c.Wait("direct", "rejected", hasFailed); failed.Status.Reason != "TopologyAffinityError" {
		t.Fatalf("the pod that was bound directly failed with %s: %s", failed.Status.Reason, failed.Status.Message)
	}
	waitsAndRuns(t, c, decide.Kubelet)

	// This leaves two CPUs free on node 0, and one on node 1 beside the last port.
	c.Delete("first")
	c.Run(cluster.Scheduled(cluster.Pod("small", cluster.Container("app", "cpu=1,memory=32Mi,"+schedulerNIC+"=1"))))
	awaitPublished(t, c, decide.Kubelet, "big", "small")
	c.Create(cluster.Scheduled(cluster.Pod("port", cluster.Container("app", "cpu=2,memory=32Mi,"+schedulerNIC+"=1"))))
	awaitRefusal(t, c, "port", schedulerNIC)
}

func TestSchedulerUnderServe(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{Kubelet: kubeletConfig})
	c.StartScheduler()
	newDaemon(t, berthConfig+"topologyManagerPolicy: single-numa-node\n").start(withAPI...)
	fragment(t, c, decide.Joint)

	c.Create(big("direct"))
	c.Wait("direct", "refused", func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.State.Waiting != nil && strings.Contains(s.State.Waiting.Message, "berth: TopologyAffinityError")
		})
	})
	c.Delete("direct")
	waitsAndRuns(t, c, decide.Joint)

	promise, err := decide.ParsePromise(c.Get("big").Annotations[decide.PromiseKey])
	if err != nil || len(promise) != 1 {
		t.Fatalf("the promise is %v: %v", promise, err)
	}
	process{t, "big", c.PID("big", "app")}.want("cpus=%s mems=%s", promise[0].CPUs, promise[0].MemoryNodes)

	// Left to itself, berth would fill up a core that is half taken.
	c.Delete("first")
	odd := cluster.Pod("odd", cluster.Container("app", "cpu=1,memory=32Mi"))
	odd.Annotations = map[string]string{decide.PromiseKey: `[{"cpus": "3", "memoryNodes": "0", "memory": [{"resource": "memory", "node": 0, "bytes": 33554432}]}]`}
	c.Run(odd)
	process{t, "odd", c.PID("odd", "app")}.want("cpus=3 mems=0")
}

func big(name string) *corev1.Pod {
	return cluster.Pod(name, cluster.Container("app", "cpu=3,memory=32Mi"))
}

func hasFailed(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed }

// fragment leaves one CPU free on node 0, and two on node 1.
func fragment(t *testing.T, c *cluster.Cluster, how decide.Placement) {
	t.Helper()
	awaitPublished(t, c, how)
	c.Run(cluster.Scheduled(cluster.Pod("first", cluster.Container("app", "cpu=2,memory=32Mi"))))
	c.Run(cluster.Scheduled(cluster.Pod("second", cluster.Container("app", "cpu=2,memory=32Mi"))))
	awaitPublished(t, c, how, "first", "second")
}

func waitsAndRuns(t *testing.T, c *cluster.Cluster, how decide.Placement) {
	t.Helper()
	c.Create(cluster.Scheduled(big("big")))
	awaitRefusal(t, c, "big", "3 CPUs")
	c.Delete("second")
	c.WaitRunning("big")
	if cpus := lab.CPUs(t, c.PID("big", "app")); cpus.Len() != 3 || !cpus.SubsetOf(node1) {
		t.Errorf("the pod that waited has CPUs %s", cpus)
	}
	awaitPublished(t, c, how, "big", "first")
}

// awaitRefusal waits for the scheduler's event, with some words beside the reason.
func awaitRefusal(t *testing.T, c *cluster.Cluster, pod, words string) {
	t.Helper()
	lab.Eventually(t, "the scheduler's refusal of "+pod, func() error {
		if node := c.Get(pod).Spec.NodeName; node != "" {
			t.Fatalf("pod %s was sent to %s", pod, node)
		}
		var messages []string
		for _, event := range c.Events(pod) {
			if event.Reason == "FailedScheduling" && strings.Contains(event.Message, "berth: TopologyAffinityError") && strings.Contains(event.Message, words) {
				t.Logf("pod %s: %s", pod, event.Message)
				return nil
			}
			messages = append(messages, event.Message)
		}
		return fmt.Errorf("its events are %q", messages)
	})
}

// awaitPublished waits until the object lists just these pods, on the CPUs that the kernel gives them.
func awaitPublished(t *testing.T, c *cluster.Cluster, how decide.Placement, pods ...string) {
	t.Helper()
	var want []string
	for _, name := range pods {
		want = append(want, name+"="+lab.CPUs(t, c.PID(name, "app")).String())
	}
	lab.Eventually(t, "the MachineState", func() error {
		var object machinestate.MachineState
		text, err := c.API.Get().AbsPath(cluster.MachineStates, cluster.NodeName).DoRaw(context.Background())
		if err := errors.Join(err, json.Unmarshal(text, &object)); err != nil {
			return err
		}
		rules, idle, err := object.ReadSpec()
		if err != nil {
			return err
		}
		status, _, err := object.ReadStatus(idle)
		var got []string
		for _, g := range slices.Concat(status.Pods, status.Others) {
			got = append(got, g.Request.Name+"="+g.CPUs().String())
		}
		if err == nil && (rules.Placement != how || !slices.Equal(got, want) || status.BootID != lab.Read(t, "/proc/sys/kernel/random/boot_id")) {
			return fmt.Errorf("it has placement %s, boot %q and %q, want %s and %q", rules.Placement, status.BootID, got, how, want)
		}
		return err
	})
}
