package allocate

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/fewest"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

var seeds = flag.Int("seeds", 12, "how many histories to try")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(c *Catalog, text string) error {
	return document.Read(strings.NewReader(text), "test", nil, func(v *document.Value) error {
		return c.Read(Source{Value: v, Kind: v.Get("kind").Hint(), Warn: func(string) {}})
	})
}

// world is a seeded machine with GPUs and NICs, and the oracle's own record of what is allocated.
type world struct {
	*rand.Rand
	text    string
	catalog *Catalog
	node    *corev1.Node
	state   *placement.State
	// names has each class's devices, and nodes their nodes.
	names map[string][]string
	nodes map[string]idset.Set
	held  map[placement.PodUID][]resourceapi.AllocationResult
}

func (w *world) oneIn(n int, text string) string {
	if w.IntN(n) == 0 {
		return text
	}
	return ""
}

func (w *world) add(text string) {
	w.text += "---\n" + text + "\n"
	if err := read(w.catalog, text); err != nil {
		panic(fmt.Sprint(err, "\n", text))
	}
}

func newWorld(seed int) *world {
	w := &world{
		Rand: rand.New(rand.NewPCG(uint64(seed), 0)), catalog: NewCatalog(), node: &corev1.Node{},
		names: map[string][]string{}, nodes: map[string]idset.Set{}, held: map[placement.PodUID][]resourceapi.AllocationResult{},
	}
	w.node.Name = "w"
	nodes := 2 + w.IntN(3)
	machine, _, err := topology.Load(fmt.Sprintf("sockets=%d,cores=%d,memory=64Gi", nodes, 6*nodes))
	policy := placement.DefaultPolicy()
	policy.Topology = []placement.TopologyPolicy{placement.TopologyBestEffort, placement.TopologyRestricted, placement.TopologySingleNode}[seed%3]
	if w.IntN(3) == 0 {
		policy.Scope = placement.PodScope
	}
	w.state = must(placement.NewState(must(machine, err), policy, nil))
	counters, shares := w.IntN(3) == 0, w.IntN(3) == 0
	for _, class := range []string{"gpu", "nic"} {
		w.add(fmt.Sprintf(`{kind: DeviceClass, metadata: {name: %s, uid: u}, spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}]}}`, class))
		var devices []string
		for i := range map[string]int{"gpu": 6, "nic": 4}[class] {
			name, node, extra := fmt.Sprint(class, i), w.IntN(nodes), w.oneIn(8, ", taints: [{key: hot, effect: NoSchedule}]")
			place := fmt.Sprintf(", resource.kubernetes.io/numaNode: {int: %d}", node)
			if w.names[class], w.nodes[name] = append(w.names[class], name), idset.Of(node); w.IntN(12) == 0 {
				place, w.nodes[name] = "", idset.Set{}
			}
			if class == "gpu" && counters {
				extra += fmt.Sprintf(", consumesCounters: [{counterSet: c%d, counters: {m: {value: %d}}}]", i%2, 1+w.IntN(2))
			} else if class == "nic" && shares {
				extra += ", allowMultipleAllocations: true, capacity: {rate: {value: 10, requestPolicy: {default: 4, validRange: {min: 1}}}}"
			}
			devices = append(devices, fmt.Sprintf("{name: %s, attributes: {t/name: {string: %[1]s}, t/root: {int: %d}, t/fabric: {int: %d}, t/big: {bool: %t}%s}%s}",
				name, 2*node+w.IntN(2), w.IntN(2), w.IntN(3) > 0, place, extra))
		}
		head := "{kind: ResourceSlice, metadata: {name: %s}, spec: {driver: %s, nodeName: w, pool: {name: w, resourceSliceCount: 2}, %s}}"
		w.add(fmt.Sprintf(head, class, class, "devices: ["+strings.Join(devices, ", ")+"]"))
		w.add(fmt.Sprintf(head, class+"-counters", class, "sharedCounters: [{name: c0, counters: {m: {value: 3}}}, {name: c1, counters: {m: {value: 3}}}]"))
	}
	return w
}

func (w *world) option() string {
	class := []string{"gpu", "gpu", "nic"}[w.IntN(3)]
	text := "deviceClassName: " + class + cmp.Or(w.oneIn(14, ", allocationMode: All"), w.oneIn(3, ", count: 2")) +
		w.oneIn(3, `, selectors: [{cel: {expression: 'device.attributes["t"].big'}}]`) + w.oneIn(4, ", tolerations: [{operator: Exists}]")
	if class == "nic" {
		text += w.oneIn(6, ", capacity: {requests: {rate: 7}}")
	}
	return text
}

func (w *world) newPod(name string) placement.Request {
	var claims, uses []string
	for claim, left := 0, 1+w.IntN(3); left > 0; claim++ {
		var requests []string
		for range 1 + w.IntN(min(left, 2)) {
			body := "exactly: {" + w.option() + w.oneIn(15, ", adminAccess: true") + "}"
			if w.IntN(6) == 0 {
				body = fmt.Sprintf("firstAvailable: [{name: a, %s}, {name: b, %s}]", w.option(), w.option())
			}
			uses = append(uses, fmt.Sprintf("{name: c%d, request: r%d}", claim, len(requests)))
			requests, left = append(requests, fmt.Sprintf("{name: r%d, %s}", len(requests), body)), left-1
		}
		constraint := cmp.Or(w.oneIn(5, "{matchAttribute: t/root}"), w.oneIn(3, "{matchAttribute: t/fabric}"), w.oneIn(4, "{distinctAttribute: resource.kubernetes.io/numaNode}"))
		w.add(fmt.Sprintf("{kind: ResourceClaimTemplate, metadata: {name: %s-%d, uid: u}, spec: {spec: {devices: {requests: [%s], constraints: [%s]}}}}",
			name, claim, strings.Join(requests, ", "), constraint))
		claims = append(claims, fmt.Sprintf("{name: c%d, resourceClaimTemplateName: %s-%[1]d}", claim, name))
	}
	container := func(name string) string {
		mine := slices.DeleteFunc(slices.Clone(uses), func(string) bool { return w.IntN(3) == 0 })
		return fmt.Sprintf("{name: %s, resources: {limits: {cpu: %d, memory: 1Gi}, claims: [%s]}}", name, 1+w.IntN(4)+3*(w.IntN(8)/7), strings.Join(mine, ", "))
	}
	text := fmt.Sprintf("{metadata: {name: %s}, spec: {resourceClaims: [%s], initContainers: [%s], containers: [%s%s]}}",
		name, strings.Join(claims, ", "), w.oneIn(5, container("init")), container("a"), w.oneIn(2, ", "+container("b")))
	w.text += "---\n" + text + "\n"
	return attached(w.catalog, text)
}

func attached(c *Catalog, text string) placement.Request {
	var pod corev1.Pod
	r := must(kube.Request(must(&pod, yaml.Unmarshal([]byte(text), &pod))))
	c.Attach(&pod, &r)
	return r
}

// pick is one request's option, and its devices.
type pick struct {
	claim int
	option
	devices []string
}

// accepts asks Kubernetes' allocator, with the objects as they were written, for just those devices.
func (w *world) accepts(r *placement.Request, picks []pick, idle bool) []resourceapi.AllocationResult {
	taken := structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	for _, allocations := range w.held {
		for _, a := range allocations {
			for _, result := range a.Devices.Results {
				switch id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device); {
				case idle || ptr.Deref(result.AdminAccess, false):
				case result.ShareID == nil:
					taken.AllocatedDevices.Insert(id)
				default:
					taken.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
					taken.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
				}
			}
		}
	}
	var pinned []*resourceapi.ResourceClaim
	for _, c := range claimsOf(r).list {
		pinned = append(pinned, &resourceapi.ResourceClaim{Spec: resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Constraints: c.spec.Devices.Constraints}}})
	}
	for _, p := range picks {
		if !p.all() {
			only := &resourceapi.CELDeviceSelector{Expression: `device.attributes["t"].name in ["` + strings.Join(p.devices, `", "`) + `"]`}
			p.Selectors = append(slices.Clip(p.Selectors), resourceapi.DeviceSelector{CEL: only})
		}
		pinned[p.claim].Spec.Devices.Requests = append(pinned[p.claim].Spec.Devices.Requests, p.request())
	}
	all := w.catalog.named(w.catalog.onNode["w"])
	allocator := must(structured.NewAllocator(context.Background(), features, taken, classLister{classes: w.catalog.classes}, all, expressions()))
	results, _ := allocator.Allocate(context.Background(), w.node, pinned)
	return results
}

// each visits every allocation with some options, which lack their devices.
func (w *world) each(r *placement.Request, picks []pick, next int, idle bool, visit func([]resourceapi.AllocationResult)) {
	switch {
	case next > 0 && w.accepts(r, picks[:next], idle) == nil:
	case next == len(picks):
		visit(w.accepts(r, picks, idle))
	case picks[next].all():
		w.each(r, picks, next+1, idle, visit)
	default:
		fewest.EachSubset(w.names[picks[next].DeviceClassName], int(picks[next].Count), func(devices []string) bool {
			picks[next].devices = devices
			w.each(r, picks, next+1, idle, visit)
			return true
		})
	}
}

// anchors returns the nodes of each container's devices.
func (w *world) anchors(r *placement.Request, allocations []resourceapi.AllocationResult) decide.Claimed {
	claimed := decide.Claimed{}
	for i, c := range claimsOf(r).list {
		for _, result := range allocations[i].Devices.Results {
			for _, use := range c.Uses {
				if strings.HasPrefix(result.Request, use.Request) && !ptr.Deref(result.AdminAccess, false) {
					claimed[use.Container] = claimed[use.Container].Union(w.nodes[result.Device])
				}
			}
		}
	}
	return claimed
}

// widthsOf returns the width of each unit that the policy judges, and their sum without the init containers.
func widthsOf(s *placement.State, g *placement.Grant, claimed decide.Claimed) (widths []int, sum int) {
	var pod idset.Set
	for i, c := range g.Request.Containers {
		nodes := s.Machine().NodesOf(g.Containers[i].CPUs).Union(g.Containers[i].MemoryNodes).Union(claimed[c.Name])
		if widths, pod = append(widths, nodes.Len()), pod.Union(nodes); c.Role != placement.Init {
			sum += nodes.Len()
		}
	}
	if s.Policy().Scope == placement.PodScope {
		return []int{pod.Len()}, pod.Len()
	}
	return widths, sum
}

// beside places a pod with fixed devices on its anchors, or returns nil.
func beside(s *placement.State, r placement.Request, claimed decide.Claimed) *placement.Grant {
	r = decide.CloneRequest(r)
	var devices []placement.Device
	for i, c := range r.Containers {
		r.Containers[i].FixedDevices = decide.Devices{}
		for node := range claimed[c.Name].All() {
			d := placement.Device{Resource: "fixed", ID: placement.DeviceID(fmt.Sprint(c.Name, node)), Nodes: idset.Of(node)}
			devices, r.Containers[i].FixedDevices["fixed"] = append(devices, d), append(r.Containers[i].FixedDevices["fixed"], d.ID)
		}
	}
	change, _ := joint.New().Place(must(s.With(s.Machine(), *s.Policy(), devices)), r)
	return change.Grant
}

// limits returns the least width of each unit on the idle machine.
func (w *world) limits(r *placement.Request, picks []pick) []int {
	idle, units := must(placement.NewState(w.state.Machine(), *w.state.Policy(), nil)), []placement.Request{*r}
	if idle.Policy().Scope == placement.ContainerScope {
		units = nil
		for _, c := range r.Containers {
			c.Role = placement.App
			units = append(units, placement.Request{UID: r.UID, QoS: r.QoS, Containers: []placement.Container{c}})
		}
	}
	limits := slices.Repeat([]int{99}, len(units))
	w.each(r, picks, 0, true, func(allocations []resourceapi.AllocationResult) {
		for i, unit := range units {
			if g := beside(idle, unit, w.anchors(r, allocations)); g != nil {
				_, width := widthsOf(idle, g, w.anchors(r, allocations))
				limits[i] = min(limits[i], width)
			}
		}
	})
	return limits
}

// best returns the first options with which the pod is admitted, and its least width with those, or 0.
func (w *world) best(r *placement.Request, picks []pick) (_ []pick, least int, limits []int) {
	var requests []*resourceapi.DeviceRequest
	var claims []int
	for i, c := range claimsOf(r).list {
		for j := range c.spec.Devices.Requests {
			requests, claims = append(requests, &c.spec.Devices.Requests[j]), append(claims, i)
		}
	}
	if next := len(picks); next < len(requests) {
		for _, o := range optionsOf(requests[next]) {
			if chosen, least, limits := w.best(r, append(picks, pick{claim: claims[next], option: o})); least > 0 {
				return chosen, least, limits
			}
		}
		return nil, 0, nil
	}
	if w.state.Policy().Topology == placement.TopologyRestricted {
		limits = w.limits(r, picks)
	}
	w.each(r, picks, 0, false, func(allocations []resourceapi.AllocationResult) {
		if g := beside(w.state, *r, w.anchors(r, allocations)); g != nil {
			if widths, sum := widthsOf(w.state, g, w.anchors(r, allocations)); within(widths, limits) && (least == 0 || sum < least) {
				least = sum
			}
		}
	})
	return picks, least, limits
}

func within(widths, limits []int) bool {
	for i := range limits {
		if widths[i] > limits[i] {
			return false
		}
	}
	return true
}

// check compares a grant with brute force, and returns its allocations.
func (w *world) check(t *testing.T, r *placement.Request, g *placement.Grant, picks []pick, least int, limits []int) (allocations []resourceapi.AllocationResult) {
	for _, a := range allocationsOf(g) {
		allocations = append(allocations, *a.AllocationResult)
	}
	for i := range picks {
		picks[i].devices = nil
		for _, result := range allocations[picks[i].claim].Devices.Results {
			if result.Request == picks[i].name {
				picks[i].devices = append(picks[i].devices, result.Device)
			}
		}
	}
	words := func(allocations []resourceapi.AllocationResult) string {
		var all []resourceapi.AllocationResult
		for _, a := range allocations {
			all = append(all, *a.DeepCopy())
			for i := range a.Devices.Results {
				all[len(all)-1].Devices.Results[i].ShareID = nil
			}
		}
		return string(must(yaml.Marshal(all)))
	}
	if ours, theirs := words(allocations), words(w.accepts(r, picks, false)); ours != theirs {
		t.Fatalf("berth allocates\n%s\nand Kubernetes, asked for those devices,\n%s\n%s", ours, theirs, w.text)
	}
	if widths, sum := widthsOf(w.state, g, w.anchors(r, allocations)); sum != least || !within(widths, limits) || g.Unproven {
		t.Fatalf("%s has the widths %v, and brute force %d in all, within %v\n%s\n%s", r, widths, least, limits, words(allocations), w.text)
	}
	return allocations
}

func TestAllocationsAreKubernetesOwnAndTheNarrowest(t *testing.T) {
	outcomes := map[placement.Reason]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(seed)
			site := w.catalog.Site(w.node, w.state.Machine())
			placer := Placer{Follower: decide.New(decide.Joint, decide.Limits{}), Site: func() *Site { return site }, Books: NewBooks()}
			for i := range 8 {
				if grants := w.state.Grants(); len(grants) > 0 && w.IntN(3) == 0 {
					gone := grants[w.IntN(len(grants))].Request.UID
					delete(w.held, gone)
					must(0, w.state.Apply(placer.Release(w.state, gone)))
				}
				r := w.newPod(fmt.Sprint("p", i))
				picks, least, limits := w.best(&r, nil)
				change, err := placer.Place(w.state, r)
				outcomes[decide.Reason(decide.RefusalIn(err))]++
				// Where a selector or a constraint fails with an error, kube-scheduler never gets past the pod.
				if decide.Reason(decide.RefusalIn(err)) == ClaimError && strings.Contains(err.Error(), "constraint would not be satisfied") {
					continue
				}
				if (err == nil) != (least > 0) {
					t.Fatalf("%s under %s, %s scope: got %v, and brute force the width %d\n%s", &r, w.state.Policy().Topology, w.state.Policy().Scope, err, least, w.text)
				}
				if err == nil {
					w.held[r.UID] = w.check(t, &r, change.Grant, picks, least, limits)
					must(0, cmp.Or(w.state.Apply(change), decide.EndInits(w.state, placer, change.Grant)))
				}
			}
		})
	}
	if t.Log(outcomes); outcomes[""] < *seeds || outcomes[placement.TopologyAffinityError] == 0 || outcomes[placement.OutOf("gpu")] == 0 {
		t.Errorf("the histories are too one-sided: %v", outcomes)
	}
}
