package scheduler

import (
	"cmp"
	"slices"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

// pod is the little of a pod that is kept, for each of a cluster's. It is immutable.
type pod struct {
	uid             types.UID
	namespace, name string
	scheduler       string
	node, nominated string
	priority        int32
	created, bound  time.Time
	labels          labelList
	totals          []total
	// memoryLimit is 0 if it has none.
	memoryLimit int64
	// ask is nil unless some machine could give the pod anything of its own, or it has claims.
	ask *forecast.Pod
	// controller is empty for a pod that nothing would start again elsewhere.
	controller types.UID
	volumes    []string
	claims     []dra.Claim
	hostPorts  []int32
	// repels is its required anti-affinity.
	repels []relation
	woken  string

	mirror, terminating, unschedulable bool
	// graceEnds is when a terminating pod should have gone.
	graceEnds time.Time
	// acknowledged is set once a kubelet has admitted it, and finite if it may end by itself.
	acknowledged, running, finite bool
}

func (p *pod) String() string { return p.namespace + "/" + p.name }

// outranks puts first the pod of higher priority, and then the older one.
func outranks(p, q *pod) int {
	return cmp.Or(cmp.Compare(q.priority, p.priority), p.created.Compare(q.created), cmp.Compare(p.uid, q.uid))
}

func trimPod(whole *corev1.Pod) *pod {
	spec, status := &whole.Spec, &whole.Status
	_, mirror := whole.Annotations[corev1.MirrorPodAnnotationKey]
	p := &pod{
		uid: whole.UID, namespace: intern(whole.Namespace), name: whole.Name, scheduler: intern(spec.SchedulerName),
		node: intern(spec.NodeName), nominated: status.NominatedNodeName, priority: ptr.Deref(spec.Priority, 0),
		created: whole.CreationTimestamp.Time, bound: whole.CreationTimestamp.Time, labels: labelsOf(whole.Labels),
		totals:  totalsOf(resource.PodRequests(whole, resource.PodResourcesOptions{UseStatusResources: true})),
		volumes: volumesOf(whole), woken: whole.Annotations[wokenKey],
		mirror: mirror, terminating: whole.DeletionTimestamp != nil, graceEnds: ptr.Deref(whole.DeletionTimestamp, metav1.Time{}).Time,
		acknowledged: status.StartTime != nil, running: status.Phase == corev1.PodRunning,
		finite: spec.RestartPolicy == corev1.RestartPolicyNever || spec.RestartPolicy == corev1.RestartPolicyOnFailure,
		claims: dra.Claims(whole),
	}
	p.totals = append(p.totals, total{corev1.ResourcePods, 1})
	// The machine of a pod that berth cannot read decides alone.
	if r, fault, err := machinestate.RequestOf(whole); err == nil {
		p.ask, p.memoryLimit = askOf(whole, r, fault), decide.MemoryLimit(&r)
	}
	// A DaemonSet's pod, or a static one, would come back to the same machine.
	if owner := metav1.GetControllerOfNoCopy(whole); owner != nil && owner.Kind != "DaemonSet" && !mirror {
		p.controller = owner.UID
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				p.hostPorts = append(p.hostPorts, port.HostPort)
			}
		}
	}
	if spec.Affinity != nil && spec.Affinity.PodAntiAffinity != nil {
		p.repels = relationsOf(p.namespace, spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	for _, c := range status.Conditions {
		if c.Type == corev1.PodScheduled {
			p.unschedulable = c.Reason == corev1.PodReasonUnschedulable
			p.bound = cmp.Or(c.LastTransitionTime.Time, p.bound)
		}
	}
	return p
}

func intern(text string) string { return unique.Make(text).Value() }

func askOf(whole *corev1.Pod, r placement.Request, fault *placement.Refusal) *forecast.Pod {
	if fault == nil && !decide.MayHold(&r) && len(whole.Spec.ResourceClaims) == 0 {
		return nil
	}
	ask := forecast.NewPod(r, fault)
	if whole.Spec.NodeName != "" {
		ask.Promise, _ = decide.ParsePromise(whole.Annotations[decide.PromiseKey]) // Its machine ignores a bad one too.
	}
	return ask
}

func volumesOf(whole *corev1.Pod) (claims []string) {
	for i, volume := range whole.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			claims = append(claims, ephemeral.VolumeClaimName(whole, &whole.Spec.Volumes[i]))
		}
	}
	return claims
}

// relation selects the pods that another must, or must not, run beside.
type relation struct {
	selector labels.Selector
	// namespace is empty if the term names others, which are taken to be all.
	namespace string
}

func relationsOf(namespace string, terms []corev1.PodAffinityTerm) (relations []relation) {
	for _, term := range terms {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		if err != nil {
			continue
		}
		r := relation{selector: selector}
		if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
			r.namespace = namespace
		}
		relations = append(relations, r)
	}
	return relations
}

func selects(relations []relation, p *pod) bool {
	return slices.ContainsFunc(relations, func(r relation) bool {
		return cmp.Or(r.namespace, p.namespace) == p.namespace && r.selector.Matches(p.labels)
	})
}

// total is an amount that kube-scheduler counts. CPUs are in thousandths.
type total struct {
	resource corev1.ResourceName
	amount   int64
}

func totalsOf(list corev1.ResourceList) []total {
	totals := make([]total, 0, len(list)+1)
	for name, quantity := range list {
		amount := quantity.Value()
		if name == corev1.ResourceCPU {
			amount = quantity.MilliValue()
		}
		totals = append(totals, total{corev1.ResourceName(intern(string(name))), amount})
	}
	return totals
}

func amountOf(totals []total, name corev1.ResourceName) int64 {
	for _, t := range totals {
		if t.resource == name {
			return t.amount
		}
	}
	return 0
}

// labelList implements labels.Labels in far less memory than a map.
type labelList []struct{ key, value unique.Handle[string] }

func labelsOf(all map[string]string) labelList {
	list := make(labelList, len(all))
	i := 0
	for key, value := range all {
		list[i].key, list[i].value = unique.Make(key), unique.Make(value)
		i++
	}
	return list
}

func (l labelList) Lookup(key string) (value string, exists bool) {
	for _, label := range l {
		if label.key.Value() == key {
			return label.value.Value(), true
		}
	}
	return "", false
}

func (l labelList) Has(key string) bool {
	_, exists := l.Lookup(key)
	return exists
}

func (l labelList) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}
