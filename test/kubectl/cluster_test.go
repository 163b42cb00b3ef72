//go:build release && linux

package kubectl_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/berth/berth/internal/decide"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/test/controlplane"
)

const jobs = "apis/batch/v1/namespaces/kube-system/jobs"

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func (k *kubelets) leftovers() error {
	pods, jobs := controlplane.Get[corev1.PodList](k.Admin, "api/v1/namespaces/kube-system/pods"), controlplane.Get[batchv1.JobList](k.Admin, jobs)
	if len(pods.Items)+len(jobs.Items) > 0 {
		return fmt.Errorf("%d pods and %d jobs are left", len(pods.Items), len(jobs.Items))
	}
	return nil
}

func TestClusterKubectl(t *testing.T) {
	k := start(t)
	machines, waiting := ct.Example()
	var objects []string
	for _, namespace := range []string{"db", "web", "ml"} {
		k.AddNamespace(namespace)
	}
	for _, m := range machines {
		objects = append(objects, ct.Must(k.add(m)))
	}
	check(t, k.addPod(waiting[0]))
	k.Admin.Create(controlplane.Nodes, node("silent"))
	check(t, os.CopyFS(k.root, ct.Sysfs(machines[0].State.Machine())), os.Mkdir(filepath.Join(k.root, "kubelet"), 0o700))
	check(t, os.WriteFile(filepath.Join(k.root, "kubelet", "cpu_manager_state"), fmt.Appendf(nil,
		`{"policyName":"static","defaultCpuSet":"0-7,14-23,30-31","entries":{%q:{"app":"8-13,24-29"}},"checksum":0}`, machines[0].Pods[0].UID), 0o600))

	t.Run("with nothing installed", func(t *testing.T) {
		k.expect(t, 0, "why search-0 --kubelet-timeout 3s", `\(init-reuse\)`, "if berth's guess at worker-1 is right", "worker-1, worker-2: the topology is a guess: 2 equal nodes", "--collect reads")
		k.expect(t, 0, "top --kubelet-timeout 3s", `^worker-1 \* +0 +2/14`, `^silent \* +all .*unknown`, "silent: the kubelet's config is not known: no answer within 3s")
		k.expect(t, 0, "map worker-1 --machine sockets=4,cores=32,memory=128Gi", "4 nodes", "!topology is a guess")
		k.expect(t, 1, "defrag analytics --evict --kubelet-timeout 3s", "nothing was evicted, as the plan rests on a guess")
	})

	t.Run("the collector", k.testCollector)

	k.InstallCRDs()
	for _, object := range objects {
		k.Admin.Create(controlplane.MachineStates, object)
	}
	check(t, k.Admin.Call(http.MethodDelete, controlplane.Nodes+"/silent", "", nil))

	t.Run("published objects and their dump", func(t *testing.T) {
		k.expect(t, 0, "dump saved.json.gz", "!.")
		manifest := k.Write("pod.json", controlplane.JSON(ct.Pod("db/new", "cpu=4,memory=1Gi")))
		for _, command := range []string{"why", "why db/search-0 -o json", "top", "map gpu-1", "plan -f " + manifest, "defrag db/analytics -o json"} {
			if live := k.expect(t, 0, command, "!Assumed"); live != k.expect(t, 0, command+" --from saved.json.gz") {
				t.Errorf("%s differs offline", command)
			}
		}
		k.expect(t, 0, "why", "^1 +refused +init-reuse", "^1 +waiting +fragmented", "^1 +unpinned", "^1 +split")
		k.expect(t, 0, "__complete why se", "^search-0$", "!cache")
		k.expect(t, 0, "__complete top --context l", "^lab$")
		k.expect(t, 1, "map worker1", "did you mean worker-1")
	})

	t.Run("each rule that it names is what was missing", k.testPermissions)

	t.Run("eviction", k.testEviction)

	// This comes last, as the garbage collector also takes the pods above, whose owners do not exist.
	k.Admin.Create(controlplane.Nodes, node("stalled"))
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		t.Run("the collector after "+signal.String(), func(t *testing.T) { k.testSignal(t, signal) })
	}
}

// node returns a Kubernetes node like worker-1, with no pod.
func node(name string) string {
	machines, _ := ct.Example()
	return controlplane.JSON(ct.NewMachine(name, decide.Kubelet, machines[0].State).Node)
}

func (k *kubelets) testCollector(t *testing.T) {
	k.expect(t, 0, "map worker-1 --collect", `\(collected\)`, `db/postgres-0 +CPUs 8-13,24-29`, "!guess", "memory_manager_state is missing")
	pod, _ := k.collector("worker-1")
	if c := pod.Spec.Containers[0]; pod.Status.QOSClass != corev1.PodQOSBurstable || len(c.VolumeMounts) != 2 || !c.VolumeMounts[0].ReadOnly || !c.VolumeMounts[1].ReadOnly {
		t.Errorf("the collector is %s", controlplane.JSON(pod))
	}
	if _, started := k.collector("worker-2"); started {
		t.Error("a machine was read that does not matter")
	}
	k.expect(t, 0, "map worker-1 --collect --image absent", "nothing was collected: image absent: ErrImagePull", "topology is a guess")
	k.Admin.Create(controlplane.Nodes, node("stalled"))
	k.expect(t, 0, "top stalled worker-1 --collect --collect-timeout 10s", `^worker-1 +0 +14/14`, "stalled: nothing was collected: after 10s")
	check(t, k.Admin.Call(http.MethodDelete, controlplane.Nodes+"/stalled", "", nil))
	check(t, k.Admin.Call(http.MethodPatch, "api/v1/namespaces/web", "metadata: {labels: {pod-security.kubernetes.io/enforce: baseline}}", nil))
	controlplane.Eventually(t, "Pod Security to refuse", func() error {
		out, _ := k.command(k.Admin.Config.BearerToken, "map", "worker-1", "--collect", "--collect-namespace=web", "--collect-timeout=1s").CombinedOutput()
		if !regexp.MustCompile(`--collect-namespace names another\):\n.*violates PodSecurity`).Match(out) {
			return errors.New(string(out))
		}
		return nil
	})
	check(t, k.leftovers())
}

func (k *kubelets) testPermissions(t *testing.T) {
	k.Admin.Create(controlplane.Nodes, node("bare"))
	defer func() { check(t, k.Admin.Call(http.MethodDelete, controlplane.Nodes+"/bare", "", nil)) }()
	const roles = "apis/rbac.authorization.k8s.io/v1/clusterroles"
	k.Admin.Create(roles, "metadata: {name: on-call}")
	k.Admin.Create("apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "{metadata: {name: on-call}, roleRef: {kind: ClusterRole, name: on-call}, subjects: [{kind: ServiceAccount, namespace: db, name: default}]}")
	token := strings.TrimSpace(k.Kubectl("create", "token", "-n", "db", "default"))
	var rules []string
	controlplane.Eventually(t, "no rule to be missing", func() error {
		out, err := k.command(token, "defrag", "analytics", "--collect", "--image=absent").CombinedOutput()
		missing := regexp.MustCompile(`needs the rule (\{.*?\})`).FindAllStringSubmatch(string(out), -1)
		for _, rule := range missing {
			rules = append(rules, rule[1])
		}
		check(t, k.Admin.Call(http.MethodPatch, roles+"/on-call", "rules: ["+strings.Join(rules, ",")+"]", nil))
		if len(missing) > 0 || err != nil {
			return errors.New(string(out))
		}
		return nil
	})
	// It may not delete its Jobs, and no controller runs to expire them.
	k.Kubectl("delete", "jobs", "--all", "-n", "kube-system")
	for _, resource := range []string{"nodes", "machinestates", "poddisruptionbudgets", "nodes/proxy", "pods/log", "jobs"} {
		if !strings.Contains(fmt.Sprint(rules), "["+resource+"]") {
			t.Errorf("no rule is for %s: %q", resource, rules)
		}
	}
	if out, err := k.command(token, "defrag", "analytics", "--evict").CombinedOutput(); err == nil || !strings.Contains(string(out), "as db/cache-1 cannot be: you may not create pods/eviction; a Role in db needs the rule {apiGroups: [\"\"], resources: [pods/eviction], verbs: [create]}") {
		t.Errorf("evicting: %v: %s", err, out)
	}
}

func (k *kubelets) testEviction(t *testing.T) {
	const budgets = "apis/policy/v1/namespaces/db/poddisruptionbudgets"
	k.Admin.Create(budgets, "{metadata: {name: all}, spec: {maxUnavailable: 1, selector: {}}}")
	k.Admin.Create("apis/policy/v1/namespaces/web/poddisruptionbudgets", "{metadata: {name: all}, spec: {maxUnavailable: 0, selector: {}}}")
	k.expect(t, 3, "defrag analytics --evict", "^No moves", "disruption budget: .*db/cache-1")
	check(t, k.Admin.Call(http.MethodPatch, budgets+"/all/status", "status: {observedGeneration: 1, disruptionsAllowed: 1, currentHealthy: 0, desiredHealthy: 1, expectedPods: 3}", nil))
	terminating := func() bool {
		return controlplane.Get[corev1.Pod](k.Admin, "api/v1/namespaces/db/pods/cache-1").DeletionTimestamp != nil
	}
	if k.expect(t, 0, "defrag analytics", "^Move 1 pod", "nothing was changed"); terminating() {
		t.Fatal("it evicts unasked")
	}
	gated := ct.Pod("db/gated", "cpu=16,memory=32Gi")
	gated.Spec.SchedulingGates, gated.Spec.Priority = []corev1.PodSchedulingGate{{Name: "g"}}, new(int32(0))
	command := "defrag --evict -f " + k.Write("gated.json", controlplane.JSON(gated))
	if k.expect(t, 1, command, "nothing was evicted, as db/gated is bound by scheduling gates; --force"); terminating() {
		t.Fatal("it evicts for a pod that no scheduler looks at")
	}
	k.expect(t, 0, command+" --force", "^Evicted: +db/cache-1$")
	if left := controlplane.Get[policyv1.PodDisruptionBudget](k.Admin, budgets+"/all").Status.DisruptionsAllowed; !terminating() || left != 0 {
		t.Errorf("the pod is terminating: %t; its budget allows %d more", terminating(), left)
	}
	k.expect(t, 0, "defrag analytics --evict", "nothing need move", "counted as gone: db/cache-1")
}

func (k *kubelets) testSignal(t *testing.T, signal syscall.Signal) {
	before, _ := k.collector("stalled")
	cmd := k.command(k.Admin.Config.BearerToken, "map", "stalled", "--collect")
	check(t, cmd.Start())
	controlplane.Eventually(t, "the pod", func() error {
		if pod, _ := k.collector("stalled"); pod.Name == before.Name {
			return errors.New("there is none")
		}
		return nil
	})
	check(t, cmd.Process.Signal(signal))
	if err := cmd.Wait(); err == nil {
		t.Error("it succeeded")
	}
	if signal != syscall.SIGKILL {
		check(t, k.leftovers())
		return
	}
	// The deadline is brought forward, and the cluster's own controllers do the rest.
	name := controlplane.Get[batchv1.JobList](k.Admin, jobs).Items[0].Name
	check(t, k.Admin.Call(http.MethodPatch, jobs+"/"+name, "spec: {activeDeadlineSeconds: 1}", nil))
	k.For(t).StartControllers("job", "ttl-after-finished", "garbagecollector")
	controlplane.Eventually(t, "the cluster to remove the pod", k.leftovers)
}
