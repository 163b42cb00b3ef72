package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/front"
	"github.com/berth/berth/placement"
)

// chooseTimeout bounds all that berth does within one call of the kubelet, which sets none.
const chooseTimeout = 10 * time.Second

// chooser makes a pod's grant while the kubelet admits it, and answers the kubelet's
// questions from that. It is the front.Chooser.
type chooser struct {
	*parts
	allocator *allocator
	fronts    *fronts

	// mu guards the rest, and is taken before the allocator's.
	mu sync.Mutex
	// current is the last pod that was asked about, unless the kubelet chose for it.
	current *admission
	// rejected has the pods that berth has turned away, until the API server says so.
	rejected map[placement.PodUID]bool
	// strangers names the pods that stayed unknown at an earlier question, and so are not meant by this one.
	strangers []string
}

func (a *allocator) assembleChooser(o *Options) {
	a.chooser = &chooser{parts: a.parts, allocator: a, fronts: newFronts(a, o), rejected: map[placement.PodUID]bool{}}
	a.devices.notes = roster.MergeDevices(o.Devices)
	a.devices.allocated = map[deviceName]bool{}
}

// admission is a pod on its way through the kubelet's device manager.
type admission struct {
	*suspect
	// resource is what its container is getting, and asked is set until that has been allocated.
	resource placement.Resource
	asked    bool
	given    front.Given
	// held and leaving are as the kubelet had them at the last question.
	held    decide.Devices
	leaving []placement.PodUID
}

// own returns the devices that the pod has been given. ad may be nil.
func (ad *admission) own(resource placement.Resource) deviceSet {
	var all []placement.DeviceID
	if ad != nil {
		for _, devices := range ad.given {
			all = append(all, devices[resource]...)
		}
	}
	return setOf(all)
}

type deviceSet map[placement.DeviceID]bool

func setOf(ids []placement.DeviceID) deviceSet {
	set := make(deviceSet, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

func (s deviceSet) has(id placement.DeviceID) bool { return s[id] }

func (s deviceSet) hasAll(ids []placement.DeviceID) bool {
	return !slices.ContainsFunc(ids, func(id placement.DeviceID) bool { return !s[id] })
}

// Choose implements front.Chooser.
func (c *chooser) Choose(ctx context.Context, q front.Question) ([]placement.DeviceID, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, chooseTimeout)
	defer cancel()
	ad, err := c.begin(ctx, q)
	if err != nil {
		return nil, c.giveUp(q.Resource, err)
	}
	c.current = ad
	c.allocator.claims.await(ctx, ad.request.UID)
	ad.given.Set(ad.container, q.Resource, q.Include)
	choice, err := c.allocator.choose(ctx, ad)
	if err != nil {
		return nil, c.giveUp(q.Resource, err)
	}
	grant, err := devices.Sources{q.Resource: {Prefer: q.Prefer}}.Prefer(ctx, choice.Among, choice.Grant, nil)
	if err != nil {
		c.log.Warn("a device plugin does not say which devices it prefers, so berth's first choice stands", "resource", q.Resource, "error", err)
		grant = choice.Grant
	}
	return grant.Containers[grant.Index(ad.container)].Devices[q.Resource], nil
}

// begin finds out whom a question is about, and how the kubelet's books stand.
func (c *chooser) begin(ctx context.Context, q front.Question) (*admission, error) {
	// A listing of its pods could make the kubelet forget such devices, and give them out twice.
	if !c.current.own(q.Resource).hasAll(q.Include) {
		return nil, errors.New("it has set some aside already, by its topology policy or for an init container")
	}
	maps.DeleteFunc(c.rejected, func(uid placement.PodUID, _ bool) bool { return c.manifests.Get(uid) == nil })
	seen, err := c.takeCensus(ctx)
	if err != nil {
		return nil, err
	}
	meant, err := c.identify(ctx, q, seen)
	if err != nil {
		return nil, fmt.Errorf("cannot tell which pod they are for: %w", err)
	}
	ad := &admission{suspect: meant, resource: q.Resource, asked: true, given: seen.givenTo(meant)}
	if last := c.current; last != nil && last.request.UID == meant.request.UID && last.container == meant.container {
		// Of an init container's other resources the kubelet shows nothing yet.
		for resource, ids := range last.given[meant.container] {
			ad.given.Set(meant.container, resource, ids)
		}
	}
	offered, err := c.kubelet.Devices(ctx)
	if err != nil {
		return nil, err
	}
	return ad, c.allocator.compareBooks(ctx, ad, q, seen, offered)
}

// giveUp returns the error with which the kubelet is to reject the pod, as a static one
// would, or nil to let it choose. Only a lack of room is cured by another machine.
func (c *chooser) giveUp(resource placement.Resource, cause error) error {
	ad, refusal := c.current, decide.RefusalIn(cause)
	c.current = nil
	if refusal == nil {
		c.log.Warn("the kubelet chooses a container's devices", "resource", resource, "cause", cause)
		return nil
	}
	c.rejected[ad.request.UID] = true
	c.metrics.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
	c.log.Warn("reject", "pod", ad.request.String(), "reason", refusal.Reason, "message", refusal.Message)
	return fmt.Errorf("berth: %w", refusal)
}

// Confirm implements front.Chooser.
func (c *chooser) Confirm(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, chooseTimeout)
	defer cancel()
	c.allocator.noteAllocation(resource, ids)
	ad := c.current
	if !ad.advance(resource, ids) {
		c.current = nil
		c.metrics.KubeletChoices.WithLabelValues(string(resource)).Inc()
		return nil
	}
	if _, err := c.allocator.choose(ctx, ad); err != nil {
		return c.giveUp(resource, err)
	}
	return nil
}

// advance notes an allocation, if it is the pod's: the one that was asked about, or one
// out of what its init containers had, about which the kubelet does not ask. ad may be nil.
func (ad *admission) advance(resource placement.Resource, ids []placement.DeviceID) bool {
	if ad == nil {
		return false
	}
	if !ad.asked || ad.resource != resource {
		next := nextToGet(&ad.request, ad.given, resource)
		if next == nil || !ad.own(resource).hasAll(ids) {
			return false
		}
		ad.container = next.Name
	}
	ad.resource, ad.asked = resource, false
	ad.given.Set(ad.container, resource, ids)
	return true
}

// compareBooks brings the books as near to the kubelet's as they can be, and notes how they still differ.
func (a *allocator) compareBooks(ctx context.Context, ad *admission, q front.Question, seen census, offered []placement.Device) error {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	a.devices.offered = offered
	a.listDevicesLocked(ctx)
	ad.held = a.heldLocked(seen, ad.suspect)
	held, available, own := setOf(ad.held[q.Resource]), setOf(q.Available), ad.own(q.Resource)
	// A listing that falls within an allocation can make the kubelet offer those devices again.
	for _, id := range seen.listedBut(ad.suspect)[q.Resource] {
		delete(available, id)
	}
	ad.held[q.Resource] = nil
	for _, d := range offered {
		switch {
		case d.Resource != q.Resource || available[d.ID] || own[d.ID]:
		case held[d.ID]:
			ad.held[q.Resource] = append(ad.held[q.Resource], d.ID)
		default:
			return errors.New("it offers only some of the free devices; set its topologyManagerPolicy to none")
		}
	}
	for uid, p := range a.roster.Pods {
		switch {
		case uid == ad.request.UID || p.Grant == nil || !seen.hasLetGo(p, q.Resource, available):
		case p.IsOnlyAdmitted():
			// The kubelet rejected it after all, and the API server is yet to say so.
			a.releaseLocked(ctx, p)
		default:
			ad.leaving = append(ad.leaving, uid)
		}
	}
	return nil
}

// choose makes the pod's grant agree with what it has been given. The error is a
// *placement.Refusal only if the pod is to be rejected. After any error it holds nothing.
func (a *allocator) choose(ctx context.Context, ad *admission) (decide.Choice, error) {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	defer a.work.raise()
	if a.mode != enforcing {
		return decide.Choice{}, errors.New("berth stands by")
	}
	a.recoverLocked(ctx)
	p := a.roster.Admit(ad.sandbox(), time.Now())
	a.readManifestLocked(p)
	if !p.HasManifest() {
		return decide.Choice{}, errors.New("the pod has been deleted")
	}
	a.makeRoomLocked(ctx, p, nil)
	choice, err := a.chooseLocked(ctx, p, ad)
	if err == nil && choice.Deferred && a.roster.Lingering() {
		a.giveWayLocked(ctx, p)
		choice, err = a.chooseLocked(ctx, p, ad)
	}
	if err != nil {
		a.releaseLocked(ctx, p)
		return choice, err
	}
	before := p.Grant
	p.Grant = nil
	if !choice.Deferred {
		p.Grant = choice.Grant
	}
	if before == nil && p.Grant != nil {
		a.metrics.Admissions.Inc()
	}
	a.announceShortfallLocked(p, before, p.Grant)
	a.news.raise()
	return choice, nil
}

func (a *allocator) chooseLocked(ctx context.Context, p *roster.Pod, ad *admission) (decide.Choice, error) {
	var order decide.Order
	// The kubelet's list does not tell a deleted pod from one that has taken its name.
	leaving := slices.Concat(ad.leaving, a.roster.Lingerers())
	choice, err := a.engine.Choose(ctx, func(s *placement.State) decide.Admission {
		order = p.AdmissionOrder(s, a.termsLocked(), a.devices.choose, ad.given)
		return decide.Admission{Order: order, Container: ad.container, Resource: ad.resource, Taken: a.takenLocked(s, ad), Leaving: leaving}
	})
	refusal := decide.RefusalIn(err)
	if refusal == nil || order.Fault == nil && refusal.Reason != placement.UnexpectedAdmissionError && decide.Strict(a.engine.Idle().Policy(), &order.Request) {
		return choice, err
	}
	// Any other is left to the creation, which can report it and try again.
	return choice, errors.New(refusal.Error())
}

// takenLocked returns the devices of a state that the kubelet will not give to a pod.
func (a *allocator) takenLocked(s *placement.State, ad *admission) decide.Devices {
	taken := decide.CloneDevices(ad.held)
	for _, d := range s.AllDevices() {
		if !a.devices.offers(d) {
			taken[d.Resource] = append(taken[d.Resource], d.ID)
		}
	}
	// The checkpoint can be out of date, and the pod's own allocation cannot.
	for resource := range taken {
		taken[resource] = slices.DeleteFunc(taken[resource], ad.own(resource).has)
	}
	return taken
}
