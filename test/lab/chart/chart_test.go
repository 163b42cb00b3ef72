//go:build lab

// Package chart_test runs the chart's pod under a real kubelet, to show that its
// mounts are enough and that it needs no capability.
package chart_test

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

// rendered is kept equal to the chart by `make test-cluster`, as a guest has no helm.
//
//go:embed daemonset.yaml
var rendered []byte

const config = "{apiVersion: berth/v1, kind: Config, reservedSystemCPUs: '0', reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}"

// daemonPod replaces only what a guest lacks: the image, and service accounts.
func daemonPod(t *testing.T) *corev1.Pod {
	var set appsv1.DaemonSet
	if err := yaml.UnmarshalStrict(rendered, &set); err != nil {
		t.Fatal(err)
	}
	pod := cluster.Pod("berth")
	pod.Spec = set.Spec.Template.Spec
	berth, programs := &pod.Spec.Containers[0], cluster.Workload("", "")
	berth.Image, berth.Command = programs.Image, []string{filepath.Join(filepath.Dir(programs.Command[0]), "berth")}
	berth.Args[slices.Index(berth.Args, "--in-cluster")] = "--kubeconfig=" + cluster.Kubeconfig
	credentials := filepath.Dir(cluster.Kubeconfig)
	berth.VolumeMounts = append(berth.VolumeMounts, programs.VolumeMounts[0], corev1.VolumeMount{Name: "credentials", MountPath: credentials, ReadOnly: true})
	pod.Spec.Volumes = append(pod.Spec.Volumes,
		corev1.Volume{Name: "credentials", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: credentials}}})
	return pod
}

func TestChartsPodPins(t *testing.T) {
	if !lab.Guest.Systemd {
		t.Skip("the chart's defaults are for a machine with systemd")
	}
	c := cluster.Up(t, cluster.Config{})
	t.Log(lab.Must(t, "berth", "doctor"))
	settings := &corev1.ConfigMap{Data: map[string]string{"config.yaml": config}}
	settings.Name = "berth"
	if err := c.API.Post().Namespace(cluster.Namespace).Resource("configmaps").Body(settings).Do(context.Background()).Error(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lab.Must(t, "rm", "-rf", "/var/lib/berth") })
	c.Create(daemonPod(t))
	c.Wait("berth", "ready", func(pod *corev1.Pod) bool {
		return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready
	})
	daemon := c.PID("berth", "berth")
	t.Cleanup(func() { t.Log(c.Log("berth", "berth")) })
	if status := lab.Read(t, fmt.Sprintf("/proc/%d/status", daemon)); !strings.Contains(status, "CapEff:\t0000000000000000") {
		t.Errorf("the daemon has capabilities:\n%s", status)
	}
	if seen, err := os.ReadDir(fmt.Sprintf("/proc/%d/root%s/pods", daemon, cluster.KubeletDir)); err != nil || len(seen) > 0 {
		t.Errorf("the daemon sees the pods' folders %v (error: %v)", seen, err)
	}

	// Its sockets must outlast the runtime that made them.
	c.Restart(cluster.Containerd)
	c.Run(cluster.Pod("db", cluster.Container("app", "cpu=2,memory=64Mi")))
	db := c.PID("db", "app")
	own := "/sys/fs/cgroup" + strings.TrimPrefix(lab.Read(t, fmt.Sprintf("/proc/%d/cgroup", db)), "0::")
	podQuota := filepath.Join(filepath.Dir(own), "cpu.max")
	lab.Eventually(t, "db to have CPUs of its own, and no quota", func() error {
		cpus, quota := lab.CPUs(t, db), lab.Read(t, podQuota)
		told := lab.Must(t, "systemctl", "show", "--value", "--property=CPUQuotaPerSecUSec", filepath.Base(filepath.Dir(own)))
		if cpus.Len() != 2 || cpus.Overlaps(lab.CPUs(t, daemon)) || !strings.HasPrefix(quota, "max") || !strings.Contains(told, "infinity") {
			return fmt.Errorf("it has CPUs %s and the quota %q, and systemd has %q", cpus, quota, told)
		}
		return nil
	})
	if log := c.Log("berth", "berth"); strings.Contains(log, "cgroup") || strings.Contains(log, "denied") || strings.Contains(log, "read-only") {
		t.Error("the daemon complains of its cgroups or permissions")
	}
}
