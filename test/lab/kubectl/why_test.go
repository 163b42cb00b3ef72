//go:build lab

package kubectl_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
	"github.com/berth/berth/topology"
)

// The guest has no registry, and is slow.
const labFlags = " --image=" + cluster.Image + " --kubelet-timeout=2m --collect-timeout=10m"

func run(t *testing.T, command string) string {
	t.Helper()
	t.Setenv("KUBECONFIG", cluster.Kubeconfig)
	out, err := exec.Command("sh", "-c", command+labFlags).CombinedOutput()
	t.Logf("$ %s\n%s", command, out)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func runJSON[T any](t *testing.T, command string) (answer T) {
	t.Helper()
	if err := json.Unmarshal([]byte(run(t, command+" -o json")), &answer); err != nil {
		t.Fatal(err)
	}
	return answer
}

func search(name string, cpus int64) *corev1.Pod {
	pod := cluster.Pod(name, cluster.Container("engine", fmt.Sprintf("cpu=%d,memory=64Mi", cpus)))
	pod.Spec.InitContainers = []corev1.Container{cluster.Init("migrate", "cpu=1,memory=64Mi")}
	return pod
}

func TestKubectlNamesACauseAndRemediesThatWork(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{Kubelet: cluster.StaticPolicies, KubeletServer: true})
	postgres := cluster.Pod("postgres-0", cluster.Container("server", "cpu=2,memory=64Mi"))
	c.Run(postgres)
	c.Create(search("search-0", 3))
	refused := c.Wait("search-0", "refused", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
	if refused.Status.Reason != string(placement.TopologyAffinityError) {
		t.Fatalf("the kubelet says %s", refused.Status.Reason)
	}

	command := lab.GuideCommands(t, "why-refused.md")[0]
	if text := run(t, command); !strings.Contains(text, "(init-reuse)") || !strings.Contains(text, "- remove default/postgres-0") || strings.Contains(text, "Assumed:") {
		t.Error("the guide's command does not name the cause and a remedy for sure")
	}
	remedies := runJSON[struct{ Remedies []explain.Remedy }](t, command).Remedies
	if text := run(t, "kubectl berth why search-0"); !strings.Contains(text, "the topology is a guess: 2 equal nodes, with 2 threads a core") {
		t.Error("without a collector, the topology is not the kubelet's own count, or is not called a guess")
	}
	picture := runJSON[struct {
		Topology *topology.Machine
		Pods     []render.Pod
	}](t, "kubectl berth map lab --collect")
	machine, _, err := topology.Options{SkipPCI: true}.Load("")
	if pods := picture.Pods; err != nil || !decide.Same(machine, picture.Topology) {
		t.Errorf("the collected machine is not %+v (%v)", machine, err)
	} else if cpus := lab.CPUs(t, c.PID("postgres-0", "server")); len(pods) != 1 || !pods[0].Containers[0].CPUs.Equal(cpus) {
		t.Errorf("the map has %+v, and the kernel CPUs %s", pods, cpus)
	}
	for _, path := range []string{"/api/v1/namespaces/kube-system/pods", "/apis/batch/v1/jobs"} {
		if list, err := c.API.Get().AbsPath(path).DoRaw(context.Background()); err != nil || strings.Contains(string(list), "berth-collect") {
			t.Errorf("%s has %s (%v)", path, list, err)
		}
	}

	remedy := func(kind explain.Kind) explain.Remedy {
		i := slices.IndexFunc(remedies, func(r explain.Remedy) bool { return r.Kind == kind })
		if i < 0 {
			t.Fatalf("no remedy is of the kind %s", kind)
		}
		return remedies[i]
	}
	c.Run(search("less", remedy(explain.AskForLess).Less[0].To/1000))
	c.Delete("less")

	config, setting := lab.Read(t, cluster.KubeletConfig), remedy(explain.Relax).Settings[0]
	lab.Write(t, cluster.KubeletConfig, fmt.Sprintf("%s\n%s: %s\n", config, setting.Name, setting.Value))
	c.Restart(cluster.Kubelet)
	c.Run(search("relaxed", 3))
	c.Delete("relaxed")
	lab.Write(t, cluster.KubeletConfig, config+"\n")
	c.Restart(cluster.Kubelet)

	c.Delete(strings.TrimPrefix(remedy(explain.RemovePods).Remove[0].Name, cluster.Namespace+"/"))
	c.Run(search("alone", 3))
}
