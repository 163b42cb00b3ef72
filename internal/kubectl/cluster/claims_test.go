package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/internal/plan/workload"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/placement"
)

func parse[T any](format string, args ...any) *T {
	object := new(T)
	return ct.Must(object, yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), object))
}

// gpuCluster has two machines with a GPU on each node. A pod on node 0 of the first has the GPU of node 1.
func gpuCluster(t *testing.T) *snapshot.Snapshot {
	const spec = "{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}], config: [{opaque: {driver: gpu, parameters: {key: secret}}}]}}"
	running := ct.Pod("default/running", "cpu=2,memory=1Gi")
	running.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new("gpu")}}
	running.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "gpu"}}
	idle := func() *placement.State {
		return ct.Idle("sockets=2,cores=16,memory=64Gi", placement.TopologySingleNode)
	}
	s := ct.Snapshot([]*ct.Machine{ct.NewMachine("a", decide.Joint, idle()).Send(running), ct.NewMachine("b", decide.Joint, idle())})
	s.Pods[0].Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpu", ResourceClaimName: new("made")}}
	s.Claims.AddClass(parse[resourceapi.DeviceClass]("metadata: {name: gpu}"))
	for _, node := range []string{"a", "b"} {
		s.Claims.AddSlice(parse[resourceapi.ResourceSlice](`{metadata: {name: %s}, spec: {driver: gpu, nodeName: %[1]s, pool: {name: %[1]s, resourceSliceCount: 1},
  devices: [{name: g0, attributes: {numaNode: {int: 0}}}, {name: g1, attributes: {numaNode: {int: 1}}}]}}`, node))
	}
	s.Claims.AddTemplate(parse[resourceapi.ResourceClaimTemplate]("{metadata: {name: gpu, namespace: %s}, spec: {spec: %s}}", running.Namespace, spec))
	s.Claims.AddClaim(parse[resourceapi.ResourceClaim](`{metadata: {name: made, namespace: %s}, spec: %s, status: {reservedFor: [{name: running}],
  allocation: {devices: {results: [{request: gpu, driver: gpu, pool: a, device: g1}]}}}}`, running.Namespace, spec))
	var dump strings.Builder
	if err := s.Write(&dump); err != nil || strings.Contains(dump.String(), "secret") || !strings.Contains(dump.String(), `"format":2`) {
		t.Fatalf("%v:\n%s", err, &dump)
	}
	return ct.Must(snapshot.Read(strings.NewReader(dump.String()), "dump"))
}

func planClaims(s *snapshot.Snapshot, how Claiming, reference, objects string) (*Cluster, *Plan) {
	how.Manifests = allocate.NewCatalog()
	workloads := ct.Must(ReadWorkloads(workload.Options{
		Paths: []string{"-"}, Namespace: s.Pods[0].Namespace, Catalog: how.Manifests, Warn: func(string) {}, Summary: func(string) {},
		Stdin: strings.NewReader(objects + `
- {kind: Deployment, metadata: {name: new}, spec: {replicas: 5, template: {spec: {resourceClaims: [{name: gpu, ` + reference + `}],
    containers: [{name: app, resources: {limits: {cpu: 4, memory: 1Gi}, claims: [{name: gpu}]}}]}}}}`),
	}))
	c := New(s, how, func(string, int, int) {})
	c.Expect(workloads)
	return c, ct.Must(c.Plan(workloads))
}

func TestPlanCountsClaims(t *testing.T) {
	s := gpuCluster(t)
	c, plan := planClaims(s, Claiming{}, "resourceClaimTemplateName: gpu", "")
	if w := plan.Workloads[0]; plan.Admitted != 3 || w.Copies != 3 || len(w.NotWeighed) > 0 || w.Why.Refusal.Reason != placement.OutOf("gpu") {
		t.Errorf("three GPUs are free: %+v", w)
	}
	for _, pod := range plan.Pods[:3] {
		if want := fmt.Sprintf("%s/g%s", pod.Machine, pod.Nodes); string(pod.Containers[0].Devices["gpu"][0]) != want || want == "a/g1" {
			t.Errorf("%s has %v", want, pod.Containers[0].Devices)
		}
	}
	if why := c.Why(c.Pods[0]); why.Trouble != Split || len(why.Remedies) == 0 || why.Remedies[0].Kind != Recreate {
		t.Errorf("a pod away from its GPU: %+v", why)
	}

	// Those that share a claim are tied to one machine.
	_, plan = planClaims(s, Claiming{}, "resourceClaimName: one", "- {kind: ResourceClaim, metadata: {name: one}, spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}")
	if plan.Admitted != 3 || plan.Workloads[0].Copies > 3 || plan.Pods[0].Machine != plan.Pods[2].Machine {
		t.Errorf("one machine holds three: %+v", plan)
	}

	s.Claims = snapshot.Claims{}
	if _, plan = planClaims(s, Claiming{}, "resourceClaimTemplateName: gpu", ""); fmt.Sprint(plan.Workloads[0].NotWeighed) != fmt.Sprint([]eligible.Constraint{eligible.Claims}) {
		t.Errorf("claims that are not known are not named: %+v", plan.Workloads[0])
	}
}

func TestWhoIsSeenToAllocate(t *testing.T) {
	var claims snapshot.Claims
	for day, c := range []struct {
		annotated, status string
		want              bool
	}{
		{"a", "{}", false},
		{"b", "{allocation: {}, reservedFor: [{uid: b}]}", true},
		{"", "{}", true},
		{"", "{allocation: {}, reservedFor: [{uid: c}]}", false},
		{"d", "{allocation: {}}", true},
		{"earlier", "{allocation: {}, reservedFor: [{uid: e}]}", false},
	} {
		claims.AddClaim(parse[resourceapi.ResourceClaim](`{metadata: {creationTimestamp: "2026-01-0%dT00:00:00Z", annotations: {%s: %q}}, status: %s}`,
			day+1, allocate.AllocatedKey, c.annotated, c.status))
		if claims.ByBerth() != c.want {
			t.Errorf("after %+v", c)
		}
	}
}
