package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/workload"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/placement"
)

// strictMachines each have nodes with 6 and 8 CPUs to give.
func strictMachines(count int) (machines []*ct.Machine) {
	for i := range count {
		machines = append(machines, ct.NewMachine(fmt.Sprint("m", i), decide.Kubelet, ct.Idle(twoNodes, placement.TopologySingleNode)))
	}
	return machines
}

func replica(name string, cpus int) *corev1.Pod {
	pod := sized(name, cpus)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-1", UID: "web-1", Controller: new(true)}}
	return pod
}

func messages(f *Finding) (all string) {
	for _, remedy := range f.Remedies {
		all += remedy.Message + "\n"
	}
	return all
}

func TestRemediesSuitAllOfAControllersPods(t *testing.T) {
	machines := strictMachines(2)
	machines[0].Send(replica("a", 5), replica("b", 5))
	machines[1].Send(replica("c", 5), replica("d", 5), replica("refused", 5))
	s := ct.Snapshot(machines)
	for _, name := range []string{"e", "f", "g"} {
		s.AddPod(replica(name, 5))
	}
	c := load(s)
	for name, want := range map[string]string{
		"refused": "scale down by 3 pods\nask for 3 CPUs instead of 5 (for all 7 replicas)\n",
		"e":       "scale down by 3 pods\nask for 3 CPUs instead of 5 (for all 7 replicas)\n",
	} {
		if got := messages(c.Why(ct.Must(c.FindPod("ns", name)))); got != want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestAFailedPodWhoseReplacementRunsIsNoReplicaTooMany(t *testing.T) {
	machines, replacement := strictMachines(2), replica("c", 5)
	replacement.CreationTimestamp = metav1.Unix(2e9, 0)
	machines[0].Send(replica("a", 5), replica("b", 5), replica("refused", 5))
	machines[1].Send(replacement)
	c := load(ct.Snapshot(machines))
	// Asking must leave no trace.
	for range 2 {
		if got := messages(c.Why(ct.Must(c.FindPod("ns", "refused")))); got != "ask for 4 CPUs instead of 5 (for all 3 replicas)\n" {
			t.Error(got)
		}
	}
}

func TestAPodThatCannotScaleDownMayDoWithoutItsGPU(t *testing.T) {
	withGPU := func(name string) *corev1.Pod {
		pod := ct.Pod("ns/"+name, "cpu=1,memory=1Gi,example.com/gpu=1")
		pod.OwnerReferences = replica(name, 1).OwnerReferences
		return pod
	}
	var machines []*ct.Machine
	for _, name := range []string{"m0", "m1"} {
		machines = append(machines, ct.NewMachine(name, decide.Kubelet, ct.Idle(twoNodes, placement.TopologySingleNode, 0)))
	}
	replacement := withGPU("b")
	replacement.CreationTimestamp = metav1.Unix(2e9, 0)
	machines[0].Send(withGPU("a"), withGPU("refused"))
	machines[1].Send(replacement)
	c := load(ct.Snapshot(machines))
	if got := messages(c.Why(ct.Must(c.FindPod("ns", "refused")))); !strings.HasPrefix(got, "ask for no example.com/gpu") {
		t.Errorf("%q", got)
	}
}

// An edit of the template makes them anew too, and not where they are.
func TestReplicasUnderACordonNeedRoomToo(t *testing.T) {
	machines := strictMachines(2)
	machines[0].Send(replica("a", 5), replica("b", 5))
	machines[1].Send(replica("c", 5), replica("d", 5))
	s := ct.Snapshot(machines)
	s.Nodes[1].Spec.Unschedulable = true
	s.AddPod(replica("e", 5))
	c := load(s)
	if got := messages(c.Why(ct.Must(c.FindPod("ns", "e")))); got != "scale down by 1 pod\nask for 2 CPUs instead of 5 (for all 5 replicas)\n" {
		t.Error(got)
	}
}

func TestADaemonSetThatIsGivenTwiceGetsRemedies(t *testing.T) {
	machines := strictMachines(1)
	machines[0].Send(sized("x", 2))
	const text = "- {kind: DaemonSet, metadata: {name: web}, spec: {template: {spec: {containers: [{name: app, resources: {limits: {cpu: 6, memory: 1Gi}}}]}}}}\n"
	workloads := ct.Must(ReadWorkloads(workload.Options{Paths: []string{"-"}, Stdin: strings.NewReader(text + text)}))
	if got := messages(ct.Must(load(ct.Snapshot(machines)).Plan(workloads)).Workloads[1].Why); !strings.Contains(got, "remove ns/x\n") {
		t.Error(got)
	}
}

func TestOnlyACloseNameIsSuggested(t *testing.T) {
	c := load(ct.Snapshot([]*ct.Machine{strictMachines(1)[0].Send(sized("db", 1), sized("search", 1))}))
	for name, want := range map[string]bool{"serach": true, "ui": false} {
		if _, err := c.FindPod("ns", name); strings.Contains(err.Error(), "did you mean") != want {
			t.Error(err)
		}
	}
}

func TestAPlansRemediesSuitAllReplicas(t *testing.T) {
	machines := strictMachines(3)
	machines[0].Send(sized("x", 2), sized("y", 6))
	machines[1].Send(sized("z", 6))
	c := load(ct.Snapshot(machines))
	for manifest, want := range map[string]string{
		"kind: Deployment\nspec:\n  replicas: 6": "run 2 replicas instead of 6\nask for 4 CPUs instead of 7 (for all 6 replicas)\n",
		"kind: DaemonSet\nspec:":                 "ask for 4 CPUs instead of 7 (for all 3 replicas)\nremove ns/y\n",
	} {
		text := "metadata: {name: web}\n" + manifest + "\n  template: {spec: {containers: [{name: app, resources: {limits: {cpu: 7, memory: 1Gi}}}]}}"
		workloads := ct.Must(ReadWorkloads(workload.Options{Paths: []string{"-"}, Stdin: strings.NewReader(text)}))
		if got := messages(ct.Must(c.Plan(workloads)).Workloads[0].Why); !strings.HasPrefix(got, want) || strings.Contains(got, "/web") {
			t.Errorf("%s: %s", manifest, got)
		}
	}
}

func TestAPlanGrowsNoFasterThanTheCluster(t *testing.T) {
	size := func(count int) int {
		machines := strictMachines(count)
		s := ct.Snapshot(machines)
		for i := range count {
			s.AddPod(replica(fmt.Sprint("p", i), 9))
		}
		c := load(s)
		plan := ct.Must(c.Plan(c.Unplaced()))
		if first, last := plan.Workloads[0].Machines.Refuse[0], plan.Workloads[count-1].Machines.Refuse[0]; len(first.Machines) != count || len(last.Machines)+last.More != count {
			t.Errorf("of %d machines, it counts %+v and %+v", count, first, last)
		}
		return len(ct.Must(json.Marshal(plan)))
	}
	if few, many := size(20), size(100); 10*many > 53*few {
		t.Errorf("five times the cluster makes %d bytes of %d", many, few)
	}
}

func TestAPodAwaitingAResizeCountsWithWhatItHas(t *testing.T) {
	m := strict(decide.Kubelet).Send(sized("p", 4))
	pod := m.Pods[0]
	had := pod.Spec.Containers[0].Resources.Limits
	pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("100"), "memory": had["memory"]}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, AllocatedResources: had}}
	var dump strings.Builder
	if err := ct.Snapshot([]*ct.Machine{m}).Write(&dump); err != nil {
		t.Fatal(err)
	}
	c := load(ct.Must(snapshot.Read(strings.NewReader(dump.String()), "dump")))
	f := c.Why(ct.Must(c.FindPod("ns", "p")))
	if got := c.Machines[0].State.Requested(placement.CPU); got != 4000 || f.Trouble != None || !strings.Contains(fmt.Sprint(f.Details), "has cpu 4, not 100") {
		t.Errorf("%d is requested; %+v", got, f)
	}
}
