package workload

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/placement"
)

// maxReplicas bounds the pods that all templates together stand for.
const maxReplicas = 100_000

type controllerKey struct{ kind, namespace, name string }

// daemonSet is the value of Event.DaemonSet for the controller's pods.
func (k controllerKey) daemonSet() string {
	if k.kind != "DaemonSet" {
		return ""
	}
	return k.namespace + "/" + k.name
}

// controller is what an object with a pod template comes to.
type controller struct {
	controllerKey
	template        *document.Value
	first, replicas int
}

func (r *reader) readController(o object) error {
	var meta metav1.ObjectMeta
	if err := cmp.Or(topFields.check(o.Value), decodeMetadata(o.Get("metadata"), &meta)); err != nil {
		return err
	}
	if meta.Name == "" && meta.GenerateName != "" {
		r.tally.generated++
		meta.Name = fmt.Sprint(meta.GenerateName, r.tally.generated)
	}
	if meta.Name == "" {
		return o.Errorf("the %s has no metadata.name", o.kind)
	}
	c := controller{controllerKey: controllerKey{o.kind, cmp.Or(meta.Namespace, r.Namespace, corev1.NamespaceDefault), meta.Name}}
	if o.action != replay.Remove {
		// Only its pods say which of them are on the Kubernetes node.
		if r.Node != "" && (o.watched || meta.UID != "") {
			r.tally.unbound++
			return nil
		}
		if r.lineage.covers(o, c.namespace) {
			r.tally.duplicates++
			return nil
		}
		if err := c.readSpec(o); err != nil {
			return err
		}
		r.warnOfStrayIntent(o.Get("metadata", "annotations"), "put it in the pod template's metadata")
	}
	for i := c.replicas; i < r.scale[c.controllerKey]; i++ {
		event := &Event{Pod: &corev1.Pod{}, Replica: i, Position: o.Position()}
		event.Action = replay.Remove
		c.identify(&event.Request, i)
		if err := r.visit(event); err != nil {
			return err
		}
	}
	grown := c.replicas - r.scale[c.controllerKey]
	r.scale[c.controllerKey] = c.replicas
	if o.action == replay.Remove || o.action == replay.Update && grown <= 0 {
		return nil
	}
	return r.emitReplicas(o, &c)
}

func (c *controller) readSpec(o object) (err error) {
	spec := o.Get("spec")
	if err := controllerFields.check(spec); err != nil {
		return err
	}
	suspended := spec.Get("suspend")
	if c.kind == "CronJob" {
		job := spec.Get("jobTemplate")
		spec = job.Get("spec")
		if idle, err := suspended.Bool(); err == nil && !idle {
			suspended = spec.Get("suspend")
		}
		if err := cmp.Or(templateFields.check(job), controllerFields.check(spec)); err != nil {
			return err
		}
	}
	if c.template = spec.Get("template"); c.template == nil {
		return o.Errorf("the %s has no pod template", c.kind)
	}
	switch c.kind {
	case "DaemonSet":
		c.replicas = 1
	case "Job", "CronJob":
		c.replicas, err = jobWidth(spec, suspended, o.Get("status"))
	default:
		if c.first, err = spec.Get("ordinals", "start").Count(); err == nil {
			c.replicas, err = countOr(spec.Get("replicas"), 1)
		}
	}
	return cmp.Or(err, templateFields.check(c.template))
}

// jobWidth returns how many of a job's pods run at one time.
func jobWidth(spec, suspend, status *document.Value) (int, error) {
	parallelism, parallelismErr := countOr(spec.Get("parallelism"), 1)
	completions, completionsErr := countOr(spec.Get("completions"), parallelism)
	idle, suspendErr := suspend.Bool()
	conditions, _ := status.Get("conditions").Elements()
	for _, condition := range conditions {
		name := condition.Get("type").Hint()
		idle = idle || (name == "Complete" || name == "Failed") && condition.Get("status").Hint() == "True"
	}
	if err := cmp.Or(parallelismErr, completionsErr, suspendErr); err != nil || idle {
		return 0, err
	}
	return min(parallelism, completions), nil
}

func countOr(v *document.Value, otherwise int) (int, error) {
	if v == nil {
		return otherwise, nil
	}
	return v.Count()
}

func (r *reader) emitReplicas(o object, c *controller) error {
	pod := &corev1.Pod{}
	if err := decodeMetadata(c.template.Get("metadata"), &pod.ObjectMeta); err != nil {
		return err
	}
	pod.Namespace, pod.Name, pod.UID = c.namespace, c.name, ""
	template, err := r.arrival(o, c.template, pod)
	if err != nil {
		return err
	}
	if r.tally.sawNode(pod.Spec.NodeName); r.Node != "" && cmp.Or(pod.Spec.NodeName, r.Node) != r.Node {
		r.tally.elsewhere += c.replicas
		return nil
	}
	if c.replicas == 0 {
		r.tally.idle++
	}
	if c.replicas > maxReplicas-r.replicas {
		return o.Errorf("with its %d replicas the templates come to more than the limit of %d pods", c.replicas, maxReplicas)
	}
	r.replicas += c.replicas
	for i := range c.replicas {
		event := *template
		event.Replica, event.DaemonSet = i, c.daemonSet()
		c.identify(&event.Request, i)
		if err := r.emit(&event); err != nil {
			return err
		}
	}
	return nil
}

// identify numbers a replica as a StatefulSet would.
func (c *controller) identify(r *placement.Request, replica int) {
	r.Namespace, r.Name = c.namespace, c.name+"-"+strconv.Itoa(c.first+replica)
	r.UID = placement.PodUID(c.kind + "/" + c.namespace + "/" + c.name + "/" + strconv.Itoa(replica))
}

// lineage keeps a dump such as `kubectl get all` from counting a workload once
// as a Deployment, again as a ReplicaSet and again as pods. Whichever comes
// first stands for the rest.
type lineage map[controllerKey]standIn

type standIn uint8

const (
	byItsTemplate standIn = iota + 1
	byItsChildren
)

// covers reports whether an earlier object stands for this one, and otherwise
// notes that this one stands for its owners.
func (l lineage) covers(o object, namespace string) bool {
	if o.watched || o.Get("metadata", "uid") == nil {
		return false
	}
	namespace = cmp.Or(namespace, corev1.NamespaceDefault)
	self := controllerKey{o.kind, namespace, o.Get("metadata", "name").Hint()}
	owners := ownersOf(o, namespace)
	for _, owner := range owners {
		if l[owner] == byItsTemplate {
			return true
		}
	}
	if l[self] == byItsChildren {
		return true
	}
	for _, owner := range owners {
		l[owner] = byItsChildren
	}
	if o.kind != podKind {
		l[self] = byItsTemplate
	}
	return false
}

// ownersOf includes an owner's own owner, whose name is its own less the last part.
func ownersOf(o object, namespace string) (owners []controllerKey) {
	references, _ := o.Get("metadata", "ownerReferences").Elements()
	for _, reference := range references {
		kind, name := reference.Get("kind").Hint(), reference.Get("name").Hint()
		owners = append(owners, controllerKey{kind, namespace, name})
		parent := map[string]string{"ReplicaSet": "Deployment", "Job": "CronJob"}[kind]
		if dash := strings.LastIndexByte(name, '-'); parent != "" && dash > 0 {
			owners = append(owners, controllerKey{parent, namespace, name[:dash]})
		}
	}
	return owners
}
