//go:build lab

package serve_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

const gracePeriod = time.Minute

// TestSlowStopDelaysNobody meets the locks that a runtime holds for a pod's whole grace period.
func TestSlowStopDelaysNobody(t *testing.T) {
	if testing.Short() {
		t.Skip("takes minutes")
	}
	type round struct {
		name    string
		restart bool
		flags   []string
	}
	// berth sees a stop through the API server, or without that: in containerd's metrics, and in CRI-O itself.
	rounds := []round{{"connected", false, withAPI}, {"restarted", true, withAPI}, {"restarted without an API server", true, nil}}
	if cluster.Runtime == cluster.Containerd {
		rounds[2].flags = []string{cluster.MetricsFlag}
	}
	for _, r := range rounds {
		t.Run(r.name, func(t *testing.T) {
			c, berth := cluster.Up(t, cluster.Config{Kubelet: kubeletConfig}), newDaemon(t, berthConfig)
			berth.start(r.flags...)
			runSlow(c, cluster.Pod("slow", cluster.Container("app", "")), gracePeriod)
			slow := stopSlowly(t, c)
			began := time.Now()
			if r.restart {
				berth.end(syscall.SIGTERM)
				berth.launch(r.flags...)
				berth.awaitPage("/healthz")
			}
			c.Run(cluster.Pod("pinned", cluster.Container("app", "cpu=2,memory=32Mi")))
			pinned := process{t, "pinned", c.PID("pinned", "app")}
			if !r.restart && pinned.cpus().Len() != 2 {
				t.Errorf("the pinned pod started with %s", pinned.view())
			}
			// Under emulation, a small CPU limit alone would make its start take a minute.
			c.Run(cluster.Pod("unrelated", cluster.Container("app", "")))
			t.Logf("the unrelated pod runs %s into the grace period", time.Since(began).Round(time.Second))
			if _, err := os.Stat(fmt.Sprint("/proc/", slow)); err != nil {
				t.Error("the unrelated pod started only after the slow one had ended")
			}

			berth.awaitReady()
			cpus := pinned.awaitExclusive(2, allCPUs)
			process{t, "unrelated", c.PID("unrelated", "app")}.await("cpus=%s", allCPUs.Minus(cpus))
			expect(t, "the pinned pod", func() error { return cluster.Unthrottled(t, pinned.pid) })
		})
	}
}

// runSlow runs a pod, named slow, so that it ignores SIGTERM.
func runSlow(c *cluster.Cluster, slow *corev1.Pod, grace time.Duration) {
	slow.Spec.Containers[0].Command = []string{"sh", "-c", "trap 'echo ignored' TERM; sleep 2147483647 & echo ready; while true; do wait; done"}
	slow.Spec.TerminationGracePeriodSeconds = new(int64(grace.Seconds()))
	c.Run(slow)
}

// stopSlowly deletes the pod of runSlow, and returns its process once that has had the signal.
func stopSlowly(t *testing.T, c *cluster.Cluster) int {
	awaitOutput := func(word string) {
		lab.Eventually(t, "the slow pod to say "+word, func() error {
			if !strings.Contains(c.Log("slow", "app"), word) {
				return errors.New("it is not in its log")
			}
			return nil
		})
	}
	pid := c.PID("slow", "app")
	awaitOutput("ready")
	if err := c.API.Delete().Namespace(cluster.Namespace).Resource("pods").Name("slow").Do(context.Background()).Error(); err != nil {
		t.Fatal(err)
	}
	awaitOutput("ignored")
	return pid
}
