package scheduler

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/placement"
)

// gpuRig has machines with one GPU on each node, and claims that ask for one.
type gpuRig struct {
	*rig
	claims     map[string]*resourceapi.ResourceClaim
	writeFault error
}

func inGPURig(t *testing.T, options Options, how decide.Placement, policy placement.TopologyPolicy, machines string, test func(*gpuRig)) {
	inRig(t, options, func(r *rig) {
		for name := range strings.FieldsSeq(machines) {
			r.addMachine(name, how, policy, "boot")
		}
		g := &gpuRig{rig: r, claims: map[string]*resourceapi.ResourceClaim{}}
		g.list()
		test(g)
	})
}

func parse[T any](format string, args ...any) *T {
	object := new(T)
	return must(object, yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), object))
}

// list is for a new extender.
func (g *gpuRig) list() {
	g.inView(func(v *view) {
		g.e.claimAPI, v.claims.allocates = g, g.options.AllocateClaims
		v.claims.catalog.SetClass("gpu", parse[resourceapi.DeviceClass]("{metadata: {name: gpu}, spec: {extendedResourceName: example.com/gpu}}"))
		for name := range g.hosts {
			v.claims.catalog.SetSlice(name, parse[resourceapi.ResourceSlice](`{metadata: {name: %s}, spec: {driver: gpu, nodeName: %[1]s, pool: {name: %[1]s, resourceSliceCount: 1},
  devices: [{name: g0, attributes: {numaNode: {int: 0}}}, {name: g1, attributes: {numaNode: {int: 1}}}]}}`, name))
		}
		for _, claim := range g.claims {
			v.setClaimLocked(nameOf(claim), claim, time.Now())
		}
	})
}

func (g *gpuRig) editClaim(name string, edit func(*resourceapi.ResourceClaim)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	claim := g.claims[name].DeepCopy()
	if claim == nil {
		claim = parse[resourceapi.ResourceClaim](`{metadata: {name: %s, namespace: default},
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}}}`, name)
	}
	edit(claim)
	claim.ResourceVersion, g.claims[name] = claim.ResourceVersion+"+", claim
	g.showLocked(func(v *view) { v.setClaimLocked(nameOf(claim), claim, time.Now()) })
}

func (g *gpuRig) writeClaim(_ context.Context, w write, pod types.UID) (err error) {
	if g.writeFault != nil {
		return g.writeFault
	}
	g.editClaim(w.claim.Name, func(claim *resourceapi.ResourceClaim) {
		if claim.ResourceVersion != w.claim.ResourceVersion {
			err = errors.New("conflict")
		} else if claim.Status.Allocation = w.allocation; w.allocation != nil {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, allocate.AllocatedKey, string(pod))
		}
	})
	return err
}

// claiming makes a pod with a claim of its name.
func (g *gpuRig) claiming(name string, cpus int64, edits ...func(*corev1.Pod)) {
	g.editClaim(name, func(*resourceapi.ResourceClaim) {})
	g.sharing(name, cpus, name, edits...)
}

// give allocates "MACHINE/DEVICE" as another allocator would.
func (g *gpuRig) give(name, device string) {
	machine, device, _ := strings.Cut(device, "/")
	g.editClaim(name, func(claim *resourceapi.ResourceClaim) {
		claim.Status.Allocation = parse[resourceapi.AllocationResult](`{devices: {results: [{request: gpu, driver: gpu, pool: %s, device: %s}]},
  nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [%[1]s]}]}]}}`, machine, device)
	})
}

func (g *gpuRig) reserve(name string) {
	g.editClaim(name, func(claim *resourceapi.ResourceClaim) {
		claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: types.UID(name)}}
	})
}

func (g *gpuRig) wantDevice(name, want string) {
	g.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	got := ""
	if a := g.claims[name].Status.Allocation; a != nil {
		got = a.Devices.Results[0].Pool + "/" + a.Devices.Results[0].Device
	}
	if got != want {
		g.Fatalf("claim %s has %q, want %q", name, got, want)
	}
}

// wantRetry is for a filter that writes.
func (g *gpuRig) wantRetry(name, words, device string) {
	g.Helper()
	if got := g.ask(name); !strings.Contains(got.Error, words) {
		g.Fatalf("%s: got %+v, want an error with %q", name, got, words)
	}
	g.wantDevice(name, device)
}

// wantBound binds a pod that has passed, and checks the node of its CPUs.
func (g *gpuRig) wantBound(name, machine, nodes string) {
	g.Helper()
	g.reserve(name)
	if failure := g.askBind(name, machine); failure != "" {
		g.Fatal(failure)
	}
	g.admit(name)
	s := g.hosts[machine].state
	if got := s.Machine().NodesOf(s.Grant(placement.PodUID(name)).CPUs()).String(); got != nodes {
		g.Fatalf("%s lies on %s, want %s", name, got, nodes)
	}
	g.publish(machine)
}

var allocating = Options{AllocateClaims: true}

func TestDevicesAreChosenWithTheCPUs(t *testing.T) {
	for _, how := range []decide.Placement{decide.Joint, decide.Kubelet} {
		inGPURig(t, allocating, how, placement.TopologySingleNode, "m", func(g *gpuRig) {
			g.run("filler", 6, "m")
			g.claiming("a", 4)
			g.wantRetry("a", "now allocated on m", "m/g1")
			g.wantPassed("a", "m")
			g.wantBound("a", "m", "1")
		})
	}
}

func TestAPodWaitsForADeviceBesideFreeCPUs(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.run("filler", 6, "m")
		g.give("other", "m/g1")
		g.claiming("a", 4)
		if got := g.ask("a"); len(*got.NodeNames) > 0 || !strings.Contains(got.FailedNodes["m"], "TopologyAffinityError: needs 4 CPUs") {
			g.Fatalf("got %+v", got)
		}
		g.wantWoken(time.Minute)
		g.editClaim("other", func(claim *resourceapi.ResourceClaim) { claim.Status.Allocation = nil })
		g.wantWoken(time.Second, "a")
	})
}

func TestNoDeviceIsGivenTwice(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologyBestEffort, "m", func(g *gpuRig) {
		g.claiming("a", 1)
		g.claiming("b", 1, burstable)
		g.claiming("c", 1)
		g.writeFault = errors.New("denied")
		g.wantRetry("a", "denied", "")
		g.writeFault = nil
		g.lag(true)
		g.wantRetry("a", "now allocated", "m/g0")
		g.wantRetry("b", "now allocated", "m/g1")
		g.wantRetry("a", "lags", "m/g0")
		g.wantPassed("c")
		g.lag(false)
		g.restart()
		g.list()
		g.wantPassed("c")
		g.wantPassed("a", "m")
	})
}

func TestAnAllocationGivesWayToAnotherAllocators(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.claiming("a", 4)
		g.wantRetry("a", "now allocated", "m/g0")
		g.give("other", "m/g0")
		g.wantRetry("a", "not to be had", "")
		g.wantRetry("a", "now allocated", "m/g1")
		g.wantPassed("a", "m")
		g.give("late", "m/g1")
		g.reserve("a")
		if failure := g.askBind("a", "m"); !strings.Contains(failure, "not to be had") {
			g.Fatalf("the bind: %q", failure)
		}
	})
}

func TestARestartKeepsTheCPUsBesideAnAllocation(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.claiming("a", 6)
		g.wantRetry("a", "now allocated", "m/g0")
		g.restart()
		g.list()
		g.create("plain", 6)
		g.schedule("plain")
		g.wantPassed("a", "m")
		g.wantBound("a", "m", "0")
	})
}

func TestAnAllocationWithoutRoomOrPodIsWithdrawn(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.claiming("a", 6)
		g.wantRetry("a", "now allocated", "m/g0")
		g.run("intruder", 6, "m")
		g.wantPassed("a")
		g.wantDevice("a", "")
		g.wantWoken(time.Second, "a")
		g.wantRetry("a", "now allocated", "m/g1")
		g.after(time.Minute)
		g.wantDevice("a", "m/g1")
		g.delete("a")
		g.after(orphanTime + time.Second)
		g.wantDevice("a", "")
	})
}

func TestKubernetesChoiceIsFollowed(t *testing.T) {
	inGPURig(t, Options{}, decide.Joint, placement.TopologySingleNode, "l m", func(g *gpuRig) {
		// Of the two, only m has CPUs beside its first GPU.
		g.run("filler", 4, "l")
		g.run("light", 6, "m", burstable)
		g.claiming("a", 4)
		g.wantPassed("a", "m")
		g.wantDevice("a", "")
		// The promise goes by what was allocated, and not by the guess.
		g.give("a", "m/g1")
		g.wantBound("a", "m", "1")

		// No CPUs are free beside the one GPU that is left, which is no reason to refuse.
		g.give("other", "l/g1")
		g.claiming("b", 4)
		if got := g.ask("b", "l"); len(*got.NodeNames) != 1 {
			g.Fatalf("got %+v", got)
		}
		g.give("b", "l/g0")
		g.wantBound("b", "l", "1")
	})
}

func TestAClaimForExtendedResourcesIsFollowed(t *testing.T) {
	inGPURig(t, Options{}, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.create("a", 4, func(p *corev1.Pod) {
			resources := p.Spec.Containers[0].Resources
			resources.Limits["example.com/gpu"], resources.Requests["example.com/gpu"] = resource.MustParse("1"), resource.MustParse("1")
		})
		g.wantPassed("a", "m")
		g.give("a", "m/g1")
		g.edit("a", func(p *corev1.Pod) {
			p.Status.ExtendedResourceClaimStatus = parse[corev1.PodExtendedResourceClaimStatus]("{resourceClaimName: a, requestMappings: [{containerName: app, requestName: gpu}]}")
		})
		g.reserve("a")
		failure := g.askBind("a", "m")
		if promise := g.whole("a").Annotations[decide.PromiseKey]; failure != "" || !strings.Contains(promise, `"memoryNodes":"1"`) {
			g.Fatal(failure, promise)
		}
	})
}

func TestVictimsLieBesideAFreeDevice(t *testing.T) {
	inGPURig(t, Options{AllocateClaims: true, Preempt: true}, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.run("lowest", 5, "m", priority(1))
		g.run("low", 5, "m", priority(2))
		g.give("other", "m/g0")
		g.claiming("a", 4, priority(10))
		g.wantPassed("a")
		g.wantEvicted(time.Second, "low")
	})
}

// sharing makes a pod that uses a claim, which need not exist.
func (g *gpuRig) sharing(name string, cpus int64, claim string, edits ...func(*corev1.Pod)) {
	g.create(name, cpus, append(edits, func(p *corev1.Pod) {
		p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &claim}}
		p.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "gpu"}}
	})...)
}

// offer gives the claims one slice in place of machine m's.
func (g *gpuRig) offer(reach, devices string) {
	g.inView(func(v *view) {
		v.claims.catalog.SetSlice("m", parse[resourceapi.ResourceSlice](
			"{metadata: {name: m}, spec: {driver: gpu, %s, pool: {name: m, resourceSliceCount: 1}, devices: [%s]}}", reach, devices))
	})
}

func TestAPodLeavesASharedClaimToTheOneOnItsWay(t *testing.T) {
	for _, reach := range []string{"nodeName: m", "allNodes: true"} {
		inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
			g.offer(reach, "{name: g1, attributes: {numaNode: {int: 1}}}")
			g.run("filler", 6, "m")
			g.claiming("a", 6)
			g.sharing("b", 6, "a")
			g.wantRetry("a", "now allocated", "m/g1")
			if got := g.ask("b"); !strings.Contains(got.Error, "another pod is on its way") {
				g.Fatalf("%s: got %+v", reach, got)
			}
			g.wantPassed("a", "m")
			g.wantBound("a", "m", "1")
			g.wantPassed("b")
			g.wantDevice("a", "m/g1")
		})
	}
}

func TestASharedClaimThatIsLostIsWithdrawnByAnyPod(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.claiming("a", 1)
		g.sharing("b", 1, "a")
		g.wantRetry("a", "now allocated", "m/g0")
		g.give("other", "m/g0")
		if got := g.ask("b"); !strings.Contains(got.Error, "not to be had") {
			g.Fatalf("got %+v", got)
		}
		g.wantDevice("a", "")
	})
}

func TestAPodThatDoesNotComeBackLosesItsDevices(t *testing.T) {
	unschedulable := func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	}
	for name, c := range map[string]struct {
		then       func(*gpuRig)
		kept, lost time.Duration
	}{
		"silent":  {func(*gpuRig) {}, holdTime, orphanTime},
		"deleted": {func(g *gpuRig) { g.delete("a") }, orphanTime, 0},
		"refused": {func(g *gpuRig) { g.edit("a", unschedulable) }, orphanTime, 0},
		"refused, and then waiting for a volume": {func(g *gpuRig) {
			g.edit("a", unschedulable)
			g.wantPassed("a", "m")
		}, holdTime, orphanTime},
	} {
		t.Run(name, func(t *testing.T) {
			inGPURig(t, allocating, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
				g.run("filler", 6, "m")
				g.claiming("a", 6)
				g.wantRetry("a", "now allocated", "m/g1")
				g.after(orphanTime)
				c.then(g)
				g.after(c.kept - orphanTime/2)
				g.wantDevice("a", "m/g1")
				g.after(c.lost + orphanTime)
				g.wantDevice("a", "")
				g.claiming("b", 6)
				g.wantRetry("b", "now allocated", "m/g1")
			})
		})
	}
}

// wantBoundFreely binds a pod to m with no promise, so that the machine can follow its claims.
func (r *rig) wantBoundFreely(name string) {
	r.Helper()
	if failure := r.askBind(name, "m"); failure != "" || r.whole(name).Spec.NodeName != "m" || r.whole(name).Annotations[decide.PromiseKey] != "" {
		r.Fatalf("%s: %q, with %v", name, failure, r.whole(name).Annotations)
	}
}

func TestClaimsThatAreNotKnownStopNoPod(t *testing.T) {
	inGPURig(t, Options{}, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
		g.sharing("pinned", 4, "unseen")
		began := time.Now()
		if g.wantPassed("pinned", "m"); time.Since(began) > bindPatience {
			g.Errorf("the filter has waited %v", time.Since(began))
		}
		g.wantBoundFreely("pinned")

		g.offer("nodeName: m", `{name: remote}, {name: new, attributes: {pciBusID: {string: "0000:81:00.1"}}}`)
		for _, device := range []string{"remote", "new", "unlisted"} {
			g.claiming(device, 1)
			g.wantPassed(device, "m")
			g.give(device, "m/"+device)
			g.reserve(device)
			if device != "remote" {
				g.wantBoundFreely(device)
			} else if failure := g.askBind(device, "m"); failure != "" || g.whole(device).Annotations[decide.PromiseKey] == "" {
				g.Errorf("a device that lies nowhere has cost the promise: %q", failure)
			}
		}

		g.stop()
		g.e.ready = func() error { return errNotListed }
		g.sharing("shared", 4, "unseen", burstable)
		g.wantPassed("shared", "m")
		g.wantBoundFreely("shared")
	})
}
