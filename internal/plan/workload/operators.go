package workload

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/text/document"
)

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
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
	if c.flag(cluster, "suspend") {
		return nil
	}
	return sets
}

// rayJobPods adds what submits the job. The cluster may be another object's, and outlives the job by default.
func rayJobPods(c *controller) (sets []podSet) {
	ended := slices.Contains(jobEnded, c.status.Get("jobDeploymentStatus").Hint())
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

// trainJobPods lays a TrainJob over the JobSet of its runtime, or else over one bare container.
func trainJobPods(c *controller) []podSet {
	key := runtimeKey(cmp.Or(c.name(c.spec, "runtimeRef.kind"), clusterRuntime), c.key.namespace, c.name(c.spec, "runtimeRef.name"))
	runtime := c.runtimes[key]
	nodes := c.count(c.spec, "trainer.numNodes", c.count(runtime, "mlPolicy.numNodes", 1))
	node := corev1.Container{Name: trainerNode}
	c.fail(decodeResources(c.get(c.spec, "trainer.resourcesPerNode"), &node.Resources))
	sized := len(node.Resources.Limits)+len(node.Resources.Requests) > 0
	for _, field := range []string{"runtimePatches", "podTemplateOverrides", "podSpecOverrides"} {
		if patches := c.spec.Get(field); patches != nil {
			c.warnings = append(c.warnings, patches.Place()+": these are not applied")
		}
	}
	if runtime == nil {
		absent := fmt.Sprintf("its %s %q is not earlier in the input", key.kind, key.name)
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
	for i := range sets {
		set := &sets[i]
		trains := set.entry.Get("template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step").Hint() == "trainer"
		if mpi == nil && trains || mpi != nil && set.role == trainerNode {
			set.spans = []span{{length: 1}, {length: nodes}}
		}
		containers, _ := set.template.Get("spec", "containers").Elements()
		if sized && slices.ContainsFunc(containers, func(v *document.Value) bool { return v.Get("name").Hint() == trainerNode }) {
			set.containers = []corev1.Container{node}
		}
	}
	return sets
}
