package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/phrase"
)

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// untoldPods is for a kind that runs pods even if nothing in the object looks like one.
func untoldPods(c *controller) []podSet {
	c.unplanned = "its operator decides what its pods ask for"
	return nil
}

// rayClusterPods adds the autoscaler to the head, whose class of service it can change.
func rayClusterPods(c *controller) []podSet {
	cluster := c.get(c.spec, c.rules.root)
	sets := c.expand(cluster)
	if c.flag(cluster, "enableInTreeAutoscaling") {
		autoscaler := corev1.Container{Name: "autoscaler"}
		if resources := c.get(cluster, "autoscalerOptions.resources"); resources != nil {
			c.fail(decodeResources(resources, &autoscaler.Resources))
		} else {
			autoscaler.Resources.Limits = amounts("500m", "512Mi")
		}
		sets[0].containers = append(sets[0].containers, autoscaler)
	}
	if c.suspended(c.object, cluster, "suspend") {
		return nil
	}
	return sets
}

// rayJobPods adds what submits the job. The cluster may be another object's, and outlives the job by default.
func rayJobPods(c *controller) (sets []podSet) {
	ended := slices.Contains(jobEnded, c.status.Get("jobDeploymentStatus").Hint())
	if ended {
		c.whyIdle = hasEnded
	}
	if ended && c.flag(c.spec, "shutdownAfterJobFinishes") {
		return nil
	}
	if selector, _ := c.get(c.spec, "clusterSelector").Fields(); len(selector) == 0 {
		sets = rayClusterPods(c)
	}
	submitter := corev1.Container{Name: "ray-job-submitter"}
	submitter.Resources.Requests, submitter.Resources.Limits = amounts("500m", "200Mi"), amounts("1", "1Gi")
	switch mode := cmp.Or(c.name(c.spec, "submissionMode"), "K8sJobMode"); {
	case mode == "SidecarMode" && len(sets) > 0:
		sets[0].containers = append(sets[0].containers, submitter)
	case mode == "K8sJobMode" && !ended:
		set := podSet{role: "submitter", template: c.get(c.spec, "submitterPodTemplate"), spans: []span{{length: 1}}}
		if set.template == nil {
			set.containers = []corev1.Container{submitter}
		}
		sets = append(sets, set)
	}
	return sets
}

const (
	trainJob       = "TrainJob"
	clusterRuntime = "ClusterTrainingRuntime"
	// trainerNode names the job and the container that a TrainJob's spec.trainer is for.
	trainerNode = "node"
)

func isTrainingRuntime(k groupKind) bool {
	return k == groupKind{trainer, clusterRuntime} || k == groupKind{trainer, "TrainingRuntime"}
}

func runtimeKey(kind, namespace, name string) controllerKey {
	if kind == clusterRuntime {
		namespace = ""
	}
	return controllerKey{groupKind{trainer, kind}, namespace, name}
}

// runtimeOfJob returns the runtime that a TrainJob refers to.
func runtimeOfJob(l *lookup, namespace string, spec *document.Value) controllerKey {
	return runtimeKey(cmp.Or(l.name(spec, "runtimeRef.kind"), clusterRuntime), namespace, l.name(spec, "runtimeRef.name"))
}

// keyOfRuntime returns the key under which a runtime is kept.
func (r *reader) keyOfRuntime(o object) controllerKey {
	return runtimeKey(o.kind, r.namespace(o.Get("metadata", "namespace").Hint()), o.Get("metadata", "name").Hint())
}

// postpones keeps all objects from the first TrainJob on whose runtime has not come yet, so that their order holds.
func (r *reader) postpones(o object) bool {
	if r.postponed == nil && (o.kind != trainJob ||
		r.runtimes[runtimeOfJob(&lookup{}, r.namespace(o.Get("metadata", "namespace").Hint()), o.Get("spec"))] != nil) {
		return false
	}
	if isTrainingRuntime(o.groupKind) && r.runtimes[r.keyOfRuntime(o)] == nil {
		r.runtimes[r.keyOfRuntime(o)] = o.Get("spec")
	}
	r.postponed = append(r.postponed, o)
	return true
}

// trainJobPods lays a TrainJob over the JobSet of its runtime, or else over one bare container.
func trainJobPods(c *controller) []podSet {
	key := runtimeOfJob(&c.lookup, c.key.namespace, c.spec)
	runtime := c.runtimes[key]
	nodes := c.count(c.spec, "trainer.numNodes", c.count(runtime, "mlPolicy.numNodes", 1))
	node := corev1.Container{Name: trainerNode}
	perNode := c.get(c.spec, "trainer.resourcesPerNode")
	c.fail(decodeResources(perNode, &node.Resources))
	sized := len(node.Resources.Limits)+len(node.Resources.Requests) > 0
	for _, field := range []string{"runtimePatches", "podTemplateOverrides", "podSpecOverrides"} {
		if patches := c.spec.Get(field); patches != nil {
			c.warnings = append(c.warnings, patches.Place()+": these are not applied")
		}
	}
	if runtime == nil {
		absent := fmt.Sprintf("its %s %q is not in the input", key.kind, key.name)
		if !sized {
			c.unplanned = absent
			return nil
		}
		c.warnings = append(c.warnings, fmt.Sprintf("%s: %s, so its pods have only spec.trainer's resources", c.spec.Place(), absent))
		return []podSet{{role: trainerNode, spans: []span{{length: 1}, {length: nodes}}, containers: []corev1.Container{node}}}
	}
	mpi := c.get(runtime, "mlPolicy.mpi")
	if c.flag(mpi, "runLauncherAsNode") {
		nodes = max(nodes-1, 1)
	}
	sets := c.expand(c.get(runtime, "template.spec"))
	var inherited []string
	for i := range sets {
		set := &sets[i]
		trains := set.entry.Get("template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step").Hint() == "trainer"
		if mpi == nil && trains || mpi != nil && set.role == trainerNode {
			set.spans = []span{{length: 1}, {length: nodes}}
		}
		containers, _ := set.template.Get("spec", "containers").Elements()
		if at := slices.IndexFunc(containers, func(v *document.Value) bool { return v.Get("name").Hint() == trainerNode }); at >= 0 && perNode != nil {
			merged := corev1.Container{Name: trainerNode}
			c.fail(decodeResources(containers[at].Get("resources"), &merged.Resources))
			inherited = append(inherited, mergeResources(&merged.Resources, node.Resources)...)
			set.containers = []corev1.Container{merged}
		}
	}
	if slices.Sort(inherited); sized && len(inherited) > 0 {
		c.warnings = append(c.warnings, fmt.Sprintf("%s: the pods also get the runtime's %s; older releases of Kubeflow Trainer drop what is not repeated here",
			perNode.Place(), phrase.Some(slices.Compact(inherited), maxListed)))
	}
	return sets
}

// mergeResources lays over on base key by key, and returns the names of what remains of base.
func mergeResources(base *corev1.ResourceRequirements, over corev1.ResourceRequirements) (remaining []string) {
	merge := func(base, over corev1.ResourceList) corev1.ResourceList {
		merged := corev1.ResourceList{}
		maps.Copy(merged, over)
		for name, amount := range base {
			if _, replaced := over[name]; !replaced {
				merged[name], remaining = amount, append(remaining, string(name))
			}
		}
		return merged
	}
	base.Limits, base.Requests = merge(base.Limits, over.Limits), merge(base.Requests, over.Requests)
	base.Claims = slices.DeleteFunc(base.Claims, func(claim corev1.ResourceClaim) bool {
		return slices.ContainsFunc(over.Claims, func(other corev1.ResourceClaim) bool { return other.Name == claim.Name })
	})
	for _, claim := range base.Claims {
		remaining = append(remaining, "claim "+claim.Name)
	}
	base.Claims = append(base.Claims, over.Claims...)
	return remaining
}
