package cluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

const twoNodes = "sockets=2,cores=8,threads=2,memory=33Gi"

func load(s *snapshot.Snapshot) *Cluster { return New(s, Claiming{}, func(string, int, int) {}) }

func with(idle *placement.State, edit func(*placement.Policy)) *placement.State {
	policy := *idle.Policy()
	edit(&policy)
	return ct.Must(idle.With(idle.Machine(), policy, idle.AllDevices()))
}

func unpinned(description string) *placement.State {
	return with(ct.Idle(description, placement.TopologyNone), func(p *placement.Policy) {
		p.CPU, p.Memory, p.ReservedMemory = placement.CPUNone, placement.MemoryNone, nil
	})
}

func strict(how decide.Placement, gpuNodes ...int) *ct.Machine {
	return ct.NewMachine("m", how, ct.Idle(twoNodes, placement.TopologySingleNode, gpuNodes...))
}

func sized(name string, cpus int) *corev1.Pod {
	return ct.Pod("ns/"+name, fmt.Sprintf("cpu=%d,memory=1Gi", cpus))
}

func edited(pod *corev1.Pod, edit func(*corev1.Pod)) *corev1.Pod {
	edit(pod)
	return pod
}

// bind puts a pod on a machine that has yet to list it.
func bind(m *ct.Machine, pod *corev1.Pod, phase corev1.PodPhase) *ct.Machine {
	pod.Spec.NodeName, pod.Status.Phase, m.Pods = m.Node.Name, phase, append(m.Pods, pod)
	return m
}

func TestWhy(t *testing.T) {
	wholeCores := with(ct.Idle(twoNodes, placement.TopologySingleNode), func(p *placement.Policy) { p.CPUOptions.FullPCPUsOnly = true })
	loose := ct.Idle(twoNodes, placement.TopologyBestEffort)
	following := strict(decide.Joint, 0, 1).Send(sized("a", 6))
	following.Rules.KubeletDevices = decide.KubeletDevices{Resources: []placement.Resource{ct.GPU}, Topology: placement.TopologyNone, Scope: placement.ContainerScope}
	left := ct.NewMachine("m", decide.Joint, loose).Send(sized("a", 4), sized("b", 6), sized("p", 4))
	if left.Pods = left.Pods[1:]; left.State.Apply(placement.Change{Pod: "ns-a"}) != nil {
		t.Fatal("the pod stays")
	}
	virtual := strict(decide.Joint).Send(sized("p", 2))
	virtual.Pods[0].Status.Conditions = []corev1.PodCondition{{Type: apiserver.Condition, Status: corev1.ConditionFalse, Reason: string(decide.RuntimeNotPinnable)}}
	for name, c := range map[string]struct {
		machine *ct.Machine
		waiting *corev1.Pod
		trouble Trouble
		cause   explain.Cause
		remedy  string
	}{
		"fragmented":    {strict(decide.Kubelet).Send(sized("a", 4), sized("b", 4), sized("p", 5)), nil, Refused, Fragmented, "ask for 4 CPUs instead of 5"},
		"too large":     {strict(decide.Kubelet).Send(sized("p", 9)), nil, Refused, TooLarge, "ask for 8 CPUs instead of 9"},
		"full":          {strict(decide.Kubelet).Send(ct.Pod("ns/a", "~cpu=12")), sized("p", 4), Waiting, Full, "remove ns/a"},
		"whole cores":   {ct.NewMachine("m", decide.Kubelet, wholeCores).Send(sized("p", 3)), nil, Refused, WholeCores, "ask for 2 CPUs instead of 3"},
		"room has come": {bind(strict(decide.Kubelet), edited(sized("p", 2), func(p *corev1.Pod) { p.Status.Reason = "OutOfcpu" }), corev1.PodFailed), nil, Refused, FitsNow, "create it again"},
		"not for room":  {strict(decide.Kubelet), sized("p", 2), Waiting, NotRoom, ""},
		"gated":         {strict(decide.Kubelet), edited(sized("p", 2), func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "g"}} }), Waiting, Gated, ""},
		"no machine":    {strict(decide.Kubelet), edited(sized("p", 2), func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"a": "b"} }), Waiting, NoMachine, ""},
		"stuck":         {bind(strict(decide.Joint).Send(sized("a", 4), sized("b", 4)), sized("p", 5), corev1.PodPending), nil, Stuck, Fragmented, "ask for 4 CPUs"},
		"devices":       {following, ct.Pod("ns/p", "cpu=2,memory=1Gi,"+ct.GPU+"=1"), Waiting, Devices, "let berth choose the devices"},
		"annotation":    {strict(decide.Joint), edited(sized("p", 2), func(p *corev1.Pod) { p.Annotations = map[string]string{"berth/cores": "hole"} }), Waiting, Annotation, ""},
		"burstable":     {strict(decide.Kubelet).Send(ct.Pod("ns/p", "cpu=2,memory=1Gi", "~cpu=100m")), nil, Unpinned, NotAsked, "64Mi of memory in container appx and set each container's limits to its requests; it would then get CPUs 1,9"},
		"fraction":      {strict(decide.Joint).Send(ct.Pod("ns/p", "cpu=1500m,memory=1Gi")), nil, Unpinned, Fraction, "ask for 2 CPUs instead of 1.5"},
		"policy none":   {ct.NewMachine("m", decide.Kubelet, unpinned(twoNodes)).Send(sized("p", 2)), nil, Unpinned, NoPolicy, ""},
		"split":         {ct.NewMachine("m", decide.Joint, loose).Send(sized("a", 4), sized("b", 6), sized("p", 4)), nil, Split, Fragmented, "ask for 2 CPUs instead of 4"},
		"split no more": {left, nil, Split, FitsNow, "create it again"},
		"wide by need":  {ct.NewMachine("m", decide.Joint, loose).Send(sized("p", 10)), nil, None, "", ""},
		"not pinnable":  {virtual, nil, Unpinned, Shortfall, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := ct.Snapshot([]*ct.Machine{c.machine})
			if c.waiting != nil {
				s.AddPod(c.waiting)
			}
			cluster := load(s)
			f := cluster.Why(ct.Must(cluster.FindPod("ns", "p")))
			if f.Trouble != c.trouble || (f.Diagnosis == nil) != (c.cause == "") || c.cause != "" && f.Cause != c.cause || !strings.Contains(fmt.Sprint(f.Remedies), c.remedy) {
				t.Errorf("got %s, %+v, %+v", f.Trouble, f.Diagnosis, f.Remedies)
			}
			if groups := cluster.Troubles(""); c.trouble != None && (len(groups) != 1 || groups[0].Cause != c.cause) || c.trouble == None && len(groups) > 0 {
				t.Errorf("with no pod named: %+v", groups)
			}
		})
	}
}

func TestAMachineIsBroughtIntoLineWithItsPods(t *testing.T) {
	free := func(m *ct.Machine, edit func(*snapshot.Snapshot)) (cpus int, source snapshot.Source) {
		s := ct.Snapshot([]*ct.Machine{m})
		edit(s)
		got := load(s).Machines[0]
		return got.State.FreeCPUs().Len(), got.Source
	}
	started := func(phase corev1.PodPhase) *ct.Machine { return bind(strict(decide.Kubelet), sized("new", 4), phase) }
	for name, c := range map[string]struct {
		machine *ct.Machine
		edit    func(*snapshot.Snapshot)
		free    int
		source  snapshot.Source
	}{
		"a listed pod is gone":    {strict(decide.Kubelet).Send(sized("a", 4)), func(s *snapshot.Snapshot) { s.Pods = nil }, 14, snapshot.Published},
		"a pod is on its way":     {started(corev1.PodPending), func(*snapshot.Snapshot) {}, 10, snapshot.Published},
		"one has long run unseen": {started(corev1.PodRunning), func(*snapshot.Snapshot) {}, 10, snapshot.Assumed},
		"it has booted since":     {strict(decide.Kubelet).Send(sized("a", 4)), func(s *snapshot.Snapshot) { s.Nodes[0].Status.NodeInfo.BootID = "next" }, 10, snapshot.Assumed},
		"it is withdrawn":         {strict(decide.Kubelet), func(s *snapshot.Snapshot) { s.Machines["m"].Object.Spec = nil }, 16, snapshot.Unknown},
		"it cannot be read":       {strict(decide.Kubelet), func(s *snapshot.Snapshot) { s.Machines["m"].Object.Status = []byte(`{"pods": [null]}`) }, 16, snapshot.Unknown},
		"no daemon keeps it":      {strict(decide.Kubelet).Send(sized("a", 4)), func(s *snapshot.Snapshot) { s.Machines["m"].Object.Status = nil }, 10, snapshot.Assumed},
	} {
		if cpus, source := free(c.machine, c.edit); cpus != c.free || source != c.source {
			t.Errorf("%s: %d CPUs are free, and it is %s", name, cpus, source)
		}
	}
}

func TestTheKubernetesNodesTotalsCount(t *testing.T) {
	for _, how := range []decide.Placement{decide.Joint, decide.Kubelet} {
		m := strict(how)
		m.Node.Status.Allocatable["example.com/licence"] = resource.MustParse("2")
		m.Node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("4")
		c := load(ct.Snapshot([]*ct.Machine{bind(m, ct.Pod("ns/a", "cpu=1,memory=1Gi,example.com/licence=1"), corev1.PodPending)}))
		for amounts, want := range map[string]int{"cpu=1,memory=1Gi,example.com/licence=1": 1, "cpu=1,memory=1Gi": 3, "example.com/absent=1": 0} {
			w := &Workload{newPod(ct.Pod("ns/p", amounts)).Again(), []string{"p"}}
			if got := ct.Must(c.Plan([]*Workload{w})).Workloads[0].Copies; got != want {
				t.Errorf("%s: %d copies of %s fit, want %d", how, got, amounts, want)
			}
		}
	}
}

func TestAMachineOfUnknownPolicyIsPromisedNoPinnedPod(t *testing.T) {
	s := ct.Snapshot([]*ct.Machine{strict(decide.Kubelet)})
	delete(s.Machines, "m")
	c := load(s)
	if got := c.survey(newPod(sized("p", 2)).Again()); got.Takers() > 0 || got.Refuse[0].Reason != PolicyUnknown {
		t.Errorf("%+v", got)
	}
	if got := c.survey(newPod(ct.Pod("ns/p", "~cpu=2")).Again()); len(got.Take) != 1 {
		t.Errorf("%+v", got)
	}
}

func TestTheLargestPodIsJustThat(t *testing.T) {
	for seed := range uint64(60) {
		dice := rand.New(rand.NewPCG(seed, 1))
		idle := with(ct.Idle(twoNodes, placement.TopologyPolicies()[1+seed%3]), func(p *placement.Policy) { p.CPUOptions.FullPCPUsOnly = seed%5 == 0 })
		m := ct.NewMachine("m", []decide.Placement{decide.Joint, decide.Kubelet}[seed%2], idle)
		for i := range 1 + dice.IntN(4) {
			m.Send(ct.Pod(fmt.Sprint("ns/p", i), fmt.Sprintf("%scpu=%d,memory=%dGi", []string{"", "", "~"}[dice.IntN(3)], 1+dice.IntN(5), 1+dice.IntN(14))))
		}
		admits := func(milli, bytes int64) bool {
			r := ct.Must(kube.Request(ct.Pod("ns/probe", fmt.Sprintf("cpu=%dm,memory=%d", milli, bytes))))
			return ct.Must(replay.Admit(m.State.Clone(), decide.New(m.Rules.Placement, nil), r)).Refusal == nil
		}
		largest := load(ct.Snapshot([]*ct.Machine{m})).Top()[0].Largest
		milli, bytes := largest[placement.CPU], largest[placement.Memory]
		if milli > 0 && (!admits(milli, bytes) || admits(milli, bytes+1<<20)) {
			t.Errorf("seed %d: %v is not the most memory", seed, largest)
		}
		for more := milli + 1000; more <= 16000; more += 1000 {
			if admits(more, leastMemory) {
				t.Errorf("seed %d: the largest is %v, but %d fit", seed, largest, more)
			}
		}
	}
}

func TestStranded(t *testing.T) {
	for want, m := range map[string]*ct.Machine{
		"map[]": strict(decide.Kubelet, 0, 1).Send(sized("a", 4), ct.Pod("ns/b", "~cpu=8")),
		"map[example.com/gpu:1 memory:15569256448]": strict(decide.Kubelet, 0, 1).Send(sized("a", 6)),
		"map[cpu:4000]": strict(decide.Joint).Send(ct.Pod("ns/a", "cpu=2,memory=15872Mi")),
	} {
		if got := fmt.Sprint(load(ct.Snapshot([]*ct.Machine{m})).Top()[0].Stranded); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestReconfigure(t *testing.T) {
	const kubelets, berths = "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, ", "{apiVersion: berth/v1, kind: Config, "
	m := ct.NewMachine("m", decide.Kubelet, ct.Idle(twoNodes, placement.TopologyBestEffort)).Send(sized("a", 3), sized("wide", 9))
	c := load(ct.Snapshot([]*ct.Machine{m}))
	for config, want := range map[string]string{
		kubelets + "topologyManagerPolicy: best-effort}":                 "[] false [] []",
		kubelets + "topologyManagerPolicy: single-numa-node}":            "[topologyManagerPolicy] false [] [ns/wide]",
		kubelets + `cpuManagerPolicyOptions: {full-pcpus-only: "true"}}`: "[full-pcpus-only] false [] [ns/a ns/wide]",
		kubelets + "memoryManagerPolicy: None}":                          "[memoryManagerPolicy reservedMemory] true [] []",
		kubelets + "kubeReserved: {cpu: '4'}}":                           "[reserved CPUs reserved CPU time] true [] []",
		berths + "reservedSystemCPUs: '0-1,8'}":                          "[placement reserved CPUs reserved CPU time] false [ReservedCPUs] []",
		kubelets + "systemReserved: {memory: 2Gi}}":                      "reservedMemory comes to 1Gi",
		kubelets + "topologyManagerScope: pods}":                         `did you mean "pod"`,
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		_, revisions, err := c.Reconfigure([]string{path})
		got := fmt.Sprint(err)
		if err == nil {
			var names, conflicts []string
			for _, setting := range revisions[0].Settings {
				names = append(names, setting.Name)
			}
			for _, conflict := range revisions[0].Conflicts {
				conflicts = append(conflicts, string(conflict.Kind))
			}
			got = fmt.Sprint(names, revisions[0].Drain, slices.Compact(conflicts), revisions[0].Refused)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", config, got, want)
		}
	}
}

func TestARefusalThatIsNotModelledGetsNoRemedy(t *testing.T) {
	const unexpected = "UnexpectedAdmissionError"
	m, want := strict(decide.Kubelet), map[string]explain.Cause{}
	for i, c := range []struct {
		reason, message string
		cause           explain.Cause
	}{
		{"OutOfephemeral-storage", "Pod was rejected: Node didn't have enough resource: ephemeral-storage", Unknown},
		{unexpected, "Allocate failed due to rpc error: code = Unavailable, which is unexpected", Unknown},
		{unexpected, "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices", Unknown},
		{unexpected, "", Unknown},
		{unexpected, "Allocate failed due to not enough cpus available to satisfy request: requested=2, available=1", FitsNow},
		{unexpected, "Allocate failed due to [memorymanager] failed to find the extended preferred hint", FitsNow},
	} {
		pod := sized(fmt.Sprint("p", i), 2)
		pod.Status.Reason, pod.Status.Message, want[pod.Name] = c.reason, c.message, c.cause
		bind(m, pod, corev1.PodFailed)
	}
	c := load(ct.Snapshot([]*ct.Machine{m}))
	for _, p := range c.Pods {
		if f := c.Why(p); f.Cause != want[p.Name] || (len(f.Remedies) > 0) != (f.Cause == FitsNow) || f.Reported.Message != p.Status.Message {
			t.Errorf("%s: %+v, %v", p, f.Diagnosis, f.Remedies)
		}
	}
	for _, g := range c.Troubles("") {
		for _, pod := range g.Pods {
			if g.Cause != want[pod.Name] {
				t.Errorf("%s is among the %s", pod.Name, g.Cause)
			}
		}
	}
	if _, err := c.Defrag(c.Pods[1].Again()); err == nil || c.Why(c.Pods[1]).Machines != nil || len(c.Unplaced()) != 3 {
		t.Errorf("a place is promised to %s: %v, %d", c.Pods[1], err, len(c.Unplaced()))
	}
}

func garble(pod *corev1.Pod) {
	pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers[0])
}

func TestAPodThatCannotBeReadKeepsWhatItHolds(t *testing.T) {
	s := ct.Snapshot([]*ct.Machine{strict(decide.Kubelet).Send(sized("a", 4))})
	garble(s.Pods[0])
	c := load(s)
	if m := c.Machines[0]; m.State.FreeCPUs().Len() != 10 || !m.Guessed() || !strings.Contains(fmt.Sprint(Assumptions(c.Machines, false)), "cannot read ns/a") {
		t.Errorf("%s is free; %v", m.State.FreeCPUs(), m.Notes)
	}
}

func TestAPodThatIsLeftOutIsNotCalledAbsent(t *testing.T) {
	m := bind(strict(decide.Kubelet), edited(sized("p", 2), func(p *corev1.Pod) { p.Status.Reason = "NodeAffinity" }), corev1.PodFailed)
	if _, err := load(ct.Snapshot([]*ct.Machine{m})).FindPod("ns", "p"); !strings.HasPrefix(fmt.Sprint(err), "ns/p has ended (NodeAffinity)") {
		t.Error(err)
	}
}
