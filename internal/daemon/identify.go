package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices/front"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// This file tells which container a kubelet's question is about. The kubelet admits one
// pod at a time, its containers in order, and lists a pod from the start of its admission.
// So it is the first container that lacks the resource, in the one listed pod that has such.

// identifyTimeout is how long the API server has to bring a new pod, and to say that
// earlier ones were rejected. The kubelet admits no other pod meanwhile.
const identifyTimeout = 3 * time.Second

// census is what the kubelet says of its pods at one question.
type census struct {
	// listed goes by name. Before 1.34 it has the pods that were rejected or have ended too.
	listed map[string]podresources.Chosen
	given  map[placement.PodUID]front.Given
}

// suspect is a pod that the question may be about.
type suspect struct {
	source    *apiserver.Pod
	request   placement.Request
	container string
}

// sandbox returns what the runtime will say of the pod, as far as that is known.
func (s *suspect) sandbox() *nri.Pod {
	r := &s.request
	p := &nri.Pod{UID: r.UID, Namespace: r.Namespace, Name: r.Name, QoS: r.QoS, Annotations: map[string]string{cri.SourceAnnotation: "api"}}
	maps.Copy(p.Annotations, s.source.Metadata.Annotations)
	return p
}

func (c *chooser) takeCensus(ctx context.Context) (seen census, err error) {
	if seen.listed, err = c.kubelet.AllChosen(ctx); err != nil {
		return seen, err
	}
	seen.given, err = c.fronts.kubelet.Given()
	return seen, err
}

// identify waits until the API server leaves one answer.
func (c *chooser) identify(ctx context.Context, q front.Question, seen census) (*suspect, error) {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	var suspects []suspect
	var strangers []string
	isClear := func() bool {
		listed := c.manifests.Consult(func() { suspects, strangers = c.lineUp(q, seen) })
		isNew := func(name string) bool { return !slices.Contains(c.strangers, name) }
		return len(suspects) == 1 && !slices.ContainsFunc(strangers, isNew) && (len(strangers) == 0 || listed)
	}
	c.manifests.AwaitThat(ctx, isClear)
	found := isClear()
	c.strangers = strangers
	switch {
	case found:
		return &suspects[0], nil
	case len(strangers) > 0:
		return nil, fmt.Errorf("the kubelet has pod %s, which the API server has not shown", strangers[0])
	case len(suspects) > 1:
		return nil, fmt.Errorf("pods %s and %s both lack them", suspects[0].request.String(), suspects[1].request.String())
	}
	return nil, errors.New("no pod lacks them")
}

// lineUp returns the listed pods that could be meant, and the names of those that berth does not know.
func (c *chooser) lineUp(q front.Question, seen census) (suspects []suspect, strangers []string) {
	a := c.allocator
	a.mu.Lock()
	defer a.mu.Unlock()
	unknown := maps.Clone(seen.listed)
	for _, p := range a.roster.Pods {
		delete(unknown, p.String())
	}
	for _, source := range c.manifests.All() {
		// No sandbox bears it out yet, and it could name the UID of anyone's grant.
		if source.IsMirror() && !source.Finished() && source.Wants(q.Resource) {
			continue
		}
		uid := source.UID()
		delete(unknown, source.String())
		p := a.roster.Pods[uid]
		if seen.listed[source.String()] == nil || source.Finished() || c.rejected[uid] || p != nil && len(p.Containers) > 0 || !source.Wants(q.Resource) {
			continue
		}
		// One that cannot be read is placed when its containers come, beside what they got.
		request, err := kube.Request(source.Manifest())
		next := nextToGet(&request, seen.given[uid], q.Resource)
		if err != nil || next == nil || next.Requests[q.Resource] != int64(q.Size) {
			continue
		}
		// Or the kubelet still has the pod whose name this one has taken.
		if len(roster.ByResource(seen.listed[source.String()][next.Name])[q.Resource]) == 0 {
			suspects = append(suspects, suspect{source, request, next.Name})
		}
	}
	return suspects, slices.Sorted(maps.Keys(unknown))
}

// nextToGet returns the first container that wants a resource and has not been given it, or nil.
func nextToGet(r *placement.Request, given front.Given, resource placement.Resource) *placement.Container {
	for i := range r.Containers {
		if spec := &r.Containers[i]; spec.Requests[resource] > 0 && len(given[spec.Name][resource]) == 0 {
			return spec
		}
	}
	return nil
}

// givenTo returns what a pod has so far. The checkpoint lacks the container that the kubelet is at.
func (seen census) givenTo(s *suspect) front.Given {
	given := front.Given{}
	maps.Copy(given, seen.given[s.request.UID])
	for container, devices := range seen.listed[s.request.String()] {
		for resource, ids := range roster.ByResource(devices) {
			given.Set(container, resource, ids)
		}
	}
	return given
}

// listedBut returns the devices that the kubelet lists for other pods than one.
func (seen census) listedBut(but *suspect) decide.Devices {
	var all []placement.Device
	for name, chosen := range seen.listed {
		if name != but.request.String() {
			all = append(all, chosen.All()...)
		}
	}
	return roster.ByResource(all)
}

// heldLocked returns the devices that the kubelet keeps for other pods than one. It keeps an
// init container's for as long as the pod, and lists only the others.
func (a *allocator) heldLocked(seen census, but *suspect) decide.Devices {
	held := seen.listedBut(but)
	for uid, given := range seen.given {
		source, p := a.manifests.Get(uid), a.roster.Pods[uid]
		lives := source != nil && seen.listed[source.String()] != nil && (!source.Finished() || len(seen.listed[source.String()].All()) > 0)
		if uid != but.request.UID && (lives || source == nil && p != nil && !p.FromAPI() && !p.Absent()) {
			for _, devices := range given {
				for resource, ids := range devices {
					held[resource] = append(held[resource], ids...)
				}
			}
		}
	}
	return held
}

// hasLetGo reports whether the kubelet counts a pod with a grant no more.
func (seen census) hasLetGo(p *roster.Pod, resource placement.Resource, available deviceSet) bool {
	listed, isListed := seen.listed[p.String()]
	for i, c := range p.Grant.Containers {
		spec := &p.Grant.Request.Containers[i]
		if !c.Returned && slices.ContainsFunc(c.Devices[resource], available.has) ||
			spec.Role != placement.Init && len(c.Devices) > 0 && len(listed[spec.Name]) == 0 {
			return true
		}
	}
	// A sandbox that no kubelet has made is in no list.
	return !isListed && (p.Absent() || p.Annotations[cri.SourceAnnotation] != "")
}
