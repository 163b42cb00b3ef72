package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/fewest"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// Place is where a setting is made.
type Place string

// The places.
const (
	InConfig     Place = "config"
	InAnnotation Place = "annotation"
	InFlag       Place = "flag"
)

// Setting is a field of the config, an annotation of the pod, or a flag of the job.
type Setting struct {
	In Place `json:"in"`
	// Name has a dot between a field and its key.
	Name string `json:"name"`
	// Value is empty if the setting is to be left out.
	Value string `json:"value"`
}

// switchOn is the value of an annotation that says yes, and of a flag that takes none.
const switchOn = "true"

// phrase is told what takes an annotation.
func (s Setting) phrase(annotated string) string {
	switch {
	case s.Value == "":
		return "leave out " + s.Name
	case s.In == InFlag && s.Value == switchOn:
		return "use " + s.Name
	case s.In == InFlag:
		return "use " + s.Name + " " + s.Value
	case s.In == InAnnotation && s.Value == switchOn:
		// Without quotes it would be no string to YAML.
		return fmt.Sprintf("annotate %s with %s: %q", annotated, s.Name, s.Value)
	case s.In == InAnnotation:
		return fmt.Sprintf("annotate %s with %s: %s", annotated, s.Name, s.Value)
	case strings.Contains(s.Name, "."):
		// The kubelet takes an option's value only as a string.
		return fmt.Sprintf("set %s: %q", s.Name, s.Value)
	}
	return fmt.Sprintf("set %s: %s", s.Name, s.Value)
}

// What a setting gives up. Settings are tried in the order of their sum.
const (
	costsWish       = 2
	costsOption     = 4
	costsAlignment  = 6
	costsMemoryPins = 12
	costsAllPins    = 30
	// A change for the whole machine costs a little more than the same for one pod.
	costsEveryone = 1

	mostSettings = 3
)

// option is a setting, and what it does to the policy or else to the request.
type option struct {
	Setting
	cost    int
	caution string
	policy  func(*placement.Policy)
	request func(*placement.Request)
}

// earlierPodsStay ends a remedy that would not have helped from the start.
const earlierPodsStay = ", with the earlier pods staying where they are"

func (h *search) relaxation() *Remedy {
	if !h.waiting.withinTotals(&h.request) && !h.anew.withinTotals(&h.request) {
		return nil
	}
	var inPlaceOnly *Remedy
	for _, options := range combinations(slices.Concat(h.podOptions(), h.configOptions())) {
		all, r := h.waiting, h.request
		var inConfig []option
		for _, o := range options {
			if o.policy != nil {
				inConfig = append(inConfig, o)
			} else {
				all = h.anew
				o.request(&r)
			}
		}
		all, valid := h.configured(all, inConfig)
		switch {
		case !valid || !h.admitsAll(all, r):
		case len(inConfig) == 0 || h.admitsFromTheStart(policyWith(h.state, inConfig), r):
			return h.newRelaxation(options)
		case inPlaceOnly == nil:
			inPlaceOnly = h.newRelaxation(options)
			if inPlaceOnly.Message += earlierPodsStay; h.History.Start == nil {
				return inPlaceOnly
			}
		}
	}
	return inPlaceOnly
}

func policyWith(s *placement.State, options []option) placement.Policy {
	policy := *s.Policy()
	for _, o := range options {
		o.policy(&policy)
	}
	return policy
}

// configured makes some settings on every host, if they are valid there.
func (h *search) configured(all Replicas, options []option) (_ Replicas, valid bool) {
	all.Hosts = slices.Clone(all.Hosts)
	for i := 0; i < len(all.Hosts) && len(options) > 0; i++ {
		host := &all.Hosts[i]
		if host.State = h.under(host.State, policyWith(host.State, options)); host.State == nil {
			return all, false
		}
	}
	return all, true
}

func (h *search) newRelaxation(options []option) *Remedy {
	remedy := &Remedy{Kind: Relax}
	annotated := "the pod"
	if h.replicas > 1 {
		annotated = "the pod template"
	}
	var phrases []string
	for _, o := range options {
		remedy.Settings, phrases = append(remedy.Settings, o.Setting), append(phrases, o.phrase(annotated)+o.caution)
	}
	remedy.Message = listed(phrases)
	// The state files name the policy that wrote them.
	if h.Audience == Kubelet && slices.ContainsFunc(options, func(o option) bool { return o.cost >= costsMemoryPins }) {
		remedy.Message += " (the kubelet must be drained for that)"
	}
	return remedy
}

// under returns the state under another policy, or nil if that is not valid.
func (h *search) under(s *placement.State, policy placement.Policy) *placement.State {
	if h.exhausted() {
		return nil
	}
	h.spendOnReplicas(4 + 16*copyCost(s))
	if h.Audience == Kubelet {
		if _, err := kubelet.Resolve(s.Machine(), policy); err != nil {
			return nil
		}
	}
	next, err := s.With(s.Machine(), policy, s.AllDevices())
	if err != nil {
		return nil
	}
	return next
}

// admitsFromTheStart replays the history, if there is one, under a policy.
func (h *search) admitsFromTheStart(policy placement.Policy, last placement.Request) bool {
	if h.History == nil {
		return true
	} else if h.History.Start == nil {
		return false
	}
	s := h.under(h.History.Start, policy)
	if s == nil {
		return false
	}
	again, events := replay.New(s, h.Placer, func(string) {}), h.History.Events
	replicas := h.waiting.Hosts[0].Pods
	for _, event := range events[:len(events)-1] {
		if slices.Contains(replicas, event.Request.UID) {
			continue
		}
		h.spend(trialCost(s, &event.Request))
		if _, err := again.Step(event); err != nil || h.exhausted() {
			return false
		}
	}
	return h.admitsAll(Replicas{Hosts: []Host{{State: s, Placer: h.Placer, Bound: h.replicas}}}, last)
}

// combinations returns the sets of a few options with different names, cheapest first.
func combinations(options []option) (sets [][]option) {
	for size := 1; size <= mostSettings; size++ {
		fewest.EachSubset(options, size, func(set []option) bool {
			// Options of one name stand side by side.
			for i := 1; i < len(set); i++ {
				if set[i].Name == set[i-1].Name {
					return true
				}
			}
			sets = append(sets, slices.Clone(set))
			return true
		})
	}
	cost := func(set []option) (sum int) {
		for _, o := range set {
			sum += o.cost
		}
		return sum
	}
	slices.SortStableFunc(sets, func(a, b []option) int { return cmp.Compare(cost(a), cost(b)) })
	return sets
}

func alignmentCost(policy placement.TopologyPolicy) int {
	return costsAlignment + len(placement.TopologyPolicies()) - 1 - slices.Index(placement.TopologyPolicies(), policy)
}

// looser returns the policies that admit more under the joint placement.
func looser(policy placement.TopologyPolicy) []placement.TopologyPolicy {
	switch policy {
	case placement.TopologySingleNode:
		return []placement.TopologyPolicy{placement.TopologyRestricted, placement.TopologyBestEffort}
	case placement.TopologyRestricted:
		return []placement.TopologyPolicy{placement.TopologyBestEffort}
	}
	return nil
}

func (h *search) podOptions() (options []option) {
	if h.Audience == Kubelet {
		return nil
	}
	add := func(applies bool, annotation, flag, value string, cost int, edit func(*placement.Request)) {
		if setting := h.podSetting(annotation, flag, value); applies && setting.Name != "" {
			options = append(options, option{Setting: setting, cost: cost, request: edit})
		}
	}
	type request = placement.Request
	intent, policy := h.request.Intent, h.state.Policy()
	add(h.wantsWholeCores(), "berth/cores", "--cores", string(placement.RoundUpCores), costsWish-1, func(r *request) { r.Intent.Cores = placement.RoundUpCores })
	add(intent.Cores != "", "berth/cores", "--cores", "", costsWish, func(r *request) { r.Intent.Cores = "" })
	add(intent.PCIe != "", "berth/pcie", "", "", costsWish, func(r *request) { r.Intent.PCIe = "" })
	add(intent.CoreKind != "", "berth/core-kind", "--core-kind", "", costsWish, func(r *request) { r.Intent.CoreKind = "" })
	add(intent.MemoryKind != "", "berth/memory-kind", "--memory-kind", "", costsWish, func(r *request) { r.Intent.MemoryKind = "" })
	add(intent.Isolated, decide.IsolatedKey, "--isolcpus", "", costsWish, func(r *request) { r.Intent.Isolated = false })
	if isolate, ok := h.isolatedOption(); ok {
		options = append(options, isolate)
	}
	add(!intent.Near.IsZero(), "", "--near", "", costsOption, func(r *request) { r.Intent.Near = idset.Set{} })
	add(intent.Topology != "", "berth/topology-policy", "--topology-policy", "", costsAlignment, func(r *request) { r.Intent.Topology = "" })
	for _, topology := range looser(cmp.Or(intent.Topology, policy.Topology)) {
		add(true, "berth/topology-policy", "--topology-policy", string(topology), alignmentCost(topology), func(r *request) { r.Intent.Topology = topology })
	}
	overridden := slices.ContainsFunc(h.request.Containers, func(c placement.Container) bool { return c.Pinning != "" })
	add(overridden, "berth/pinning", "", "", costsAllPins-1, func(r *request) { *r = withPinning(*r, "") })
	add(!h.StaysPinned, "berth/pinning", "--pinning", string(placement.PinNone), costsAllPins, func(r *request) { *r = withPinning(*r, placement.PinNone) })
	return options
}

func (h *search) podSetting(annotation, flag, value string) Setting {
	if h.Audience == Jobs {
		return Setting{InFlag, flag, value}
	}
	return Setting{InAnnotation, annotation, value}
}

func (h *search) isolatedOption() (_ option, applies bool) {
	return option{
		Setting: h.podSetting(decide.IsolatedKey, "--isolcpus", switchOn), cost: costsOption, request: h.askForIsolated,
		caution: " (the kernel spreads no threads over isolated CPUs, so the program must pin its own)",
	}, h.Audience != Kubelet && !h.request.Intent.Isolated && !h.state.Machine().Isolated.IsZero()
}

func (h *search) askForIsolated(r *placement.Request) {
	if r.Intent.Isolated = true; !r.Intent.AllowedCPUs.IsZero() {
		r.Intent.AllowedCPUs = r.Intent.AllowedCPUs.Union(h.Isolated)
	}
}

func (h *search) configOptions() (options []option) {
	add := func(applies bool, field, value string, cost int, edit func(*placement.Policy)) {
		if applies {
			options = append(options, option{Setting: Setting{InConfig, field, value}, cost: cost + costsEveryone, policy: edit})
		}
	}
	type policy = placement.Policy
	now, predicts := h.state.Policy(), h.Audience == Kubelet
	pods := int(h.state.Requested(placement.Pods)) + h.here
	add(now.MaxPods > 0 && pods > now.MaxPods, "maxPods", strconv.Itoa(pods), costsWish, func(p *policy) { p.MaxPods = pods })
	scope := placement.PodScope
	if now.Scope == scope {
		scope = placement.ContainerScope
	}
	add(len(h.request.Containers) > 1, "topologyManagerScope", string(scope), costsWish, func(p *policy) { p.Scope = scope })
	add(now.CPUOptions.FullPCPUsOnly, "cpuManagerPolicyOptions.full-pcpus-only", "false", costsOption, func(p *policy) { p.CPUOptions.FullPCPUsOnly = false })
	add(now.SeparateWideMemory && !predicts, "separateWideMemory", "false", costsOption, func(p *policy) { p.SeparateWideMemory = false })
	topologies := looser(now.Topology)
	if predicts && now.Topology != placement.TopologyNone {
		// Its hints can mislead the kubelet even under best-effort.
		topologies = append(topologies, placement.TopologyNone)
	}
	for _, topology := range topologies {
		add(true, "topologyManagerPolicy", string(topology), alignmentCost(topology), func(p *policy) { p.Topology = topology })
	}
	add(predicts && now.Memory == placement.MemoryStatic, "memoryManagerPolicy", string(placement.MemoryNone), costsMemoryPins,
		func(p *policy) { p.Memory = placement.MemoryNone })
	add(predicts && now.CPU == placement.CPUStatic && now.CPUOptions == placement.CPUOptions{}, "cpuManagerPolicy", string(placement.CPUNone), costsAllPins,
		func(p *policy) { p.CPU = placement.CPUNone })
	return options
}
