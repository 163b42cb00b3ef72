package decide

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
)

// Predictor says what another machine will make of a pod that is sent to it.
type Predictor struct {
	*Decider
	rules   Rules
	kubelet *kubelet.Placer
}

// Predictor returns one whose refusals have only a reason.
func (r Rules) Predictor() *Predictor { return r.predictor(joint.NewTerse(), kubelet.NewTerse()) }

// Explainer returns a Predictor whose refusals are for the owners of pods to read.
func (r Rules) Explainer() *Predictor { return r.predictor(joint.NewDiscreet(), kubelet.NewDiscreet()) }

// Narrator returns a Predictor whose refusals name every holder.
func (r Rules) Narrator() *Predictor { return r.predictor(joint.New(), kubelet.New()) }

func (r Rules) predictor(j *joint.Placer, k *kubelet.Placer) *Predictor {
	return &Predictor{newDecider(r.Placement, r.Limits, j, k), r, k}
}

// InvalidAnnotations returns what is left of a pod's intent when one of its annotations
// cannot be read, and the fault. A pod that would rather not run than run badly means
// that despite a slip elsewhere.
func InvalidAnnotations(annotations map[string]string, cause error) (intent placement.Intent, fault *placement.Refusal) {
	if asked := placement.TopologyPolicy(strings.TrimSpace(annotations[TopologyKey])); asked.Strict() {
		intent.Topology = asked
	}
	return intent, &placement.Refusal{Reason: InvalidAnnotation, Message: cause.Error()}
}

// Holds reports whether a machine would give a pod anything of its own.
func (r Rules) Holds(s *placement.State, request *placement.Request) bool {
	order := r.asRead(s, Order{Request: *request})
	return holds(s, &order.Request)
}

// IsStrict reports whether a machine refuses a pod that cannot have all that it is due.
func (r Rules) IsStrict(s *placement.State, order Order) bool {
	order = r.asRead(s, order)
	return Strict(s.Policy(), &order.Request)
}

func holds(s *placement.State, r *placement.Request) bool {
	var buffer [8]placement.Resource
	return PinsAny(s.Policy(), r) || slices.ContainsFunc(r.AppendResources(buffer[:0]), func(resource placement.Resource) bool {
		return len(s.Devices(resource)) > 0 && r.Effective(resource) > 0
	})
}

// asRead leaves out of an order what the machine passes over: annotations that it does
// not read or allow, and extended resources that are no device of its own.
func (r Rules) asRead(s *placement.State, order Order) Order {
	if r.Placement == Kubelet {
		return Order{Request: plain(order.Request)}
	}
	if fault := r.Limits.Check(&order.Request, nil); fault != nil && order.Fault == nil {
		order.Request, order.Fault = plain(order.Request), fault
	}
	order.Request = without(order.Request, func(resource placement.Resource) bool { return resource.IsDevice() && len(s.Devices(resource)) == 0 })
	return order
}

// plain returns a request as it would be without annotations.
func plain(r placement.Request) placement.Request {
	r.Intent = placement.Intent{}
	if slices.ContainsFunc(r.Containers, func(c placement.Container) bool { return c.Pinning != "" }) {
		r.Containers = slices.Clone(r.Containers)
		for i := range r.Containers {
			r.Containers[i].Pinning = ""
		}
	}
	return r
}

// without returns a request that asks for none of some resources.
func without(r placement.Request, unwanted func(placement.Resource) bool) placement.Request {
	var buffer [8]placement.Resource
	if !slices.ContainsFunc(r.AppendResources(buffer[:0]), unwanted) {
		return r
	}
	r = CloneRequest(r)
	dropped := func(resource placement.Resource, _ int64) bool { return unwanted(resource) }
	maps.DeleteFunc(r.PodLevel, dropped)
	maps.DeleteFunc(r.Overhead, dropped)
	for i := range r.Containers {
		maps.DeleteFunc(r.Containers[i].Requests, dropped)
	}
	return r
}

// Outcomes yields each answer that the machine may give to a new pod, the likeliest
// first. The change is zero for a pod that gets nothing. A pod that would run without
// the CPUs or memory that it is due counts as refused, as it does in a plan.
func (p *Predictor) Outcomes(s *placement.State, order Order) iter.Seq2[placement.Change, error] {
	return func(yield func(placement.Change, error) bool) {
		order := p.rules.asRead(s, order)
		switch r := &order.Request; {
		case order.Fault != nil && Strict(s.Policy(), r):
			yield(placement.Change{}, order.Fault)
		case !holds(s, r):
			yield(placement.Change{}, nil)
		case p.placement == Kubelet:
			p.kubelet.Outcomes(s, *r)(yield)
		case s.Grant(r.UID+DevicesSuffix) != nil:
			p.besideGiven(s, order, yield)
		case p.rules.KubeletDevices.choosesFor(r):
			p.follow(s, order, yield)
		default:
			yield(p.placeAsPromised(s, &order, *r))
		}
	}
}

// DevicesSuffix follows a pod's UID in that of a grant which stands for the devices that a
// kubelet has given to the pod, and that no grant of the pod holds.
const DevicesSuffix = "/devices"

// besideGiven leaves those devices with that grant, as the pod keeps them even if it is refused.
func (p *Predictor) besideGiven(s *placement.State, order Order, yield func(placement.Change, error) bool) {
	standIn := s.Grant(order.Request.UID + DevicesSuffix)
	trial := afterRelease(s, standIn.Request.UID)
	given := standIn.Containers[0].Devices
	order.Request = CloneRequest(order.Request)
	for resource, ids := range given {
		for i := range order.Request.Containers {
			c := &order.Request.Containers[i]
			if count := min(int(c.Requests[resource]), len(ids)); count > 0 && c.Role != placement.Init {
				if c.FixedDevices == nil {
					c.FixedDevices = Devices{}
				}
				c.FixedDevices[resource], ids = ids[:count], ids[count:]
			}
		}
	}
	for change, err := range p.Outcomes(trial, order) {
		for i := 0; change.Grant != nil && i < len(change.Grant.Containers); i++ {
			c := &change.Grant.Containers[i]
			c.Devices = CloneDevices(c.Devices)
			for resource, ids := range c.Devices {
				c.Devices[resource] = slices.DeleteFunc(ids, func(id placement.DeviceID) bool { return slices.Contains(given[resource], id) })
			}
		}
		if !yield(change, err) {
			return
		}
	}
}

func (p *Predictor) placeAsPromised(s *placement.State, order *Order, r placement.Request) (placement.Change, error) {
	placer := admittedPlacer{claimPlacer{p.joint, order.Claimed}}
	if grant := order.Promise.keep(placer, s, r); grant != nil {
		return placement.Change{Pod: r.UID, Grant: grant}, nil
	}
	return placer.Place(s, r)
}

func (k *KubeletDevices) choosesFor(r *placement.Request) bool {
	return slices.ContainsFunc(k.Resources, func(resource placement.Resource) bool { return r.Effective(resource) > 0 })
}

func (p *Predictor) follow(s *placement.State, order Order, yield func(placement.Change, error) bool) {
	k := &p.rules.KubeletDevices
	// Only the devices bear on its choice, and the state's other totals are not the kubelet's.
	asked := without(order.Request, func(resource placement.Resource) bool { return !slices.Contains(k.Resources, resource) })
	for chosen, err := range kubeletChoices(p.kubelet, s, asked, k.Topology, k.Scope) {
		var change placement.Change
		if err == nil {
			change, err = p.placeAsPromised(s, &order, Beside(order.Request, chosen))
		}
		if err == nil {
			addInitDevices(change.Grant, &order.Request, chosen)
		}
		if !yield(change, err) {
			return
		}
	}
}

// IsSure reports whether the answer to a pod cannot depend on when the machine comes to
// it, among other pods of which the same holds: it has a promise that no kubelet can upset.
func (p *Predictor) IsSure(order *Order) bool {
	return p.placement == Joint && order.Promise != nil && !p.rules.KubeletDevices.choosesFor(&order.Request)
}

// NeedsOnlyTotals reports whether a pod is admitted wherever the free resources lie.
func (p *Predictor) NeedsOnlyTotals(s *placement.State, r *placement.Request) bool {
	policy := s.Policy()
	if p.placement == Kubelet {
		return !policy.Topology.Strict() && policy.Memory == placement.MemoryNone
	}
	byKubelet := &p.rules.KubeletDevices
	return !Strict(policy, r) && !policy.SeparateWideMemory && r.Intent.PCIe == "" && (!byKubelet.Topology.Strict() || !byKubelet.choosesFor(r))
}

// Recall books a pod just as it was promised, and reports whether that is its due and still free.
// The kubelet's account of memory is then out of date; see Accounts.
func (p *Predictor) Recall(s *placement.State, order Order) bool {
	g := &placement.Grant{Request: p.rules.asRead(s, order).Request, Containers: order.Promise}
	if len(g.Containers) != len(g.Request.Containers) || lacksAny(s.Policy(), g) {
		return false
	}
	for i := range g.Containers {
		if exceeds(&g.Containers[i], &g.Request.Containers[i], g.Request.Intent.Cores != "") {
			return false
		}
	}
	for _, block := range g.AppendMemory(nil) {
		if block.Bytes > freeBytes(s, nil, block.Resource, block.Node) {
			return false
		}
	}
	return s.Apply(placement.Change{Pod: g.Request.UID, Grant: g}) == nil
}

// exceeds reports whether a container has more than it asks for. By cores, it may get more CPUs.
func exceeds(c *placement.ContainerGrant, spec *placement.Container, byCores bool) bool {
	left := maps.Clone(spec.Requests)
	if left == nil {
		left = placement.Amounts{}
	}
	if !byCores {
		left[placement.CPU] -= 1000 * int64(c.CPUs.Union(c.IdleCPUs).Len())
	}
	for _, block := range c.Memory {
		left[block.Resource] -= block.Bytes
	}
	for resource, ids := range c.Devices {
		left[resource] -= int64(len(ids))
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(left)), func(amount int64) bool { return amount < 0 })
}
