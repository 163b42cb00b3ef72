package berth

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/engine/ledger/ledgertest"
	"github.com/berth/berth/placement"
)

func randomPod(random *rand.Rand, uid placement.PodUID) placement.Request {
	r := pod(uid)
	for i, role := range []placement.Role{placement.Init, placement.Sidecar, placement.App, placement.App} {
		if i == 3 || random.IntN(3) == 0 {
			c := app(fmt.Sprint("c", i), 1+random.Int64N(3), random.Int64N(5)/4)
			c.Role, c.Requests[placement.Memory] = role, []int64{1, 1, 2, 5, 17}[random.IntN(5)]*gi/2
			r.Containers = append(r.Containers, c)
		}
	}
	if random.IntN(6) == 0 {
		r.QoS = placement.Burstable
	}
	return r
}

// step makes one random call, as a caller with this runtime would.
func step(ctx context.Context, m *Manager, runtime *fakeRuntime, random *rand.Rand) error {
	uid := placement.PodUID(fmt.Sprint("pod", random.IntN(6)))
	at := slices.IndexFunc(runtime.Pods, func(r placement.Request) bool { return r.UID == uid })
	if at < 0 {
		// A caller that has no record of the pod may still have been granted it.
		r := randomPod(random, uid)
		if err := m.Release(uid); err != nil {
			return err
		}
		return runtime.run(ctx, m, r, r.Containers[0].Name)
	}
	r := runtime.Pods[at]
	next := slices.IndexFunc(r.Containers, func(c placement.Container) bool {
		return !slices.ContainsFunc(runtime.Containers, func(run Container) bool { return run.Pod == uid && run.Name == c.Name })
	})
	switch choice := random.IntN(6); {
	case choice == 0 && m.engine.Placement() == decide.Joint && next < 0:
		return grow(ctx, m, runtime, at)
	case choice == 1 || next < 0:
		runtime.remove(uid)
		return m.Release(uid)
	}
	for i := range runtime.Containers {
		if c := &runtime.Containers[i]; c.Pod == uid && r.Containers[decide.IndexOf(r.Containers, c.Name)].Role == placement.Init {
			c.State = Completed
		}
	}
	return runtime.run(ctx, m, r, r.Containers[next].Name)
}

func grow(ctx context.Context, m *Manager, runtime *fakeRuntime, at int) error {
	r := decide.CloneRequest(runtime.Pods[at])
	last := len(r.Containers) - 1
	r.Containers[last].Requests[placement.CPU] += 1000
	g, err := m.Resize(ctx, r)
	if err == nil {
		runtime.Pods[at] = r
		if c := runtime.container(runID(r.UID, r.Containers[last].Name)); r.QoS == placement.Guaranteed {
			c.CPUs, c.MemoryNodes = g.Containers[last].CPUs, g.Containers[last].MemoryNodes
		}
	}
	return err
}

// fewerIfShort shortens histories for the race detector. Each is still broken at every step.
func fewerIfShort(usual, short int) int {
	if testing.Short() {
		return short
	}
	return usual
}

func TestRestartChangesNoLaterDecision(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		options.DeviceAllocator = plugin(func(context.Context) error { return nil })
		for seed := range uint64(fewerIfShort(8, 4)) {
			options.Policy.Topology = placement.TopologyPolicies()[seed%4]
			options.Policy.Scope = []placement.Scope{placement.ContainerScope, placement.PodScope}[(seed+seed/4)%2]
			steady, disk := started(t, options), ledgertest.NewDisk(nil)
			runtimes := [2]fakeRuntime{}
			randoms := [2]*rand.Rand{rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 0))}
			for i := range fewerIfShort(60, 20) {
				restarted := must(start(options, Inventory{}, "linux", engine.Options{Storage: ledger.Options{Folder: disk.Process(), MinLog: 1}}))
				want, got := step(t.Context(), steady, &runtimes[0], randoms[0]), step(t.Context(), restarted, &runtimes[1], randoms[1])
				if !reflect.DeepEqual(got, want) || want != nil && !refused(want) || content(t, restarted) != content(t, steady) {
					t.Fatalf("seed %d, step %d: got %v, %s\nwant %v, %s", seed, i, got, content(t, restarted), want, content(t, steady))
				}
				restarted.Stop()
			}
		}
	})
}

// playOn plays a history until its end or the first failure.
func playOn(ctx context.Context, options Options, folder ledger.Folder, seed uint64, steps int) *fakeRuntime {
	runtime, random := &fakeRuntime{Inventory: Inventory{Complete: true}}, rand.New(rand.NewPCG(seed, 0))
	m, err := start(options, Inventory{}, "linux", engine.Options{Storage: ledger.Options{Folder: folder, MinLog: 1}})
	for ; steps > 0 && (err == nil || refused(err)); steps-- {
		err = step(ctx, m, runtime, random)
	}
	return runtime
}

// wantRunningWorkSafe checks that each running container has what it was
// acknowledged, and that none of it can be granted to anyone else.
func wantRunningWorkSafe(t *testing.T, when string, m *Manager, runtime *fakeRuntime) {
	t.Helper()
	var inUse idset.Set
	inventory := runtime.observed()
	seen := inventory.ByPod()
	for _, c := range runtime.Containers {
		if c.State != Running {
			continue
		}
		a, err := m.Assignment(c.Pod, c.Name)
		pinned := seen[c.Pod].Request.QoS == placement.Guaranteed
		// A growth that was stored but not acknowledged may stand.
		if err != nil || pinned && !c.CPUs.SubsetOf(a.Exclusive) || !c.MemoryNodes.SubsetOf(a.MemoryNodes) || !maps.EqualFunc(a.Devices, c.Devices, slices.Equal) {
			t.Fatalf("%s: %+v has %+v, %v\n%s", when, c, a, err, content(t, m))
		}
		if pinned {
			inUse = inUse.Union(c.CPUs)
		}
	}
	if free := must(m.Snapshot()).FreeCPUs(); free.Overlaps(inUse) {
		t.Fatalf("%s: CPUs %s can be granted while %s are in use", when, free, inUse)
	}
	must(m.Admit(t.Context(), placement.Request{UID: "next", QoS: placement.BestEffort, Containers: []placement.Container{{Name: "c"}}}))
	content(t, m)
}

func TestCrashLosesNoAcknowledgedGrant(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		options.DeviceAllocator = plugin(func(context.Context) error { return nil })
		random := rand.New(rand.NewPCG(1, 1))
		for fatal, steps := 1, 1; steps >= fatal-1; fatal++ {
			disk := ledgertest.NewDisk(nil)
			process := disk.Process()
			steps, process.Fault = 0, func(string) error {
				if steps++; steps == fatal {
					return ledgertest.ErrDead
				}
				return nil
			}
			runtime := playOn(t.Context(), options, process, 1, fewerIfShort(30, 12))
			for _, disk := range []*ledgertest.Disk{disk.AfterPowerLoss(random), disk} {
				m := startOn(t, options, Inventory{}, ledger.Options{Folder: disk.Process()})
				wantRunningWorkSafe(t, fmt.Sprint("crash at step ", fatal), m, runtime)
			}
		}
	})
}

func TestCutLedgerIsRebuiltFromWhatRuns(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		for seed := range uint64(fewerIfShort(4, 2)) {
			disk := ledgertest.NewDisk(nil)
			runtime := playOn(t.Context(), options, disk.Process(), seed, 2+12*int(seed))
			files := disk.Files()
			whole := files["ledger"]
			// The ledger's own tests show that all cuts within a line leave the same books.
			everyLength := seed == 0 && options.Placement == Joint && !testing.Short()
			for length := range whole {
				if !everyLength && !slices.Contains(whole[max(length-1, 0):min(length+2, len(whole))], '\n') {
					continue
				}
				files["ledger"] = whole[:length]
				m := startOn(t, options, runtime.Inventory, ledger.Options{Folder: ledgertest.NewDisk(files).Process()})
				wantRunningWorkSafe(t, fmt.Sprintf("seed %d, cut at %d", seed, length), m, runtime)
				if must(m.NeedsRebuild()) {
					t.Fatal("the loss is still marked after the rebuild")
				}
			}
		}
	})
}

func TestManagersRaceOnOneFolder(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		options = onDisk(t, options)
		var owners sync.Map
		var group sync.WaitGroup
		managers := make([]*Manager, 4)
		for i := range managers {
			managers[i] = startOn(t, options, Inventory{}, ledger.Options{MinLog: 1})
		}
		for worker := range 8 {
			group.Go(func() {
				for round := range fewerIfShort(10, 4) {
					uid := placement.PodUID(fmt.Sprint(worker, "-", round))
					if err := holdAlone(t.Context(), managers[worker%4], managers[round%4], uid, &owners); err != nil && !refused(err) {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
		if got := content(t, started(t, options)); got != "[]" {
			t.Errorf("left over: %s", got)
		}
	})
}

// holdAlone takes a grant from one Manager and gives it back to another.
func holdAlone(ctx context.Context, from, to *Manager, uid placement.PodUID, owners *sync.Map) error {
	g, err := from.Admit(ctx, pod(uid, app("c", 3, 0)))
	if err != nil {
		return err
	}
	for cpu := range g.CPUs().All() {
		if other, taken := owners.LoadOrStore(cpu, uid); taken {
			return fmt.Errorf("CPU %d is granted to %s and %s", cpu, uid, other)
		}
	}
	if err := to.AddContainer(uid, "c", runID(uid, "c")); err != nil {
		return err
	}
	for cpu := range g.CPUs().All() {
		owners.Delete(cpu)
	}
	return to.Release(uid)
}
