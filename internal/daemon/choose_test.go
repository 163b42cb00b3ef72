package daemon_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	nics = "a.io/nic"
	gpus = "a.io/gpu"

	chooseBoth    = "topologyManagerPolicy: single-numa-node\nchooseDevices: [a.io/nic, a.io/gpu]\n"
	kubeletChoice = `berth_kubelet_choices_total{resource="a.io/nic"}`
)

// chooserRig has a kubelet with four NICs and two GPUs on each node. An id is its node,
// a dash and a number. Node 0 offers 6 CPUs, and node 1 offers 8.
type chooserRig struct {
	*rig
	kubelet *runtimetest.DeviceKubelet
	plugins map[string]*plugintest.Plugin
}

func newChooserRig(t *testing.T, minor int) *chooserRig {
	r := &chooserRig{rig: newRig(t).withAPI(), plugins: map[string]*plugintest.Plugin{}}
	r.kubelet = runtimetest.StartDeviceKubelet(t, filepath.Join(r.Dir, "kubelet"), minor)
	r.options.KubeletDir, r.options.KubeletPluginDir = r.kubelet.Dir, r.kubelet.PluginDir
	r.options.KubeletConfigs = []string{filepath.Join(r.kubelet.Dir, "config.yaml")}
	r.configure(chooseBoth)
	for resource, count := range map[string]int{nics: 4, gpus: 2} {
		p := &plugintest.Plugin{Resource: resource}
		for i := range 2 * count {
			p.Devices = append(p.Devices, plugintest.Device(fmt.Sprintf("%d-%d", i/count, i%count), int64(i/count)))
		}
		r.plugins[resource] = p
	}
	return r
}

// eachKubelet runs a test under the oldest version, one with both Get and its faults, and the newest.
func eachKubelet(t *testing.T, test func(*chooserRig)) {
	t.Parallel()
	for _, minor := range []int{30, 34, 37} {
		t.Run(fmt.Sprint(minor), func(t *testing.T) { test(newChooserRig(t, minor)) })
	}
}

func (r *chooserRig) begin() *chooserRig {
	r.t.Helper()
	r.startPlugins()
	return r.restart()
}

func (r *chooserRig) startPlugins() {
	for resource, p := range r.plugins {
		r.plugins[resource] = (&plugintest.Plugin{Resource: resource, Devices: p.Devices, Prefer: p.Prefer}).
			Start(r.t, r.kubelet.PluginDir, filepath.Base(resource)+".sock")
	}
}

func (r *chooserRig) restart() *chooserRig {
	r.t.Helper()
	r.start()
	r.awaitFronts()
	return r
}

func (r *chooserRig) awaitFronts() {
	r.t.Helper()
	for resource := range r.plugins {
		r.awaitTrue("berth is asked", func() bool { return r.kubelet.Endpoint(resource).GetGetPreferredAllocationAvailable() })
		r.awaitMetric(fmt.Sprintf("berth_choosing_devices{resource=%q}", resource), 1)
	}
}

// wants is pod with a gibibyte for each container, and short names for the devices.
func wants(name string, words ...string) *corev1.Pod {
	spelt := strings.NewReplacer("nic=", nics+"=", "gpu=", gpus+"=", ":", ":memory=1Gi,")
	for i := range words {
		words[i] = spelt.Replace(words[i])
	}
	return pod(name, words...)
}

func (r *chooserRig) admit(p *corev1.Pod) {
	r.t.Helper()
	r.API.Put(p)
	r.check(r.kubelet.Admit(p))
}

func (r *chooserRig) wantRejected(p *corev1.Pod) {
	r.t.Helper()
	r.API.Put(p)
	if err := r.kubelet.Admit(p); err == nil || !strings.Contains(err.Error(), "berth: TopologyAffinityError") {
		r.t.Fatalf("the admission of %s ended with %v", p.Name, err)
	}
}

// run starts an admitted pod, and checks that each container has its memory and devices beside its CPUs.
func (r *chooserRig) run(p *corev1.Pod) *runtimetest.Sandbox {
	r.t.Helper()
	s := r.Sandbox(p)
	for i, spec := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		c := s.Start(spec.Name)
		node := c.Has().MemoryNodes
		if cpus := cpusOf(c); int64(cpus.Len()) != spec.Resources.Limits.Cpu().Value() || nodeOfCPUs(cpus) != node {
			r.t.Fatalf("%s/%s has %s", p.Name, spec.Name, view(c))
		}
		for _, id := range slices.Concat(r.kubelet.Given(p, spec.Name, nics), r.kubelet.Given(p, spec.Name, gpus)) {
			if id[:1] != node {
				r.t.Fatalf("%s/%s has %s, and device %s", p.Name, spec.Name, view(c), id)
			}
		}
		if i < len(p.Spec.InitContainers) && spec.RestartPolicy == nil {
			c.Exit(0)
		}
	}
	return s
}

func nodeOfCPUs(cpus idset.Set) string {
	ids := cpus.Slice()
	if ids[0]/8 != ids[len(ids)-1]/8 {
		return "both"
	}
	return fmt.Sprint(ids[0] / 8)
}

func (r *chooserRig) launch(p *corev1.Pod) *runtimetest.Sandbox {
	r.t.Helper()
	r.admit(p)
	return r.run(p)
}

func (r *chooserRig) remove(s *runtimetest.Sandbox) {
	s.Remove()
	r.kubelet.Forget(s.Pod)
}

func TestABurstGetsDevicesBesideFreeCPUs(t *testing.T) {
	eachKubelet(t, func(r *chooserRig) {
		r.begin()
		var burst []*corev1.Pod
		for i := range 7 {
			burst = append(burst, wants(fmt.Sprint("p", i), "app:cpu=2,nic=1"))
			r.API.Put(burst[i])
		}
		for _, p := range burst {
			r.check(r.kubelet.Admit(p))
		}
		r.restart()
		for _, p := range slices.Backward(burst) {
			r.run(p)
		}
		r.awaitMetric(kubeletChoice, 0)
		if calls := r.plugins[nics].Calls("Allocate"); len(calls) != len(burst) {
			r.t.Errorf("the plugin allocated %q", calls)
		}
	})
}

func TestEveryKindOfContainerGetsItsDevices(t *testing.T) {
	eachKubelet(t, func(r *chooserRig) {
		r.begin()
		for _, words := range []string{
			"a:cpu=7,nic=1,gpu=1 b:cpu=5,nic=1,gpu=1",
			"a:cpu=5,nic=1 b:cpu=7,nic=1",
			"init/i:cpu=1,nic=1 app:cpu=7,nic=1",
			"init/i:cpu=1,nic=1,gpu=1 app:cpu=8,nic=4,gpu=2",
			"init/i:cpu=1,nic=1 a:cpu=7,nic=1 b:cpu=5,nic=1",
			"init/i:cpu=1,nic=1 a:cpu=5,nic=1 b:cpu=7,nic=1",
			"init/i:cpu=1,nic=3 init/j:cpu=2,nic=2 a:cpu=4,nic=1 b:cpu=4,nic=2",
			"init/i:cpu=7,gpu=2 app:cpu=1",
			"sidecar/s:cpu=5,nic=1 init/i:cpu=1,nic=1 app:cpu=7,nic=2",
			"init/i:cpu=1,nic=2 sidecar/s:cpu=4,nic=1 app:cpu=4,nic=1,gpu=1",
		} {
			r.t.Log(words)
			r.remove(r.launch(wants("p", strings.Fields(words)...)))
		}
		r.awaitMetric(kubeletChoice, 0)
	})
}

func TestAnInitContainersDevicesStayTaken(t *testing.T) {
	eachKubelet(t, func(r *chooserRig) {
		r.begin().launch(wants("first", "init/i:cpu=7,gpu=2", "app:cpu=1"))
		r.restart().wantRejected(wants("far", "app:cpu=7,nic=1,gpu=1"))
		r.launch(wants("near", "app:cpu=2,nic=1,gpu=1"))
		r.awaitMetric(kubeletChoice, 0)
	})
}

func TestAPodWithoutRoomIsRejectedAtAdmission(t *testing.T) {
	eachKubelet(t, func(r *chooserRig) {
		r.begin().launch(wants("first", "app:cpu=5,nic=1"))
		r.launch(wants("second", "app:cpu=5,nic=1"))
		// The API server is not told of the rejection.
		r.wantRejected(wants("third", "app:cpu=4,nic=1"))
		r.launch(wants("fourth", "app:cpu=3,nic=1"))
		r.awaitMetric(`berth_refusals_total{reason="TopologyAffinityError"}`, 1)
		r.awaitMetric(kubeletChoice, 0)
	})
}

func TestAnUnpinnedPodsDevicesLieTogether(t *testing.T) {
	r := newChooserRig(t, 34).begin()
	for _, name := range []string{"first", "second"} {
		p := pod(name, "app:a.io/nic=3,a.io/gpu=2")
		r.admit(p)
		r.want(r.Run(p).Container("app"), "cpus=0-15")
		if ids := slices.Concat(r.kubelet.Given(p, "app", nics), r.kubelet.Given(p, "app", gpus)); slices.Min(ids)[0] != slices.Max(ids)[0] {
			t.Errorf("%s has %s", name, ids)
		}
	}
	r.wantRejected(pod("third", "app:a.io/nic=2"))
}

func TestAResourceThatBerthDoesNotChooseIsFollowed(t *testing.T) {
	r := newChooserRig(t, 34)
	r.configure("topologyManagerPolicy: single-numa-node\nchooseDevices: [a.io/nic]\n")
	r.plugins[gpus].Devices = r.plugins[gpus].Devices[2:]
	r.startPlugins()
	delete(r.plugins, gpus)
	r.restart()
	// The GPU is given before berth is asked, and after it.
	r.remove(r.launch(wants("before", "sidecar/s:cpu=5,gpu=1", "app:cpu=5,nic=1")))
	r.remove(r.launch(wants("after", "a:cpu=5,nic=1", "b:cpu=1,gpu=1")))
}

func TestAPodIsCreatedOnItsGrantWhileTheKubeletIsSilent(t *testing.T) {
	r := newChooserRig(t, 34).begin()
	p := wants("p", "init/i:cpu=1,nic=1", "app:cpu=7,nic=1")
	r.admit(p)
	r.kubelet.Stop()
	r.run(p)
}

func TestALoosePolicyRejectsNoPod(t *testing.T) {
	r := newChooserRig(t, 34)
	r.configure("chooseDevices: [a.io/nic, a.io/gpu]\n")
	r.begin().launch(wants("first", "app:cpu=5,nic=1"))
	r.launch(wants("second", "app:cpu=5,nic=1"))
	wide := wants("wide", "app:cpu=4,nic=1")
	r.admit(wide)
	if cpus := cpusOf(r.Run(wide).Container("app")); cpus.Len() != 4 {
		t.Errorf("it has CPUs %s", cpus)
	}
	r.awaitTold("wide", corev1.ConditionFalse, "TopologyAffinityError", "")
}

func TestPodsThatTheKubeletHasRejected(t *testing.T) {
	eachKubelet(t, func(r *chooserRig) {
		r.begin()
		// One fails a check after the device manager's, and the API server never hears.
		late := wants("late", "app:cpu=8,gpu=1")
		r.admit(late)
		r.kubelet.End(late)
		r.remove(r.launch(wants("next", "app:cpu=8,nic=1")))

		// One fails a check before it, which the API server hears of during the next admission.
		early, meant := wants("early", "app:cpu=1,nic=1"), wants("meant", "app:cpu=8,nic=1")
		r.API.Put(early)
		r.kubelet.End(early)
		r.API.SetLagging(true)
		r.API.SetPhase(early, corev1.PodFailed)
		r.API.Put(meant)
		admitted := make(chan error)
		go func() { admitted <- r.kubelet.Admit(meant) }()
		r.awaitTrue("the admission has begun", func() bool { return r.kubelet.Knows(meant) })
		r.API.SetLagging(false)
		r.check(<-admitted)
		r.run(meant)
		r.awaitMetric(kubeletChoice, 0)
	})
}

func TestTheKubeletChoosesForAPodThatBerthCannotTell(t *testing.T) {
	r := newChooserRig(t, 30)
	r.plugins[nics].Prefer = plugintest.Last
	r.begin()
	static := wants("static", "app:cpu=2,nic=1")
	r.check(r.kubelet.Admit(static))
	if ids := r.kubelet.Given(static, "app", nics); ids[0] != "1-3" {
		t.Errorf("it has %s, which the plugin does not prefer", ids)
	}
	r.awaitLog("the kubelet has pod default/static, which the API server has not shown")
	// Such a pod keeps berth neither from the next, nor from knowing its devices.
	r.wantRejected(wants("greedy", "app:cpu=7,nic=4"))
	r.run(static)
	r.awaitMetric(kubeletChoice, 1)
}

func TestAMirrorDoesNotSpeakForTheGrantThatItNames(t *testing.T) {
	r := newChooserRig(t, 34)
	r.begin()
	victim, static := wants("victim", "app:cpu=8,gpu=1"), wants("static", "app:cpu=2,nic=1")
	r.admit(victim)
	r.API.Put(mirrorOf(victim, wants("static", "app:cpu=2,nic=1")))
	r.check(r.kubelet.Admit(static))
	r.awaitMetric(kubeletChoice, 1)
	r.run(victim)
}

func TestAFailedStaticPodCostsNoOtherPodTheChoice(t *testing.T) {
	r := newChooserRig(t, 30)
	r.begin()
	static := wants("static", "app:cpu=2,nic=1")
	mirror := mirrorOf(static, wants("static", "app:cpu=2,nic=1"))
	mirror.Status.Phase = corev1.PodFailed
	r.API.Put(mirror)
	r.kubelet.End(static)
	r.admit(wants("next", "app:cpu=2,nic=1"))
	r.awaitMetric(kubeletChoice, 0)
}

func TestAKubeletThatAlignsDevicesKeepsTheChoice(t *testing.T) {
	r := newChooserRig(t, 34)
	r.kubelet.Aligns = true
	r.write(r.options.KubeletConfigs[0], "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ntopologyManagerPolicy: best-effort\n")
	r.begin().launch(wants("some", "app:cpu=2,nic=1"))
	r.launch(wants("rest", "app:cpu=2,nic=3"))
	r.awaitMetric(kubeletChoice, 2)
	r.awaitLog("it offers only some of the free devices")
	r.awaitLog("chooseDevices has little effect")
}

func TestAForcedReplacementIsNotRejected(t *testing.T) {
	eachKubelet(t, func(r *chooserRig) {
		r.begin().launch(wants("other", "app:cpu=6,gpu=1"))
		old := r.launch(wants("db", "app:cpu=8,nic=4"))
		r.API.Delete(old.Pod)
		// The kubelet hears of both only after another pod, which asks for as much.
		replacement := wants("db", "app:cpu=8,nic=4")
		r.API.Put(replacement)
		r.wantRejected(wants("between", "app:cpu=8,nic=4"))
		r.kubelet.Forget(old.Pod)
		next := r.launch(replacement)
		r.awaitTrue("the old pod has left its CPUs", func() bool { return !cpusOf(old.Container("app")).Overlaps(cpusOf(next.Container("app"))) })
		r.awaitMetric(kubeletChoice, 0)
	})
}

func TestAForcedReplacementMayBeTheFirstWithDevices(t *testing.T) {
	r := newChooserRig(t, 34).begin()
	r.launch(wants("other", "app:cpu=6,gpu=1"))
	old := r.launch(wants("db", "app:cpu=8"))
	r.API.Delete(old.Pod)
	r.kubelet.Forget(old.Pod)
	r.launch(wants("db", "app:cpu=8,nic=1"))
}

func TestADeletedPodKeepsItsCPUsFromADevicePodThatFits(t *testing.T) {
	r := newChooserRig(t, 34).begin()
	old := r.launch(wants("old", "app:cpu=2,nic=1"))
	had := cpusOf(old.Container("app"))
	r.API.Delete(old.Pod)
	r.launch(wants("next", "app:cpu=2,nic=1"))
	if g := must(r.manager().Snapshot()).Grant(placement.PodUID(old.Pod.UID)); g == nil || !g.CPUs().Equal(had) {
		t.Errorf("it had CPUs %s, and has %+v", had, g)
	}
}

func TestADeviceThatTheKubeletOffersAgainIsNotGivenTwice(t *testing.T) {
	r := newChooserRig(t, 33).begin()
	first, second := wants("first", "app:cpu=2,nic=1"), wants("second", "app:cpu=2,nic=1")
	r.admit(first)
	r.kubelet.LoseCount()
	r.admit(second)
	if ids := r.kubelet.Given(first, "app", nics); slices.Equal(ids, r.kubelet.Given(second, "app", nics)) {
		t.Fatalf("both pods have %s", ids)
	}
	r.run(first)
	r.run(second)
}

func TestChosenDevicesArePairedAndPreferred(t *testing.T) {
	r := newChooserRig(t, 34)
	machine, _, _ := r.Host.Machine()
	withPCI := *machine
	// Each switch has one GPU and two NICs, and the ids do not run in step.
	for _, resource := range []string{gpus, nics} {
		for i, d := range r.plugins[resource].Devices {
			bridge := map[string]int{gpus: i ^ 1, nics: i / 2}[resource]
			function := topology.PCIDevice{
				Address: topology.PCIAddress(fmt.Sprintf("0000:%02x:00.0", 0x40+len(withPCI.PCI))), Node: new(bridge / 2),
				Bridges: []topology.PCIAddress{topology.PCIAddress(fmt.Sprintf("0000:00:0%d.0", bridge)), topology.PCIAddress(fmt.Sprintf("0000:1%d:00.0", bridge))},
			}
			withPCI.PCI = append(withPCI.PCI, function)
			r.options.Devices = append(r.options.Devices, placement.Device{Resource: placement.Resource(resource), ID: placement.DeviceID(d.ID), PCI: function.Address})
		}
	}
	r.Host.SetMachine(&withPCI)
	r.plugins[nics].Prefer = plugintest.Last
	r.begin()
	pairs := map[string]string{}
	for i := range 4 {
		p := r.launch(wants(fmt.Sprint("p", i), "app:cpu=2,nic=1,gpu=1", "berth/pcie=switch")).Pod
		pairs[r.kubelet.Given(p, "app", gpus)[0]] = r.kubelet.Given(p, "app", nics)[0]
	}
	if want := map[string]string{"0-0": "0-3", "0-1": "0-1", "1-0": "1-3", "1-1": "1-1"}; !maps.Equal(pairs, want) {
		t.Errorf("GPUs and NICs are paired as %v, want %v", pairs, want)
	}
}

func TestTheConfigAndTheModeSayWhoChooses(t *testing.T) {
	r := newChooserRig(t, 34)
	r.checking()
	r.begin()
	awaitHandedBack := func() {
		t.Helper()
		r.awaitTrue("the plugin is asked", func() bool {
			options := r.kubelet.Endpoint(nics)
			return options != nil && !options.GetGetPreferredAllocationAvailable()
		})
	}
	r.configure("")
	awaitHandedBack()
	r.awaitLog("the kubelet chooses the devices of a.io/nic with no regard to free CPUs")
	unseen := wants("unseen", "app:cpu=2,nic=1")
	r.admit(unseen)

	r.configure(chooseBoth)
	r.awaitFronts()
	r.run(unseen)
	r.awaitMetric(kubeletChoice, 1)

	state := filepath.Join(r.kubelet.Dir, "cpu_manager_state")
	r.write(state, `{"policyName":"static"}`)
	awaitHandedBack()
	r.check(os.Remove(state))
	r.awaitFronts()
	r.stop()
	awaitHandedBack()
	if outages := r.kubelet.Outages(); outages > 0 {
		t.Errorf("the kubelet lost a resource %d times", outages)
	}
}

// need is CPUs, NICs and GPUs.
type need [3]int

// fitsOnSomeNodes tries every node for every container.
func fitsOnSomeNodes(free [2]need, containers []need) bool {
	if len(containers) == 0 {
		return true
	}
	for node := range free {
		left := free
		for i, amount := range containers[0] {
			left[node][i] -= amount
		}
		if slices.Min(left[node][:]) >= 0 && fitsOnSomeNodes(left, containers[1:]) {
			return true
		}
	}
	return false
}

func (r *chooserRig) free(running []*runtimetest.Sandbox) [2]need {
	free := [2]need{{6, 4, 2}, {8, 4, 2}}
	for _, s := range running {
		for _, c := range s.Containers() {
			if c.Running() {
				node := &free[cpusOf(c).Slice()[0]/8]
				node[0] -= cpusOf(c).Len()
				node[1] -= len(r.kubelet.Given(s.Pod, c.Name, nics))
				node[2] -= len(r.kubelet.Given(s.Pod, c.Name, gpus))
			}
		}
	}
	return free
}

// A pod is admitted exactly if it fits, and then starts beside its devices.
func TestHistoriesOfDevicePods(t *testing.T) {
	t.Parallel()
	for seed, minor := range []int{30, 33, 34, 36, 37, 37} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newChooserRig(t, minor).begin(), rand.New(rand.NewPCG(uint64(seed), 0))
			var running []*runtimetest.Sandbox
			for step := range 60 {
				if len(running) > 0 && random.IntN(5) < 2 {
					i := random.IntN(len(running))
					r.remove(running[i])
					running = slices.Delete(running, i, i+1)
				}
				words, lasting := randomDevicePod(random)
				p, free := wants(fmt.Sprint("p", step), slices.Clone(words)...), r.free(running)
				r.API.Put(p)
				err := r.kubelet.Admit(p)
				if fits := fitsOnSomeNodes(free, lasting); fits != (err == nil) {
					t.Fatalf("step %d: %q fits into %v: %v, but the admission ends with %v", step, words, free, fits, err)
				}
				if err != nil {
					r.API.SetPhase(p, corev1.PodFailed)
				}
				switch random.IntN(40) {
				case 0:
					r.restart()
				case 1:
					r.kubelet.Restart()
					r.startPlugins()
					r.awaitFronts()
				}
				if err == nil {
					running = append(running, r.run(p))
				}
			}
			r.awaitMetric(kubeletChoice, 0)
		})
	}
}

// randomDevicePod returns one whose init container, if it has one, needs no more than the next container.
func randomDevicePod(random *rand.Rand) (words []string, lasting []need) {
	word := func(name string, n need) string {
		return fmt.Sprintf("%s:cpu=%d,nic=%d,gpu=%d", name, n[0], n[1], n[2])
	}
	for i, name := range []string{"sidecar/s", "a", "b"}[random.IntN(3):] {
		n := need{1 + random.IntN(4), random.IntN(3), random.IntN(2)}
		if i == 0 {
			n[1] = max(n[1], 1)
		}
		if i == 0 && random.IntN(3) == 0 {
			words = append(words, word("init/i", need{1, 1 + random.IntN(n[1]), random.IntN(n[2] + 1)}))
		}
		words, lasting = append(words, word(name, n)), append(lasting, n)
	}
	return words, lasting
}
