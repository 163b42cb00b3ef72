package isolation

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
)

var allCPUs = idset.Range(0, 7)

// fakeHost dies, by a panic, once it has made a given number of writes.
type fakeHost struct {
	stored     []byte
	threads    []task
	masks      map[int]idset.Set
	files      map[string]idset.Set
	offline    idset.Set
	writesLeft int
}

var errKilled = errors.New("killed")

const (
	boundThread  = 2
	managedIRQ   = "/proc/irq/9/smp_affinity"
	neverKilled  = -1
	ordinaryTask = 3
)

func newFakeHost() *fakeHost {
	h := &fakeHost{masks: map[int]idset.Set{}, writesLeft: neverKilled, files: map[string]idset.Set{
		"/proc/irq/1/smp_affinity": allCPUs, "/proc/irq/2/smp_affinity": idset.Of(3), managedIRQ: idset.Of(2), newInterruptsFile: allCPUs,
	}}
	for _, cpus := range []idset.Set{allCPUs, idset.Of(2), allCPUs, idset.Of(3), idset.Range(3, 6)} {
		h.spawn(0, cpus)
	}
	return h
}

func (h *fakeHost) spawn(creator int, cpus idset.Set) int {
	pid := len(h.threads) + 1
	h.threads = append(h.threads, task{proc.ID{PID: pid, Start: uint64(pid)}, "task", pid, creator, pid == boundThread, allCPUs})
	h.masks[pid] = cpus
	return pid
}

func (h *fakeHost) write() {
	if h.writesLeft--; h.writesLeft == neverKilled {
		panic(errKilled)
	}
}

func (h *fakeHost) load() (*record, error) {
	r := newRecord()
	if h.stored == nil {
		return r, nil
	}
	return r, json.Unmarshal(h.stored, r)
}

func (h *fakeHost) store(r *record) (err error) {
	h.write()
	if h.stored = nil; len(r.Steering.Claims) > 0 {
		h.stored, err = json.Marshal(r)
	}
	return err
}

func (h *fakeHost) seesAllTasks() bool         { return true }
func (h *fakeHost) online() (idset.Set, error) { return allCPUs.Minus(h.offline), nil }
func (h *fakeHost) tasks() ([]task, error)     { return slices.Clone(h.threads), nil }
func (h *fakeHost) affinity(tid int) (idset.Set, error) {
	return h.masks[tid].Intersect(h.threads[tid-1].cpuset).Minus(h.offline), nil
}

func (h *fakeHost) steeringFiles() []string                     { return slices.Sorted(maps.Keys(h.files)) }
func (h *fakeHost) readSteering(file string) (idset.Set, error) { return h.files[file], nil }

// setAffinity drops offline CPUs, as Linux 6.1 does.
func (h *fakeHost) setAffinity(tid int, cpus idset.Set) error {
	if tid == boundThread {
		return errors.ErrUnsupported
	}
	h.write()
	h.masks[tid] = cpus.Intersect(allCPUs).Minus(h.offline)
	return nil
}

func (h *fakeHost) writeSteering(file string, cpus idset.Set) error {
	if file == managedIRQ {
		return errors.ErrUnsupported
	}
	h.write()
	h.files[file] = cpus
	return nil
}

// killedAfter applies a claim, and dies at the given write if it gets that far.
func (h *fakeHost) killedAfter(writes int, claim Claim) {
	defer func() {
		if cause := recover(); cause != nil && fmt.Sprint(cause) != errKilled.Error() {
			panic(cause)
		}
		h.writesLeft = neverKilled
	}()
	h.writesLeft = writes
	_, _ = apply(claim, h)
}

func TestReportsWhatStays(t *testing.T) {
	h := newFakeHost()
	own := h.spawn(1, idset.Of(2, 3))
	report, err := apply(Claim{Owner: "a", CPUs: idset.Of(2, 3), Spare: []int{own}}, h)
	if err != nil || report.MovedTasks != 4 || report.MovedInterrupts != 2 || report.KernelThreads != 1 || !slices.Equal(report.StuckInterrupts, []string{"9"}) {
		t.Errorf("got %+v, %v", report, err)
	}
	if _, err := apply(Claim{Owner: "b", CPUs: idset.Of(4)}, h); err != nil || h.masks[own].String() != "2-3" {
		t.Errorf("a second claim left the first owner on %s, %v", h.masks[own], err)
	}
}

func TestSteeringOnlyMovesNoTask(t *testing.T) {
	h := newFakeHost()
	masks, files := maps.Clone(h.masks), maps.Clone(h.files)
	for _, claim := range []Claim{{Owner: "a", CPUs: idset.Of(6, 7), SteeringOnly: true}, {Owner: "b", CPUs: idset.Of(5)}, {Owner: "b"}} {
		h.killedAfter(neverKilled, claim)
	}
	if irq := h.files["/proc/irq/1/smp_affinity"]; irq.String() != "0-5" || !maps.EqualFunc(h.masks, masks, idset.Set.Equal) {
		t.Errorf("the interrupt is on %s, and tasks on %v", irq, h.masks)
	}
	if h.killedAfter(neverKilled, Claim{Owner: "a"}); !maps.EqualFunc(h.files, files, idset.Set.Equal) || h.stored != nil {
		t.Errorf("left %v, and the record %s", h.files, h.stored)
	}
}

// inPod is the host as a pod sees it: its only task is 1, and runs in the shared pool.
type inPod struct{ *fakeHost }

func (inPod) seesAllTasks() bool               { return false }
func (inPod) affinity(int) (idset.Set, error)  { return idset.Of(0, 1), nil }
func (inPod) setAffinity(int, idset.Set) error { return nil }
func (inPod) tasks() ([]task, error) {
	return []task{{ID: proc.ID{PID: 1, Start: 99}, process: 1, cpuset: idset.Of(0, 1)}}, nil
}

func TestSteeringFromAPodKeepsTheHostsRecord(t *testing.T) {
	h := newFakeHost()
	h.masks[1] = idset.Range(0, 6)
	masks, files := maps.Clone(h.masks), maps.Clone(h.files)
	steer := func(cpus idset.Set) {
		if _, err := apply(Claim{Owner: "daemon", CPUs: cpus, SteeringOnly: true}, inPod{h}); err != nil {
			t.Fatal(err)
		}
	}
	steer(idset.Of(3))
	if irq := h.files["/proc/irq/2/smp_affinity"]; irq.String() != "0-2,4-7" {
		t.Errorf("the interrupt is on %s", irq)
	}
	h.killedAfter(neverKilled, Claim{Owner: "job", CPUs: idset.Of(4, 5)})
	steer(idset.Set{})
	if _, err := apply(Claim{Owner: "job"}, inPod{h}); !errors.Is(err, errOutOfSight) {
		t.Errorf("ending the host's claim from a pod: %v", err)
	}
	h.killedAfter(neverKilled, Claim{Owner: "job"})
	if !maps.EqualFunc(h.masks, masks, idset.Set.Equal) || !maps.EqualFunc(h.files, files, idset.Set.Equal) {
		t.Errorf("tasks are left on %v, and interrupts on %v", h.masks, h.files)
	}
}

func TestAContainerEndsItsOwnClaim(t *testing.T) {
	h := inPod{newFakeHost()}
	for _, claim := range []Claim{{Owner: "job", CPUs: idset.Of(1)}, {Owner: "job"}} {
		if _, err := apply(claim, h); err != nil {
			t.Fatal(err)
		}
	}
	if h.stored != nil {
		t.Errorf("left the record %s", h.stored)
	}
}

func TestKeepsChangesOfOthers(t *testing.T) {
	h := newFakeHost()
	h.killedAfter(neverKilled, Claim{Owner: "a", CPUs: idset.Of(2, 3)})
	h.masks[ordinaryTask], h.files["/proc/irq/1/smp_affinity"] = idset.Of(7), idset.Of(6)
	h.killedAfter(neverKilled, Claim{Owner: "a"})
	if task, irq := h.masks[ordinaryTask], h.files["/proc/irq/1/smp_affinity"]; task.String() != "7" || irq.String() != "6" {
		t.Errorf("the task is on %s and the interrupt on %s", task, irq)
	}
}

func TestPartitionEndsBeforeItsClaim(t *testing.T) {
	h := newFakeHost()
	h.killedAfter(neverKilled, Claim{Owner: "a", CPUs: idset.Of(4, 5)})
	h.killedAfter(neverKilled, Claim{Owner: "b", CPUs: idset.Of(6, 7)})
	h.masks[ordinaryTask] = idset.Range(0, 5)
	born := h.spawn(ordinaryTask, idset.Range(0, 5))
	h.killedAfter(neverKilled, Claim{Owner: "a"})
	if h.killedAfter(neverKilled, Claim{Owner: "b"}); !h.masks[ordinaryTask].Equal(allCPUs) || !h.masks[born].Equal(allCPUs) {
		t.Errorf("tasks are left on %v", h.masks)
	}
}

func TestTaskBornAsTheKernelResetsAffinities(t *testing.T) {
	h, usual, born := newFakeHost(), idset.Range(0, 5), 0
	h.masks[1] = usual // As under isolcpus=6-7.
	h.killedAfter(neverKilled, Claim{Owner: "a", CPUs: idset.Of(2, 3), Meanwhile: func() error {
		h.masks[1] = allCPUs.Minus(idset.Of(2, 3))
		born = h.spawn(1, h.masks[1])
		return nil
	}})
	if h.killedAfter(neverKilled, Claim{Owner: "a"}); !h.masks[1].Equal(usual) || !h.masks[born].Equal(usual) {
		t.Errorf("tasks are left on %v", h.masks)
	}
}

func TestTaskFollowsItsCpusetAfterwards(t *testing.T) {
	h := newFakeHost()
	cpuset := &h.threads[ordinaryTask-1].cpuset
	*cpuset = idset.Range(0, 4)
	h.killedAfter(neverKilled, Claim{Owner: "a", CPUs: idset.Of(4, 5)})
	*cpuset = idset.Range(0, 2)
	h.killedAfter(neverKilled, Claim{Owner: "a"})
	*cpuset = allCPUs
	if cpus, _ := h.affinity(ordinaryTask); !cpus.Equal(allCPUs) {
		t.Errorf("the task is left on %s", cpus)
	}
}

func TestHotplugMeanwhileIsUndoneToo(t *testing.T) {
	for name, offlineAtFirst := range map[string]idset.Set{"from before": idset.Of(5), "from later": {}} {
		h := newFakeHost()
		h.offline = offlineAtFirst
		h.killedAfter(neverKilled, Claim{Owner: "a", CPUs: idset.Of(4, 5).Minus(h.offline)})
		h.offline = idset.Of(5)
		h.killedAfter(neverKilled, Claim{Owner: "a", CPUs: idset.Of(4, 6)})
		h.offline = idset.Set{}
		if h.killedAfter(neverKilled, Claim{Owner: "a"}); !h.masks[ordinaryTask].Equal(allCPUs) {
			t.Errorf("with a CPU offline %s, a task is left on %s", name, h.masks[ordinaryTask])
		}
	}
}

// Claims come, change and go in any order, their processes are killed at any
// write, and tasks are born meanwhile.
func TestAnyHistoryIsUndone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newFakeHost()
		wantMasks, wantFiles := maps.Clone(h.masks), maps.Clone(h.files)
		owners := []string{"a", "b", "c"}
		claims := map[string]idset.Set{}
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			i := rapid.IntRange(0, 2).Draw(t, "owner")
			claim := Claim{Owner: owners[i], CPUs: idset.Range(2+2*i, 1+2*i+rapid.IntRange(0, 2).Draw(t, "cpus"))}
			claims[claim.Owner] = claim.CPUs
			h.killedAfter(rapid.IntRange(0, 12).Draw(t, "writes"), claim)
			creator := rapid.SampledFrom([]int{1, ordinaryTask}).Draw(t, "creator")
			wantMasks[h.spawn(creator, h.masks[creator])] = wantMasks[creator]
			h.killedAfter(neverKilled, claim)
			for _, cpus := range claims {
				for tid, mask := range h.masks {
					if tid != boundThread && (mask.Overlaps(cpus) || mask.IsZero()) {
						t.Fatalf("task %d is on %q while %s is isolated", tid, mask, cpus)
					}
				}
			}
		}
		for _, owner := range rapid.Permutation(owners).Draw(t, "order") {
			h.killedAfter(neverKilled, Claim{Owner: owner})
		}
		if !maps.EqualFunc(h.masks, wantMasks, idset.Set.Equal) || !maps.EqualFunc(h.files, wantFiles, idset.Set.Equal) || h.stored != nil {
			t.Fatalf("left %v and %v, want %v and %v; record %s", h.masks, h.files, wantMasks, wantFiles, h.stored)
		}
	})
}
