package roster

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// This file says how long a pod lasts. The runtime cannot: it stops a sandbox in the
// same way whether the pod is deleted or is about to get another.

// How long a pod without a sandbox is waited for, when no API server speaks for it.
const (
	// A kubelet replaces a sandbox that it has stopped at once.
	sandboxWait = time.Minute
	// After a reboot it first mounts volumes and pulls images.
	rebootWait = 10 * time.Minute
)

// Life is what Kubernetes says of a pod.
type Life int

// The stages of a pod's life.
const (
	Unheard Life = iota
	Alive
	// Ending is being deleted or has finished, and gets no other sandbox.
	Ending
	// Deleted is gone from Kubernetes, though its containers may still run.
	Deleted
)

// Absent reports whether the pod has no sandbox.
func (p *Pod) Absent() bool { return p.sandboxCount == 0 }

// Expect enters a pod whose sandbox is yet to come, unless it is known.
func (r *Roster) Expect(seen *nri.Pod, now time.Time) *Pod {
	if r.Pods[seen.UID] == nil {
		r.Pods[seen.UID] = &Pod{Pod: seen, Rank: Rank{firstSeen: now}, awaitedUntil: now.Add(rebootWait)}
	}
	return r.Pods[seen.UID]
}

// Recall expects the pod of a grant, unless it is known.
func (r *Roster) Recall(g *placement.Grant, now time.Time) {
	if request := &g.Request; r.Pods[request.UID] == nil {
		p := r.Expect(&nri.Pod{UID: request.UID, Namespace: request.Namespace, Name: request.Name, QoS: request.QoS}, now)
		p.Grant = g
	}
}

// Hear takes up what the API server says. An end that has been heard of is not forgotten.
func (p *Pod) Hear(life Life) {
	// The watch may lag behind a new pod, and a static pod runs without its mirror.
	if life == Deleted && !p.Absent() && (p.manifest == nil || !p.FromAPI()) {
		life = Unheard
	}
	if life != Unheard || p.life == Alive {
		p.become(life)
	}
}

// become gives back its claim to a pod that was wrongly taken for deleted.
func (p *Pod) become(life Life) {
	p.life = life
	p.unlisted = false
	if p.gaveWay && life < Ending {
		p.gaveWay = false
		p.Stale = true
	}
}

// HearKubelet takes up the pods that the kubelet has listed, by name, since a time. A kubelet
// that has just started lists none of the API server's, and then for a moment only some.
func (r *Roster) HearKubelet(listed map[string]podresources.Chosen, began time.Time) {
	if !r.any(func(p *Pod) bool { return p.FromAPI() && listed[p.String()] != nil }) {
		return
	}
	for _, p := range r.Pods {
		switch isListed := listed[p.String()] != nil; {
		case isListed && p.unlisted && !r.any(p.isNamesake):
			p.become(Unheard)
		case !isListed && p.life == Unheard && p.firstSeen.Before(began) && (p.Absent() || p.FromAPI()):
			p.become(Deleted)
			p.unlisted = true
		}
	}
}

func (p *Pod) isNamesake(of *Pod) bool {
	return p != of && p.Name == of.Name && p.Namespace == of.Namespace
}

func (r *Roster) any(is func(*Pod) bool) bool {
	for _, p := range r.Pods {
		if is(p) {
			return true
		}
	}
	return false
}

// StopSandbox forgets a sandbox that the runtime says it has stopped.
func (r *Roster) StopSandbox(id string, now time.Time) { r.dropSandbox(id, now.Add(sandboxWait)) }

// dropSandbox forgets a sandbox and its containers. Its pod is waited for until a time.
func (r *Roster) dropSandbox(id string, until time.Time) {
	known, ok := r.sandboxes[id]
	if !ok {
		return
	}
	p := known.pod
	delete(r.sandboxes, id)
	for _, c := range slices.Clone(p.Containers) {
		if c.Sandbox == id {
			r.Drop(c.ID)
		}
	}
	p.sandboxCount--
	p.awaitedUntil = until
	// Only a kubelet gives a pod another sandbox.
	if p.Absent() && p.Annotations[cri.SourceAnnotation] == "" {
		p.become(Deleted)
	}
}

// RemoveSandbox notes that the runtime has forgotten a sandbox. A kubelet keeps the
// last one of a pod that it still has.
func (r *Roster) RemoveSandbox(uid placement.PodUID, id string, now time.Time) {
	r.StopSandbox(id, now)
	if p := r.Pods[uid]; p != nil && p.Absent() && p.Sandbox == id && p.life == Unheard {
		p.become(Deleted)
	}
}

// Supersede notes that a pod is starting, and so that any other of its name has been deleted.
func (r *Roster) Supersede(by *Pod) {
	for _, p := range r.Pods {
		if !p.isNamesake(by) || p.life == Alive {
			continue
		}
		if p.Absent() || p.FromAPI() && by.FromAPI() && !p.firstSeen.After(by.firstSeen) {
			p.become(Deleted)
		}
	}
}

// DropEnded forgets the pods that will not run again, and returns them. apiAway says
// that there is an API server, and that it does not answer. A pod that holds nothing is
// not waited for, unless it is the one that is being decided.
func (r *Roster) DropEnded(now time.Time, apiAway bool, deciding *Pod) (ended []*Pod) {
	// A kubelet that cannot reach the API server either has had no chance to start its pods.
	stalled := apiAway && !r.any(func(p *Pod) bool { return p.FromAPI() && len(p.Containers) > 0 })
	for _, p := range r.Pods {
		if !p.Absent() || p == deciding {
			continue
		}
		if p.life == Alive || stalled {
			p.awaitedUntil = time.Time{}
		} else if p.awaitedUntil.IsZero() {
			p.awaitedUntil = now.Add(rebootWait)
		}
		if !decide.HoldsAny(p.Grant) || p.life >= Ending || !p.awaitedUntil.IsZero() && now.After(p.awaitedUntil) {
			delete(r.Pods, p.UID)
			ended = append(ended, p)
		}
	}
	return ended
}

// GiveWay unpins the deleted pods that still run, and returns them.
func (r *Roster) GiveWay() (pods []*Pod) {
	for _, p := range r.Pods {
		if p.lingers() {
			p.gaveWay = true
			p.Stale = true
			pods = append(pods, p)
		}
	}
	return pods
}

// Lingering reports whether GiveWay would free anything.
func (r *Roster) Lingering() bool { return r.any((*Pod).lingers) }

// Lingerers returns the pods that GiveWay would unpin.
func (r *Roster) Lingerers() (uids []placement.PodUID) {
	for uid, p := range r.Pods {
		if p.lingers() {
			uids = append(uids, uid)
		}
	}
	return uids
}

// GaveWay returns the pods that GiveWay has unpinned, and that have yet to end.
func (r *Roster) GaveWay() (uids []placement.PodUID) {
	for uid, p := range r.Pods {
		if p.gaveWay {
			uids = append(uids, uid)
		}
	}
	return uids
}

func (p *Pod) lingers() bool { return p.life == Deleted && !p.gaveWay && decide.HoldsAny(p.Grant) }
