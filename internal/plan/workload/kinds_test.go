package workload

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// objectOf takes "Kind.group", and what follows the metadata.
func objectOf(kind, rest string) string {
	kind, group, _ := strings.Cut(kind, ".")
	return fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: x}, %s}", group, kind, rest)
}

const (
	lwsKind, jobSetKind, volcanoKind    = "LeaderWorkerSet.leaderworkerset.x-k8s.io", "JobSet.jobset.x-k8s.io", "Job.batch.volcano.sh"
	torchKind, trainKind                = "PyTorchJob.kubeflow.org", "TrainJob.trainer.kubeflow.org"
	rayKind, rayJobKind, rayServiceKind = "RayCluster.ray.io", "RayJob.ray.io", "RayService.ray.io"
	large, head                         = "{spec: {containers: [{name: node, resources: {limits: {cpu: 4, memory: 1Gi}}}]}}", "headGroupSpec: {$TEMPLATE}"
	trainerJob, twoCPUs                 = "{metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}, spec: {template: " + large + "}}", "resourcesPerNode: {limits: {cpu: 2, memory: 1Gi}}"
)

func runtimeOf(policy, jobs string) string {
	return objectOf("ClusterTrainingRuntime.trainer.kubeflow.org", "spec: {mlPolicy: "+policy+", template: {spec: {replicatedJobs: "+jobs+"}}}") + " --- "
}

// jobs takes each as its name, and the "job:status" that it waits for.
func jobs(each ...string) string {
	for i, job := range each {
		words := strings.Fields(job)
		for j, awaited := range words[1:] {
			words[1+j] = "{name: " + strings.Replace(awaited, ":", ", status: ", 1) + "}"
		}
		each[i] = "{name: " + words[0] + ", dependsOn: [" + strings.Join(words[1:], ", ") + "], template: {spec: {$TEMPLATE}}}"
	}
	return "replicatedJobs: [" + strings.Join(each, ", ") + "]"
}

// operatorCases have each pod as its name and its containers' limits of CPU.
var operatorCases = []struct{ before, kind, rest, pods, warning string }{
	{kind: lwsKind, rest: "spec: {leaderWorkerTemplate: {workerTemplate: " + large + "}}", pods: "x-0:4"},
	{
		kind: lwsKind, rest: "spec: {replicas: 2, leaderWorkerTemplate: {size: 3, leaderTemplate: {spec: $SPEC}, workerTemplate: " + large + "}}",
		pods: "x-0:1 x-1:1 x-0-1:4 x-0-2:4 x-1-1:4 x-1-2:4",
	},
	{
		kind: jobSetKind, rest: "spec: {replicatedJobs: [{name: a, template: {spec: {$TEMPLATE}}}, {name: b, replicas: 2, template: {spec: {parallelism: 3, completions: 2, $TEMPLATE}}}]}",
		pods: "x-a-0-0:1 x-b-0-0:1 x-b-0-1:1 x-b-1-0:1 x-b-1-1:1",
	},
	{kind: jobSetKind, rest: "spec: {" + jobs("a", "b a:Complete", "c b:Ready") + "}", pods: "x-a-0-0:1 x-a-0-0: x-b-0-0:1 x-c-0-0:1"},
	{kind: jobSetKind, rest: "spec: {" + jobs("a", "b a:Complete", "c") + "}", pods: "x-a-0-0:1 x-c-0-0:1 x-a-0-0: x-b-0-0:1"},
	{kind: jobSetKind, rest: "spec: {" + jobs("a", "b a:Complete", "c a:Ready") + "}", pods: "x-a-0-0:1 x-c-0-0:1 x-a-0-0: x-b-0-0:1"},
	{kind: jobSetKind, rest: "spec: {" + jobs("a", "b a:Ready", "c b:Complete") + "}", pods: "x-a-0-0:1 x-b-0-0:1 x-b-0-0: x-c-0-0:1"},
	{
		kind: jobSetKind, rest: "spec: {" + jobs("a", "b a:Complete", "c b:Complete", "d a:Complete") + "}",
		pods: "x-a-0-0:1 x-a-0-0: x-b-0-0:1 x-d-0-0:1 x-b-0-0: x-c-0-0:1",
	},
	// d may run beside a, and b beside c.
	{kind: jobSetKind, rest: "spec: {" + jobs("a", "b a:Complete", "c", "d c:Complete") + "}", pods: "x-a-0-0:1 x-c-0-0:1 x-b-0-0:1 x-c-0-0: x-d-0-0:1"},
	{kind: jobSetKind, rest: "spec: {replicatedJobs: [{name: a, template: {spec: {$TEMPLATE}}}]}, status: {conditions: [{type: Completed, status: 'True'}]}", warning: "runs no pod"},
	{kind: torchKind, rest: "spec: {pytorchReplicaSpecs: {Master: {$TEMPLATE}, Worker: {replicas: 2, template: " + large + "}}}", pods: "x-master-0:1 x-worker-0:4 x-worker-1:4"},
	{kind: torchKind, rest: "spec: {runPolicy: {suspend: true}, pytorchReplicaSpecs: {Master: {$TEMPLATE}}}", warning: "runs no pod (PyTorchJob default/x is suspended)"},
	{kind: torchKind, rest: "spec: {pytorchReplicaSpecs: {Master: {$TEMPLATE}}}, status: {conditions: [{type: Succeeded, status: 'True'}]}", warning: "runs no pod"},
	{kind: "TFJob.kubeflow.org", rest: "spec: {tfReplicaSpecs: {PS: {$TEMPLATE}}}", pods: "x-ps-0:1"},
	{kind: "JAXJob.kubeflow.org", rest: "spec: {jaxReplicaSpecs: {Worker: {$TEMPLATE}}}", pods: "x-worker-0:1"},
	{kind: "XGBoostJob.kubeflow.org", rest: "spec: {xgbReplicaSpecs: {Worker: {$TEMPLATE}}}", pods: "x-worker-0:1"},
	{kind: "PaddleJob.kubeflow.org", rest: "spec: {paddleReplicaSpecs: {Worker: {$TEMPLATE}}}", pods: "x-worker-0:1"},
	{kind: "MXJob.kubeflow.org", rest: "spec: {mxReplicaSpecs: {Server: {$TEMPLATE}}}", pods: "x-server-0:1"},
	{kind: "MPIJob.kubeflow.org", rest: "spec: {mpiReplicaSpecs: {Launcher: {$TEMPLATE}, Worker: {$TEMPLATE}}}", pods: "x-launcher-0:1"},
	{kind: trainKind, rest: "spec: {runtimeRef: {name: x}, trainer: {numNodes: 2, " + twoCPUs + "}}", pods: "x-node-0-0:2 x-node-0-1:2", warning: `ClusterTrainingRuntime "x" is not in the input`},
	{before: runtimeOf("{numNodes: 2}", "[{name: t, template: "+trainerJob+"}]"), kind: trainKind, rest: "spec: {runtimeRef: {name: x}}", pods: "x-t-0-0:4 x-t-0-1:4"},
	{
		before: runtimeOf("{numNodes: 2}", "[{name: data, template: {spec: {$TEMPLATE}}}, {name: t, template: "+trainerJob+"}]"),
		kind:   trainKind, rest: "spec: {runtimeRef: {name: x}, runtimePatches: [{}], trainer: {numNodes: 1, " + twoCPUs + "}}", pods: "x-data-0-0:1 x-t-0-0:2", warning: "not applied",
	},
	{
		before: runtimeOf("{mpi: {runLauncherAsNode: true}}", "[{name: launcher, template: "+trainerJob+"}, {name: node, template: {spec: {template: "+large+"}}}]"),
		kind:   trainKind, rest: "spec: {runtimeRef: {name: x}, trainer: {numNodes: 3, " + twoCPUs + "}}", pods: "x-launcher-0-0:2 x-node-0-0:2 x-node-0-1:2",
	},
	{
		kind: rayKind, rest: "spec: {" + head + `, workerGroupSpecs: [{groupName: none, $TEMPLATE}, {groupName: least, minReplicas: 1, resources: {}, $TEMPLATE},
			{groupName: most, replicas: 5, maxReplicas: 1, numOfHosts: 2, $TEMPLATE}, {groupName: paused, replicas: 1, suspend: true, $TEMPLATE}]}`,
		pods: "x-head-0:1 x-least-worker-0:1 x-most-worker-0:1 x-most-worker-1:1",
	},
	{kind: rayKind, rest: "spec: {enableInTreeAutoscaling: true, " + head + "}", pods: "x-head-0:1,500m"},
	{kind: rayServiceKind, rest: "spec: {rayClusterConfig: {enableInTreeAutoscaling: true, autoscalerOptions: {resources: {limits: {cpu: 2}}}, " + head + "}}", pods: "x-head-0:1,2"},
	{kind: rayJobKind, rest: "spec: {rayClusterSpec: {" + head + "}}", pods: "x-head-0:1 x-submitter-0:1"},
	{kind: rayJobKind, rest: "spec: {submissionMode: SidecarMode, rayClusterSpec: {" + head + "}}", pods: "x-head-0:1,1"},
	{kind: rayJobKind, rest: "spec: {submissionMode: HTTPMode, rayClusterSpec: {" + head + "}}", pods: "x-head-0:1"},
	{kind: rayJobKind, rest: "spec: {clusterSelector: {a: b}, submitterPodTemplate: " + large + "}", pods: "x-submitter-0:4"},
	{kind: rayJobKind, rest: "spec: {rayClusterSpec: {" + head + "}}, status: {jobDeploymentStatus: Complete}", pods: "x-head-0:1"},
	{kind: rayJobKind, rest: "spec: {shutdownAfterJobFinishes: true, rayClusterSpec: {" + head + "}}, status: {jobDeploymentStatus: Complete}", warning: "(RayJob default/x has ended)"},
	{kind: volcanoKind, rest: "spec: {tasks: [{name: a, $TEMPLATE}, {replicas: 2, dependsOn: {name: [a]}, $TEMPLATE}]}", pods: "x-default1-0:1 x-default1-1:1"},
	{kind: volcanoKind, rest: "spec: {tasks: [{replicas: 1, $TEMPLATE}]}, status: {state: {phase: Completed}}", warning: "runs no pod (Job default/x has ended)"},
}

func TestOperators(t *testing.T) {
	for _, c := range operatorCases {
		for _, fleet := range []bool{false, true} {
			text := c.before + objectOf(c.kind, c.rest)
			var pods []string
			var warnings string
			warn := func(warning string) { warnings += warning }
			err := Read(Options{Paths: []string{"-"}, Stdin: strings.NewReader(expand(text)), Fleet: fleet, Warn: warn, Summary: warn}, func(e *Event) error {
				var cpus []string
				for _, container := range e.Pod.Spec.Containers {
					cpus = append(cpus, container.Resources.Limits.Cpu().String())
				}
				pods = append(pods, e.Request.Name+":"+strings.Join(cpus, ","))
				return nil
			})
			if got := strings.Join(pods, " "); err != nil || got != c.pods || !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
				t.Errorf("%s\n got %q, %q, %v\nwant %q, %q", text, got, warnings, err, c.pods, c.warning)
			}
		}
	}
}

func TestFaultsInOperators(t *testing.T) {
	for _, c := range [][3]string{
		{lwsKind, "leaderWorkerTemplate: {Size: 2, workerTemplate: {spec: $SPEC}}", `spec.leaderWorkerTemplate.Size: unknown field (did you mean "size"?)`},
		{lwsKind, "leaderWorkerTemplate: {size: 0, workerTemplate: {spec: $SPEC}}", "at least its leader"},
		{lwsKind, "leaderWorkerTemplate: {leaderTemplate: {spec: $SPEC}}", "no pod template in leaderWorkerTemplate.workerTemplate"},
		{lwsKind, "replicas: 2, leaderWorkerTemplate: {size: 2000000000, workerTemplate: {spec: $SPEC}}", "limit of 100000 pods"},
		{jobSetKind, "replicatedJobs: [{template: {spec: {$TEMPLATE}}}]", "replicatedJobs[0]: the entry has no name"},
		{jobSetKind, "replicatedJobs: [null]", "replicatedJobs[0]: "},
		{jobSetKind, "replicatedJobs: {name: a}", "want a list"},
		{jobSetKind, jobs("a", "b a:Completed"), `did you mean "Complete"`},
		{jobSetKind, jobs("a b:Complete", "b"), `no job before this one is called "b"`},
		{jobSetKind, strings.Replace(jobs("a", "b a:Ready"), "status", "stauts", 1), `did you mean "status"`},
		{jobSetKind, strings.ReplaceAll(jobs("a", "b a:Ready"), "dependsOn", "dependOn"), `did you mean "dependsOn"`},
		{torchKind, "", "no pod template in pytorchReplicaSpecs"},
		{torchKind, "pytorchReplicaSpec: {}", `did you mean "pytorchReplicaSpecs"`},
		{torchKind, "pytorchReplicaSpecs: {Worker: {replica: 2, $TEMPLATE}}", `did you mean "replicas"`},
		{torchKind, "pytorchReplicaSpecs: {Worker: {$TEMPLATE}, worker: {$TEMPLATE}}", "two pods would be called x-worker-0"},
		{"PytorchJob.kubeflow.org", "", `did you mean "PyTorchJob"`},
		{trainKind, "trainer: {resourcesPerNode: {limits: {cpu: -1}}}", "the amount is negative"},
		{trainKind, "runtimeRef: {name: torch}", `its ClusterTrainingRuntime "torch" is not in the input; there is nothing else to plan`},
		{rayJobKind, "", "no pod template in headGroupSpec.template"},
		{"Rollout.argoproj.io", "$TEMPLATE", "input:1: Rollout.argoproj.io default/x is not planned"},
	} {
		if _, _, err := read(objectOf(c[0], "spec: {"+c[1]+"}"), Options{}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: %s\n got %v\nwant %s", c[0], c[1], err, c[2])
		}
	}
}

func TestResourcesPerNodeAreMergedByKey(t *testing.T) {
	for perNode, want := range map[string][2]string{
		"{limits: {a.io/gpu: 1}}":         {"4 1Gi 1", "also get the runtime's cpu"},
		"{limits: {cpu: 2}}":              {"2 1Gi 0", "also get the runtime's memory;"},
		"{limits: {cpu: 2, memory: 2Gi}}": {"2 2Gi 0", ""},
		"{}":                              {"4 1Gi 0", ""},
	} {
		text := runtimeOf("{}", "[{name: t, template: "+trainerJob+"}]") + objectOf(trainKind, "spec: {runtimeRef: {name: x}, trainer: {resourcesPerNode: "+perNode+"}}")
		var got, warnings string
		warn := func(warning string) { warnings += warning }
		err := Read(Options{Paths: []string{"-"}, Stdin: strings.NewReader(expand(text)), Warn: warn, Summary: warn}, func(e *Event) error {
			limits := e.Pod.Spec.Containers[0].Resources.Limits
			got += fmt.Sprint(limits.Cpu(), limits.Memory(), limits.Name("a.io/gpu", ""))
			return nil
		})
		if err != nil || got != want[0] || !strings.Contains(warnings, want[1]) || want[1] == "" && warnings != "" {
			t.Errorf("%s: got %q, %q, %v; want %q", perNode, got, warnings, err, want)
		}
	}
}

func TestARuntimeMayFollowItsJob(t *testing.T) {
	pod := func(name string) string { return "{kind: Pod, metadata: {name: " + name + "}, spec: $SPEC}" }
	text := pod("a") + " --- " + objectOf(trainKind, "spec: {runtimeRef: {name: x}}") + " --- " + pod("b") + " --- " +
		runtimeOf("{numNodes: 2}", "[{name: t, template: "+trainerJob+"}]") + pod("c")
	if events, warnings, err := read(text, Options{}); err != nil || events != "+a +x-t-0-0 +x-t-0-1 +b +c" || warnings != "" {
		t.Errorf("got %q, %q, %v", events, warnings, err)
	}
}

func TestAManifestForKueueIsPlannedAsStarted(t *testing.T) {
	const queued = "labels: {" + queueLabel + ": q}"
	for _, c := range [][3]string{
		{"Job.batch", "suspend: true, $TEMPLATE", "+x-0"},
		{torchKind, "runPolicy: {suspend: true}, pytorchReplicaSpecs: {Master: {$TEMPLATE}}", "+x-master-0"},
		{rayKind, "suspend: true, " + head, "+x-head-0"},
	} {
		for metadata, want := range map[string]string{queued: c[2], queued + ", uid: 1": "", "labels: {}": ""} {
			text := strings.Replace(objectOf(c[0], "spec: {"+c[1]+"}"), "name: x", "name: x, "+metadata, 1)
			if events, warnings, err := read(text, Options{}); err != nil || events != want || strings.Contains(warnings, "default/x is suspended") != (want == "") {
				t.Errorf("%s\n got %q, %q, %v", text, events, warnings, err)
			}
		}
	}
	cron := objectOf("CronJob.batch", "spec: {jobTemplate: {metadata: {"+queued+"}, spec: {suspend: true, $TEMPLATE}}}")
	if events, _, err := read(cron, Options{}); err != nil || events != "+x-0" {
		t.Errorf("a CronJob: got %q, %v", events, err)
	}
}

func TestScalingAnOperator(t *testing.T) {
	event := func(kind string, masters, workers int) string {
		rest := fmt.Sprintf("spec: {pytorchReplicaSpecs: {Master: {replicas: %d, $TEMPLATE}, Worker: {replicas: %d, $TEMPLATE}}}", masters, workers)
		return "{type: " + kind + ", object: " + objectOf(torchKind, rest) + "} --- "
	}
	events, _, err := read(event("ADDED", 1, 1)+event("MODIFIED", 1, 1)+event("MODIFIED", 0, 2)+event("DELETED", 0, 2), Options{})
	if want := "+x-master-0 +x-worker-0 -x-master-0 ~x-worker-0 ~x-worker-1 -x-worker-0 -x-worker-1"; err != nil || events != want {
		t.Errorf("got %q, %v; want %q", events, err, want)
	}
}

func TestADumpCountsAnOperatorsPodsOnce(t *testing.T) {
	for _, c := range []struct{ kind, spec, owner, labels string }{
		{lwsKind, "leaderWorkerTemplate: {workerTemplate: {spec: $SPEC}}", "apiVersion: apps/v1, kind: StatefulSet, name: x-0", "leaderworkerset.sigs.k8s.io/name: x"},
		{jobSetKind, "replicatedJobs: [{name: a, template: {spec: {$TEMPLATE}}}]", "apiVersion: batch/v1, kind: Job, name: x-a-0", jobSetLabel + ": x"},
		{trainKind, "runtimeRef: {name: absent}", "apiVersion: batch/v1, kind: Job, name: x-node-0", jobSetLabel + ": x"},
		{rayServiceKind, "rayClusterConfig: {" + head + "}", "apiVersion: ray.io/v1, kind: RayCluster, name: x-raycluster-abcde", ""},
		{volcanoKind, "tasks: [{replicas: 1, $TEMPLATE}]", "apiVersion: batch.volcano.sh/v1alpha1, kind: Job, name: x", ""},
		{"VirtualMachine.kubevirt.io", "", "apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, name: x", "vm.kubevirt.io/name: x"},
		{"InferenceService.serving.kserve.io", "", "apiVersion: apps/v1, kind: ReplicaSet, name: x-predictor-abc", "serving.kserve.io/inferenceservice: x"},
		{"CloneSet.apps.kruise.io", "$TEMPLATE", "apiVersion: apps.kruise.io/v1, kind: CloneSet, name: x", ""},
	} {
		owner := strings.Replace(objectOf(c.kind, "spec: {"+c.spec+"}"), "name: x", "name: x, uid: 1", 1)
		pod := "{kind: Pod, metadata: {name: p, uid: 2, labels: {" + c.labels + "}, ownerReferences: [{" + c.owner + "}]}, spec: $SPEC}"
		for _, text := range []string{owner + " --- " + pod, pod + " --- " + owner} {
			events, warnings, err := read(text, Options{})
			if err != nil || len(strings.Fields(events)) != 1 || warnings != "skipped 1 object whose pods were already counted\n" {
				t.Errorf("%s\n got %q, %q, %v", text, events, warnings, err)
			}
		}
	}
}

func TestUnknownKindsWithTemplatesAreNamed(t *testing.T) {
	text := strings.Join([]string{
		objectOf("Deep.example.com", "spec: {groups: [{pod: {spec: $SPEC}}]}"),
		objectOf("Bare.example.com", "spec: $SPEC"),
		objectOf("Workflow.argoproj.io", "spec: {templates: [{container: {image: a}}]}"),
		objectOf("Names.example.com", "spec: {containers: [a, b]}"),
		objectOf("CustomResourceDefinition.apiextensions.k8s.io", "spec: {properties: {containers: {type: array}}}"),
		objectOf("Model.example.com", "spec: {server: {resources: {limits: {nvidia.com/gpu: 8}}}}"),
		objectOf("InferenceService.serving.kserve.io", "spec: {predictor: {model: {storageUri: a}}}"),
		objectOf("VirtualMachine.kubevirt.io", "spec: {instancetype: {name: large}}"),
		objectOf("MPIJob.kubeflow.org", "spec: {replicas: 2, $TEMPLATE}"),
		objectOf("TFJob.kubeflow.org", "spec: {replicaSpecs: [{tfReplicaType: MASTER, $TEMPLATE}]}"),
		"{kind: PersistentVolumeClaim, metadata: {name: x}, spec: {resources: {requests: {storage: 1Gi}}}}",
		"{kind: PodTemplate, metadata: {name: x}, $TEMPLATE}",
		"{kind: Pod, metadata: {name: a}, spec: $SPEC}",
	}, " --- ")
	var got NotPlanned
	events, warnings, err := read(text, Options{NotPlanned: &got})
	want := []string{
		"Deep.example.com", "Bare.example.com", "Workflow.argoproj.io", "Model.example.com",
		"InferenceService.serving.kserve.io", "VirtualMachine.kubevirt.io", "MPIJob.kubeflow.org", "TFJob.kubeflow.org", "PodTemplate",
	}
	if err != nil || events != "+a" || !slices.EqualFunc(got, want, func(u Unplanned, kind string) bool { return u.Kind == kind }) ||
		strings.Count(warnings, "default/x is not planned") != len(want) || !strings.Contains(warnings, "3 objects of other kinds") {
		t.Errorf("got %q, %v, %q, %v", events, got, warnings, err)
	}
}
