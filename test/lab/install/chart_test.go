//go:build lab

package install_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
	"github.com/berth/berth/test/lab/internal/guests"
)

// failClosed is the setting of docs/install.md.
var failClosed = map[cluster.Component]string{
	cluster.Containerd: `[plugins.'io.containerd.nri.v1.nri'.default_validator]
enable = true
required_plugins = ["berth"]
tolerate_missing_plugins_annotation = "tolerate-missing-nri-plugins"`,
	cluster.CRIO: `[crio.nri.default_validator]
nri_enable_default_validator = true
nri_validator_required_plugins = ["berth"]
nri_validator_tolerate_missing_plugins_annotation = "tolerate-missing-nri-plugins"`,
}

// startDaemonPod does the work of Helm and of the controllers, and changes nothing of the chart's.
func startDaemonPod(t *testing.T, c *cluster.Cluster) {
	var set appsv1.DaemonSet
	if err := yaml.UnmarshalStrict([]byte(lab.Read(t, released(guests.DaemonSetFile))), &set); err != nil {
		t.Fatal(err)
	}
	settings := &corev1.ConfigMap{Data: map[string]string{"config.yaml": config}}
	settings.Name = "berth"
	if err := c.API.Post().Namespace(cluster.Namespace).Resource("configmaps").Body(settings).Do(context.Background()).Error(); err != nil {
		t.Fatal(err)
	}
	c.Import(released(guests.ImageFile), guests.Repository+":"+guests.Version)
	pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Name = "berth"
	c.GiveServiceAccount(pod)
	c.Create(pod)
	c.Wait("berth", "ready", func(pod *corev1.Pod) bool {
		return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready
	})
}

// TestChartsPodPins shows that the image and the mounts are enough, with no capability.
func TestChartsPodPins(t *testing.T) {
	c := cluster.Up(t, cluster.Config{})
	t.Log(lab.Must(t, "berth", "doctor", cluster.RuntimeFlag))
	t.Cleanup(func() { lab.Must(t, "rm", "-rf", stateDir) })
	early := runGuaranteed(c, "early")
	c.Configure(cluster.Config{NRI: failClosed[cluster.Runtime]})
	c.Create(cluster.Pod("patient", cluster.Container("app", "cpu=100m,memory=32Mi")))
	c.Wait("patient", "held back", func(pod *corev1.Pod) bool {
		statuses := pod.Status.ContainerStatuses
		return len(statuses) == 1 && statuses[0].State.Waiting != nil && strings.Contains(statuses[0].State.Waiting.Message, "required plugin")
	})
	startDaemonPod(t, c)
	daemon := c.PID("berth", "berth")
	t.Cleanup(func() { t.Log(c.Log("berth", "berth")) })
	if status := lab.Read(t, fmt.Sprintf("/proc/%d/status", daemon)); !strings.Contains(status, "CapEff:\t0000000000000000") {
		t.Errorf("the daemon has capabilities:\n%s", status)
	}
	if seen, err := os.ReadDir(fmt.Sprintf("/proc/%d/root%s/pods", daemon, cluster.KubeletDir)); err != nil || len(seen) > 0 {
		t.Errorf("the daemon sees the pods' folders %v (error: %v)", seen, err)
	}
	adopted := awaitPinned(t, early)
	if nodes := lab.MemoryNodes(t, c.PID("patient", "app")); nodes.Len() != 1 {
		t.Errorf("the pod that waited for berth has memory nodes %s", nodes)
	}

	// Its sockets must outlast the runtime that made them.
	c.Restart(cluster.Runtime)
	if cpus := awaitPinned(t, runGuaranteed(c, "db")); cpus.Overlaps(adopted) || cpus.Overlaps(lab.CPUs(t, daemon)) {
		t.Errorf("db has CPUs %s, the earlier pod %s and the daemon %s", cpus, adopted, lab.CPUs(t, daemon))
	}

	// Only a daemon that reaches the API server with its token can say this.
	misspelt := cluster.Pod("misspelt", cluster.Container("app", "cpu=100m,memory=32Mi"))
	misspelt.Annotations = map[string]string{"berth/pinning": "tight"}
	c.Create(misspelt)
	c.Wait("misspelt", "told why", func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == "berth/Placed" })
	})
	wantNoComplaint(t, c.Log("berth", "berth"))
}
