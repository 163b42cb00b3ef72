package checkpoint

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// Restored is a kubelet's state in berth's terms.
type Restored struct {
	// Grants has a change for each pod that holds something or runs.
	Grants []placement.Change
	// Account has the kubelet's own books on memory. Apply it after Grants for the
	// kubelet placement; the joint placement needs only Grants.
	Account  placement.Change
	Leaks    []Leak
	Stale    []Stale
	Warnings []string
}

// Leak is CPUs that an init container holds although it has ended. The kubelet
// keeps them from the shared pool until the pod goes.
type Leak struct {
	UID placement.PodUID `json:"uid"`
	// Pod is "namespace/name".
	Pod       string    `json:"pod"`
	Container string    `json:"container"`
	CPUs      idset.Set `json:"cpus"`
}

// Stale is what the files still give to a pod that has ended or is not listed.
type Stale struct {
	Grant *placement.Grant
	// Freed means that it is left out of Restored.Grants, as the kubelet sweeps it
	// away before its next admission.
	Freed bool
}

// Restore works out the changes that bring s, in which nothing is held, into line
// with the files. It does not change s.
//
// pods give names and requests to the UIDs. If any has a status and is named in
// the files, or runs, they are taken for the list of the Kubernetes node's pods.
// A pod that is not among them is then stale. It is freed unless one such pod has
// CPUs: the kubelet frees those within seconds, so the list must be incomplete.
func (f *Files) Restore(s *placement.State, pods []*corev1.Pod) (*Restored, error) {
	r, err := f.newRestoration(s)
	if err != nil {
		return nil, err
	}
	r.Warnings = f.warnings(s)
	// A watch can show one pod many times, and the first is how it began.
	seen := map[placement.PodUID]bool{}
	for _, pod := range pods {
		if uid := kube.KubeletUID(pod); uid != "" && !seen[uid] {
			seen[uid] = true
			if err := r.addListed(pod); err != nil {
				return nil, err
			}
		}
	}
	if err := r.addUnlisted(); err != nil {
		return nil, err
	}
	if err := r.sweep(f.memory); err != nil {
		return nil, err
	}
	return r.finish(), nil
}

type restoration struct {
	Restored
	state    *placement.State
	unlisted holdings
	havePods bool
}

func (f *Files) newRestoration(s *placement.State) (*restoration, error) {
	if err := f.CheckMachine(s.Machine()); err != nil {
		return nil, err
	}
	r := &restoration{state: s.Clone(), unlisted: f.holdings()}
	for _, uid := range slices.Sorted(maps.Keys(r.unlisted)) {
		if count := len(r.unlisted[uid].containers); count > placement.MaxContainers {
			return nil, fmt.Errorf("pod %q has %d containers, above the limit of %d", uid, count, placement.MaxContainers)
		}
	}
	return r, nil
}

func (r *restoration) addListed(pod *corev1.Pod) error {
	held := r.unlisted[kube.KubeletUID(pod)]
	delete(r.unlisted, kube.KubeletUID(pod))
	if held == nil {
		if pod.Status.Phase != corev1.PodRunning {
			return nil
		}
		held = &holding{}
	}
	r.havePods = r.havePods || pod.Status.Phase != ""
	if hasEnded(pod) {
		g, err := r.add(held, held.guessRequest(kube.Identity(pod)))
		r.Stale = append(r.Stale, Stale{g, true})
		return err
	}
	request, err := kube.Request(pod)
	if err != nil {
		return err
	}
	g, err := r.add(held, request)
	if err == nil {
		r.Leaks = append(r.Leaks, leaks(g, pod)...)
	}
	return err
}

func (r *restoration) addUnlisted() error {
	var grants []*placement.Grant
	for _, uid := range slices.Sorted(maps.Keys(r.unlisted)) {
		g, err := r.add(r.unlisted[uid], r.unlisted[uid].guessRequest(placement.Request{UID: uid}))
		if err != nil {
			return err
		}
		grants = append(grants, g)
	}
	if r.havePods {
		complete := !slices.ContainsFunc(grants, func(g *placement.Grant) bool { return !g.CPUs().IsZero() })
		for _, g := range grants {
			r.Stale = append(r.Stale, Stale{g, complete})
		}
	}
	return nil
}

func (r *restoration) add(held *holding, request placement.Request) (*placement.Grant, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	g, err := held.grant(request)
	if err != nil {
		return nil, err
	}
	return g, r.state.Apply(placement.Change{Pod: request.UID, Grant: g})
}

// sweep takes up the account of memory, which may be nil, and frees the stale pods as the kubelet will.
func (r *restoration) sweep(memory *memoryState) error {
	if memory != nil {
		if err := r.state.Apply(placement.Change{Memory: memory.account()}); err != nil {
			return err
		}
	}
	for _, stale := range r.Stale {
		if stale.Freed {
			if err := r.state.Apply(kubelet.New().Release(r.state, stale.Grant.Request.UID)); err != nil {
				return err
			}
		}
	}
	return r.state.Verify()
}

func (r *restoration) finish() *Restored {
	for _, change := range r.state.Snapshot() {
		if change.Grant == nil {
			r.Account = change
		} else {
			r.Grants = append(r.Grants, change)
		}
	}
	slices.SortStableFunc(r.Leaks, func(a, b Leak) int { return a.CPUs.Min() - b.CPUs.Min() })
	return &r.Restored
}

func leaks(g *placement.Grant, pod *corev1.Pod) []Leak {
	ended := func(i int) bool {
		c := &g.Request.Containers[i]
		return c.Role == placement.Init && initHasEnded(pod, c.Name)
	}
	var accounted idset.Set
	for i := range g.Containers {
		if !ended(i) {
			accounted = accounted.Union(g.Containers[i].CPUs)
		}
	}
	var found []Leak
	for i := range g.Containers {
		if cpus := g.Containers[i].CPUs.Minus(accounted); !cpus.IsZero() {
			found = append(found, Leak{g.Request.UID, g.Request.String(), g.Request.Containers[i].Name, cpus})
			accounted = accounted.Union(cpus)
		}
	}
	return found
}
