package workload

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/document"
)

// groupKind names a kind. The group of Kubernetes' own workloads is empty.
type groupKind struct{ group, kind string }

func groupKindOf(apiVersion, kind string) groupKind {
	group, _, hasGroup := strings.Cut(apiVersion, "/")
	if !hasGroup || slices.Contains([]string{"core", "apps", "batch", "extensions"}, group) {
		group = ""
	}
	return groupKind{group, kind}
}

func (k groupKind) String() string { return strings.TrimSuffix(k.kind+"."+k.group, ".") }

// controllerKind says which pods an object of one kind runs. Paths have dots between their fields.
type controllerKind struct {
	groupKind
	// root leads from the spec to where the roles start.
	root  string
	roles []role
	// suspend is the path of the flag that stops all pods.
	suspend string
	// ended lists the conditions and phases in which no pod is left.
	ended []string
	// label has the object's name on all that it makes, however indirectly.
	label string
	// operate stands in for expand where the operator does more than copy templates.
	operate func(*controller) []podSet
}

// role is one pod template of a kind.
type role struct {
	// each is the path of a list or map, if each of its entries is such a role. The other paths then start there.
	each     string
	optional bool
	// name goes into the pods' names, after the object's.
	name func(e entry) string
	// template is a path, and fallback stands in if it leads nowhere.
	template, fallback string
	// counts are multiplied, and each gives the pods' names a number.
	counts []count
	// after returns the positions of the earlier sets that must complete first.
	after func(e entry, earlier []podSet) idset.Set
}

// entry is where a role's paths start.
type entry struct {
	*lookup
	value *document.Value
	index int
}

// span is the numbers from first to first+length-1.
type span struct{ first, length int }

type count func(e entry) span

const (
	kubeflow = "kubeflow.org"
	trainer  = "trainer.kubeflow.org"
	ray      = "ray.io"

	jobSetLabel = "jobset.sigs.k8s.io/jobset-name"
)

var (
	replicated = []role{{template: "template", counts: []count{ordinals}}}
	jobSet     = []role{
		{each: "replicatedJobs", name: nameIn("name", ""), template: "template.spec.template", counts: []count{replicas(1), jobIn("template")}, after: dependsOn},
	}
	rayCluster = []role{
		{name: func(entry) string { return "head" }, template: "headGroupSpec.template", counts: []count{one}},
		{each: "workerGroupSpecs", optional: true, name: nameIn("groupName", "-worker"), template: "template", counts: []count{rayWorkers}},
	}
	jobEnded = []string{"Complete", "Failed"}
)

var controllerKinds = []controllerKind{
	{groupKind: groupKind{"", "Deployment"}, roles: replicated},
	{groupKind: groupKind{"", "StatefulSet"}, roles: replicated},
	{groupKind: groupKind{"", "ReplicaSet"}, roles: replicated},
	{groupKind: groupKind{"", "ReplicationController"}, roles: replicated},
	{groupKind: groupKind{"", "DaemonSet"}, roles: []role{{template: "template", counts: []count{one}}}},
	{groupKind: groupKind{"", "Job"}, suspend: "suspend", ended: jobEnded, roles: []role{{template: "template", counts: []count{jobWidth}}}},
	{groupKind: groupKind{"", "CronJob"}, suspend: "suspend", roles: []role{{template: "jobTemplate.spec.template", counts: []count{jobIn("jobTemplate")}}}},
	{
		groupKind: groupKind{"leaderworkerset.x-k8s.io", "LeaderWorkerSet"}, label: "leaderworkerset.sigs.k8s.io/name",
		roles: []role{
			{template: "leaderWorkerTemplate.leaderTemplate", fallback: "leaderWorkerTemplate.workerTemplate", counts: []count{replicas(1)}},
			{template: "leaderWorkerTemplate.workerTemplate", counts: []count{replicas(1), groupWorkers}},
		},
	},
	{groupKind: groupKind{"jobset.x-k8s.io", "JobSet"}, roles: jobSet, suspend: "suspend", ended: []string{"Completed", "Failed"}, label: jobSetLabel},
	kubeflowJob("PyTorchJob", "pytorchReplicaSpecs", replicas(1)),
	kubeflowJob("TFJob", "tfReplicaSpecs", replicas(1)),
	kubeflowJob("JAXJob", "jaxReplicaSpecs", replicas(1)),
	kubeflowJob("XGBoostJob", "xgbReplicaSpecs", replicas(1)),
	kubeflowJob("PaddleJob", "paddleReplicaSpecs", replicas(1)),
	kubeflowJob("MXJob", "mxReplicaSpecs", replicas(1)),
	kubeflowJob("MPIJob", "mpiReplicaSpecs", mpiReplicas),
	{groupKind: groupKind{trainer, trainJob}, roles: jobSet, suspend: "suspend", ended: jobEnded, label: jobSetLabel, operate: trainJobPods},
	{groupKind: groupKind{ray, "RayCluster"}, roles: rayCluster, suspend: "suspend", operate: rayClusterPods},
	{groupKind: groupKind{ray, "RayService"}, root: "rayClusterConfig", roles: rayCluster, suspend: "suspend", operate: rayClusterPods},
	{groupKind: groupKind{ray, "RayJob"}, root: "rayClusterSpec", roles: rayCluster, suspend: "suspend", operate: rayJobPods},
	{
		groupKind: groupKind{"batch.volcano.sh", "Job"}, ended: []string{"Completed", "Failed", "Terminated", "Aborted"},
		roles: []role{{each: "tasks", name: volcanoTask, template: "template", counts: []count{replicas(0)}}},
	},
	{groupKind: groupKind{"serving.kserve.io", "InferenceService"}, label: "serving.kserve.io/inferenceservice", operate: untoldPods},
	{groupKind: groupKind{"serving.kserve.io", "LLMInferenceService"}, operate: untoldPods},
	{groupKind: groupKind{"kubevirt.io", "VirtualMachine"}, label: "vm.kubevirt.io/name", operate: untoldPods},
	{groupKind: groupKind{"kubevirt.io", "VirtualMachineInstance"}, operate: untoldPods},
}

func kubeflowJob(kind, specs string, replicas count) controllerKind {
	name := func(e entry) string { return strings.ToLower(e.value.Key()) }
	return controllerKind{
		groupKind: groupKind{kubeflow, kind}, suspend: "runPolicy.suspend", ended: []string{"Succeeded", "Failed"}, label: "training.kubeflow.org/job-name",
		roles: []role{{each: specs, name: name, template: "template", counts: []count{replicas}}},
	}
}

// findKind returns nil for a kind that is not in the table. Without an apiVersion, the first of that name is meant.
func findKind(o object) *controllerKind {
	for i, k := range controllerKinds {
		if k.groupKind == o.groupKind || k.kind == o.kind && o.Get("apiVersion") == nil {
			return &controllerKinds[i]
		}
	}
	return nil
}

// kindsIn lists the kinds of a group that run pods.
func kindsIn(group string) (names []string) {
	if group == "" {
		names = []string{podKind}
	}
	for _, k := range controllerKinds {
		if k.group == group {
			names = append(names, k.kind)
		}
	}
	return names
}

func nameIn(field, suffix string) func(entry) string {
	return func(e entry) string {
		name := e.name(e.value, field)
		if name == "" {
			e.fail(e.value.Errorf("the entry has no %s", field))
		}
		return name + suffix
	}
}

func volcanoTask(e entry) string {
	return cmp.Or(e.name(e.value, "name"), "default"+strconv.Itoa(e.index))
}

func one(entry) span { return span{length: 1} }

func replicas(otherwise int) count {
	return func(e entry) span { return span{length: e.count(e.value, "replicas", otherwise)} }
}

func ordinals(e entry) span {
	return span{e.count(e.value, "ordinals.start", 0), replicas(1)(e).length}
}

// jobWidth is how many of a job's pods run at one time.
func jobWidth(e entry) span {
	parallelism := e.count(e.value, "parallelism", 1)
	return span{length: min(parallelism, e.count(e.value, "completions", parallelism))}
}

// jobIn is jobWidth for a job's template.
func jobIn(path string) count {
	return func(e entry) span {
		job := e.get(e.value, path)
		e.value = job.Get("spec")
		e.fail(cmp.Or(templateFields.check(job), controllerFields.check(e.value)))
		if width := jobWidth(e); !e.suspended(job, e.value, "suspend") {
			return width
		}
		return span{}
	}
}

// groupWorkers leaves number 0 of a group to its leader.
func groupWorkers(e entry) span {
	size := e.count(e.value, "leaderWorkerTemplate.size", 1)
	if size == 0 {
		e.fail(e.value.Errorf("leaderWorkerTemplate.size is 0, but a group has at least its leader"))
	}
	return span{1, max(size-1, 0)}
}

func mpiReplicas(e entry) span {
	if strings.EqualFold(e.value.Key(), "Worker") {
		return replicas(0)(e)
	}
	return replicas(1)(e)
}

func rayWorkers(e entry) span {
	wanted := max(replicas(0)(e).length, e.count(e.value, "minReplicas", 0))
	wanted = min(wanted, e.count(e.value, "maxReplicas", wanted))
	hosts := e.count(e.value, "numOfHosts", 1)
	if e.flag(e.value, "suspend") {
		return span{}
	}
	return span{length: wanted * hosts}
}
