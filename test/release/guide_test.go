//go:build release && linux

package release

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/test/controlplane"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^```(sh|console)\n(.*?)^```$")
	// A command goes on after a backslash, and its output ends at the next prompt.
	commandAndOutput = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*\n)((?:[^$\n].*\n)*)`)
)

// TestClusterGuide runs the guide's sh blocks, and waits for its console blocks to come true.
// In their output * stands for the rest of a word, and spacing does not count.
func TestClusterGuide(t *testing.T) {
	t.Parallel()
	c := startControlPlane(t)
	s := &site{controlPlane: c, kubelets: startKubelets(c), name: "default", scheduler: "default-scheduler", kind: kinds["kubelet"]}
	c.StartControllers("deployment", "replicaset", "daemonset", "serviceaccount")
	c.StartScheduler(controlplane.Scheduler{Config: "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"})
	for _, name := range []string{"worker-1", "worker-2"} {
		s.addNode(s.kubelets.add(s.object(name, 2, strict)))
	}
	// The machine that has the most free has no place for the pod.
	s.run("db-0", "5", on("worker-1"))
	s.run("db-1", "5", on("worker-1"))
	s.run("small", "3", on("worker-2"))
	s.run("large", "8", on("worker-2"))
	// By luck a retry can find the one place, and the update must then not wait for room for a second pod.
	c.Admin.Create("apis/apps/v1/namespaces/default/deployments",
		"{metadata: {name: search}, spec: {strategy: {rollingUpdate: {maxUnavailable: 1}}, selector: {matchLabels: {app: search}}, template: {metadata: {labels: {app: search}}, spec: "+toJSON(s.pod("", "4").Spec)+"}}}")

	defer func() {
		if t.Failed() {
			t.Log(c.Kubectl("get", "pods", "--all-namespaces", "--output=wide", "--field-selector=status.phase!=Failed"))
		}
	}()
	var scheduler *replica
	reader := c.helmShell()
	reader.Env = append(reader.Env, "PATH="+filepath.Dir(controlplane.Tool(t, "helm"))+":"+os.Getenv("PATH"))
	for _, block := range codeBlock.FindAllStringSubmatch(string(must(os.ReadFile(filepath.Join(source, "docs/guides/end-affinity-errors.md")))), -1) {
		if block[1] == "console" {
			for _, shown := range commandAndOutput.FindAllStringSubmatch(block[2], -1) {
				awaitOutput(reader, shown[1], shown[2])
			}
			continue
		}
		if strings.Contains(block[2], "helm uninstall") {
			s.wantNoRefusalAfter("search")
			scheduler.kill()
			s.eachMachine(func(m *host) { m.kept = false })
		}
		reader.Run("timeout", fmt.Sprint(controlplane.Patience.Seconds()), "sh", "-ec", block[2])
		if strings.Contains(block[2], "helm install") {
			s.eachMachine(func(m *host) {
				m.kept = true
				check(t, m.publish())
			})
			scheduler = c.startReplica("berth-scheduler")
		}
	}
}

// wantNoRefusalAfter checks that a Deployment's pods were refused, and none since it has moved.
func (s *site) wantNoRefusalAfter(deployment string) {
	sets := strings.Fields(s.Kubectl("get", "replicasets", "--selector=app="+deployment, "--sort-by=.spec.template.spec.schedulerName", "-o=jsonpath={.items[*].metadata.name}"))
	var refused string
	s.eachMachine(func(m *host) { refused += fmt.Sprint(m.refused) })
	if moved, old := sets[0], sets[1]; strings.Contains(refused, moved) || !strings.Contains(refused, old) {
		s.T.Errorf("want refusals of %s and none of %s: %s", old, moved, refused)
	}
}

func awaitOutput(reader shell, command, want string) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(squeeze(want)), `\*`, `\S*`) + "$")
	eventually(reader.T, strings.TrimSpace(command), func() error {
		got, _ := reader.Command("sh", "-c", command).CombinedOutput() // A failure shows in the output.
		if !pattern.MatchString(squeeze(string(got))) {
			return fmt.Errorf("it prints:\n%s\nbut the guide shows:\n%s", got, want)
		}
		return nil
	})
}
