package cluster

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
)

// The causes, beside the kubelet's faults that package explain names.
const (
	Fragmented  explain.Cause = "fragmented"
	Full        explain.Cause = "full"
	InUse       explain.Cause = "memory-in-use"
	TooLarge    explain.Cause = "too-large"
	WholeCores  explain.Cause = "whole-cores"
	Annotation  explain.Cause = "annotation"
	Devices     explain.Cause = "device-choice"
	Claim       explain.Cause = "claim"
	ClaimChoice explain.Cause = "claim-choice"
	FitsNow     explain.Cause = "fits-now"
	NotRoom     explain.Cause = "not-room"
	NoMachine   explain.Cause = "no-machine"
	Gated       explain.Cause = "gated"
	NotAsked    explain.Cause = "not-guaranteed"
	Fraction    explain.Cause = "fractional-cpus"
	PodLevel    explain.Cause = "pod-level-resources"
	NoPolicy    explain.Cause = "cpu-policy-none"
	Shortfall   explain.Cause = "shortfall"
	Unknown     explain.Cause = "unknown"
)

var causes = map[explain.Cause]string{
	Fragmented:  "the machine has enough free in all, but not close enough together",
	Full:        "other pods hold or request too much of the machine",
	InUse:       "pods that are not pinned, or the system, use the memory or hugepages that it needs",
	TooLarge:    "the machine would not take the pod even with nothing else on it",
	WholeCores:  "only whole cores are granted, and those that are free do not make up its CPUs",
	Annotation:  "one of its berth/ annotations is wrong, or not allowed in its namespace",
	Devices:     "the kubelet chooses devices without regard to the CPUs that are free",
	Claim:       "one of its resource claims cannot be allocated, whatever is free",
	ClaimChoice: "its claimed devices and its CPUs are not chosen together",
	FitsNow:     "the machine has room for it now, so it lacked that only at the time",
	NotRoom:     "there is room for it, so the scheduler has yet to come to it or has another reason",
	NoMachine:   "its selector, its node affinity, taints or cordons rule out every machine",
	Gated:       "no scheduler looks at it until its scheduling gates are removed",
	NotAsked:    "only a Guaranteed pod is pinned, and not all its requests equal their limits",
	Fraction:    "only a whole number of CPUs is pinned",
	PodLevel:    "a pod with spec.resources is not pinned",
	NoPolicy:    "the machine has cpuManagerPolicy none",
	Shortfall:   "berth could not give it what it is due",
	Unknown:     "too little is known of the machine to tell",
}

func because(cause explain.Cause) *explain.Diagnosis {
	return &explain.Diagnosis{Cause: cause, Message: causes[cause]}
}

// The kinds of remedy that need no search.
const (
	Recreate              = explain.Recreate
	Rewrite  explain.Kind = "manifest"
)

const remedyTimeout = 2 * time.Second

// trial is one pod that is offered to one state of a machine.
type trial struct {
	*Machine
	arrival *Arrival
	state   *placement.State
	// widest is as in placer.
	widest int
	// cluster has the pod's siblings.
	cluster *Cluster
}

func (t trial) placer(predictor *decide.Predictor) placer {
	p := t.Machine.placer(predictor, t.arrival)
	p.widest = t.widest
	return p
}

func (t trial) request() placement.Request { return t.requestOf(&t.arrival.Pod) }

// run returns a grant, or else a refusal with its numbers.
func (t trial) run() (*placement.Grant, *placement.Refusal) {
	change, err := t.placer(t.narrator).Place(t.state, t.request())
	if err == nil {
		return change.Grant, nil
	}
	refusal := decide.RefusalIn(err)
	if refusal == nil {
		return nil, &placement.Refusal{Reason: placement.UnexpectedAdmissionError, Message: err.Error()}
	}
	// A strict policy's refusal has the numbers that a wide grant lacks.
	if r := t.request(); t.widest > 0 && len(refusal.Short) == 0 {
		r.Intent.Topology = placement.TopologyRestricted
		_, err := t.placer(decide.Rules{Placement: decide.Joint}.Narrator()).Place(t.state, r)
		if strict := decide.RefusalIn(err); strict != nil {
			return nil, strict
		}
	}
	return nil, refusal
}

func (t trial) admits(predictor *decide.Predictor, s *placement.State) bool {
	_, err := t.placer(predictor).Place(s, t.request())
	return err == nil
}

func (t trial) diagnose(refusal *placement.Refusal) *explain.Diagnosis {
	isKubelet := t.Rules.Placement == decide.Kubelet
	switch {
	case refusal.Reason == placement.SearchLimit:
		return &explain.Diagnosis{Cause: Unknown, Message: "the search gave up, and the pod may well fit"}
	case refusal.Reason == decide.InvalidAnnotation || refusal.Reason == decide.AnnotationNotAllowed:
		return because(Annotation)
	case refusal.Reason == allocate.ClaimError:
		return because(Claim)
	case refusal.Reason == decide.AwayFromClaim:
		return because(ClaimChoice)
	case t.Source == snapshot.Unknown && !isOutOf(refusal):
		return because(Unknown)
	case len(t.state.Use()) > 0 && t.admits(t.terse, t.state.WithUse(nil)):
		return because(InUse)
	case !isKubelet && t.admits(t.best, t.state):
		return because(Devices)
	case isKubelet:
		comparer := explain.Comparer{Kubelet: t.Machine.placer(t.narrator, t.arrival), Joint: t.placer(t.best)}
		if fault := comparer.Diagnose(t.state, t.request()); fault != nil {
			return fault
		}
	}
	switch {
	case refusal.Reason == placement.SMTAlignmentError:
		return because(WholeCores)
	case !t.admits(t.terse, t.idle):
		return because(TooLarge)
	case isOutOf(refusal) || slices.ContainsFunc(refusal.Short, func(short placement.Shortfall) bool { return short.Free < short.Need }):
		return because(Full)
	}
	return because(Fragmented)
}

// shortages are the kubelet's words, under UnexpectedAdmissionError, for a lack of room.
var shortages = []string{
	"not enough cpus available", "failed to allocate cpus", "requested number of devices unavailable",
	"[memorymanager] failed to find", "[memorymanager] failed to get the default NUMA affinity", "[memorymanager] preferred hint violates",
}

// refusedOtherwise reports whether the kubelet has given a cause that berth does not model, such as a broken device plugin.
func (p *Pod) refusedOtherwise() bool {
	return p.Status.Reason == string(placement.OutOf(placement.Resource(corev1.ResourceEphemeralStorage))) ||
		p.Status.Reason == string(placement.UnexpectedAdmissionError) && p.Status.Message != "" &&
			!slices.ContainsFunc(shortages, func(words string) bool { return strings.Contains(p.Status.Message, words) })
}

func isOutOf(refusal *placement.Refusal) bool {
	return strings.HasPrefix(string(refusal.Reason), string(placement.OutOf("")))
}

func (t trial) remedies(refusal *placement.Refusal) []explain.Remedy {
	if t.Source == snapshot.Unknown {
		return nil
	}
	planner := explain.Planner{Placer: t.placer(t.terse), Timeout: remedyTimeout, Declared: t.arrival.kin.Declared()}
	a, families := t.arrival, t.cluster.families()
	// A DaemonSet has no count, and a split pod has a place.
	planner.KeepsCount = a.daemon || t.widest > 0
	if a.Status.Phase == corev1.PodFailed {
		failed := a.request
		failed.UID = a.was
		if families.AddFailed(a.kin, &failed, a.Pod.Pod) {
			planner.KeepsCount = true
		}
		defer families.Remove(a.was)
	}
	planner.Replicas, planner.IsSibling = t.replicas(), families.SiblingsOf(a.kin)
	var remedies []explain.Remedy
	if t.Rules.Placement == decide.Kubelet {
		planner.Audience = explain.Kubelet
	} else if t.admits(t.best, t.state) {
		remedies = append(remedies, explain.Remedy{Kind: explain.ChooseDevices, Message: "let berth choose the devices, with chooseDevices in its config"})
	}
	// A wide pod would be made narrow by taking away all that it has.
	return append(remedies, slices.DeleteFunc(planner.Remedies(t.state, t.request(), refusal), func(r explain.Remedy) bool {
		return t.widest > 0 && (r.Kind == explain.Relax || slices.ContainsFunc(r.Less, func(cut explain.Reduction) bool { return cut.To == 0 }))
	})...)
}
