package daemon_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// Each node has 7680Mi of memory and 512Mi of hugepages, and node 0 reserves 1Gi.
func memoryOn(node int, mi int64) placement.Block {
	return placement.Block{Resource: placement.Memory, Node: node, Bytes: mi << 20}
}

func pagesOn(node int, mi int64) placement.Block {
	return placement.Block{Resource: "hugepages-2Mi", Node: node, Bytes: mi << 20}
}

// charge says how much of node 0's memory a pod's cgroup uses.
func (r *rig) charge(s *runtimetest.Sandbox, mi int) {
	r.write(filepath.Join(r.Host.Dir, s.Cgroup, "memory.numa_stat"), fmt.Sprintf("hierarchical_anon=0 N0=%d N1=0\n", mi<<20/os.Getpagesize()))
}

func TestPodsAvoidMemoryInUse(t *testing.T) {
	r := newRig(t).start()
	r.check(r.Host.SetInUse(memoryOn(0, 6000), pagesOn(0, 512)))
	r.want(r.app("dpdk", "cpu=1,memory=100Mi,hugepages-2Mi=64Mi"), "cpus=8 mems=1")
	r.want(r.app("db", "cpu=2,memory=2Gi"), "cpus=10-11 mems=1")
	r.awaitMetric(`berth_in_use_bytes{numa_node="0",resource="memory"}`, (6000-1024)<<20)
	r.awaitMetric(`berth_largest_free{numa_node="0",resource="hugepages-2Mi"}`, 0)
}

func TestAPinnedPodsMemoryCountsOnce(t *testing.T) {
	r := newRig(t).withAPI()
	r.configure(oneNode)
	r.start()
	r.check(r.Host.SetInUse(memoryOn(1, 7000)))
	db := r.Run(pod("db", "app:cpu=2,memory=4Gi"))
	r.check(r.Host.SetInUse(memoryOn(0, 4000), memoryOn(1, 7000)))

	// The 4000Mi are another's, and db has yet to touch its own.
	r.charge(db, 0)
	next := r.Sandbox(pod("next", "app:cpu=2,memory=2Gi"))
	if _, err := next.Create("app", runtimetest.Creation{}); !strings.Contains(fmt.Sprint(err), "in use outside any grant: 2.5Gi of memory on node 0") {
		t.Errorf("the creation ended with %v", err)
	}
	r.charge(db, 3900)
	r.want(next.Start("app"), "cpus=4-5 mems=0")
}

func TestAForcedReplacementGetsItsPredecessorsMemory(t *testing.T) {
	r := newRig(t).withAPI()
	r.configure(oneNode)
	r.start().Run(pod("other", "app:cpu=8,memory=1Gi"))
	old := r.Run(pod("db", "app:cpu=6,memory=6Gi"))
	r.check(r.Host.SetInUse(memoryOn(0, 6000)))
	r.charge(old, 6000)
	r.API.Delete(old.Pod)
	r.want(r.app("db", "cpu=6,memory=6Gi"), "cpus=2-7 mems=0")
}

func TestMemoryInUseCanBeIgnored(t *testing.T) {
	r := newRig(t)
	r.configure("ignoreMemoryInUse: true\n")
	r.check(r.start().Host.SetInUse(memoryOn(0, 7000), pagesOn(0, 512)))
	r.want(r.app("db", "cpu=2,memory=2Gi"), "cpus=2-3 mems=0")
	r.want(r.app("dpdk", "cpu=2,memory=1Gi,hugepages-2Mi=64Mi"), "cpus=4-5 mems=0")
}

func TestAPodIsNotBoundAwayFromItsHugePages(t *testing.T) {
	r := newRig(t).withAPI().checking().start()
	r.check(r.Host.SetInUse(pagesOn(0, 512), pagesOn(1, 500)))
	app := r.app("dpdk", "cpu=2,memory=100Mi,hugepages-2Mi=64Mi")
	r.want(app, "cpus=2-3 mems=0-1")
	r.awaitTrue("the pod is told why", func() bool {
		conditions, _ := r.API.Told("dpdk")
		return len(conditions) == 1 && strings.Contains(conditions[0].Message, "in use outside any grant") && strings.Contains(conditions[0].Message, "hugetlbfs files")
	})
	// It is decided again at each check, but told nothing of small changes.
	r.awaitChecks()
	writes := len(r.API.Writes())
	r.check(r.Host.SetInUse(pagesOn(0, 512), pagesOn(1, 498), memoryOn(1, 300)))
	r.awaitChecks()
	if more := r.API.Writes()[writes:]; len(more) > 0 {
		t.Errorf("the API server got %q", more)
	}
	r.check(r.Host.SetInUse())
	r.awaitMetric(`berth_free{numa_node="0",resource="hugepages-2Mi"}`, (512-64)<<20)
}

func TestTheSchedulerKnowsWhatIsInUse(t *testing.T) {
	r := newRig(t).withAPI().publishing()
	r.configure(oneNode)
	r.start()
	r.saysNext("joint single-numa-node")
	r.check(r.Host.SetInUse(memoryOn(0, 6000), pagesOn(1, 512)))
	var object machinestate.MachineState
	r.awaitTrue("both are published", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return json.Unmarshal(r.text, &object) == nil && strings.Count(string(object.Status), `"bytes"`) == 2
	})
	r.says("joint single-numa-node")
	rules, idle, err := object.ReadSpec()
	r.check(err)
	_, held, err := object.ReadStatus(idle)
	r.check(err)

	// This is too little to be worth a write.
	r.check(r.Host.SetInUse(memoryOn(0, 6050), pagesOn(1, 512)))
	for i, amounts := range []string{"cpu=2,memory=3Gi,hugepages-2Mi=2Mi", "cpu=2,memory=3Gi"} {
		p := pod(fmt.Sprint("p", i), "app:"+amounts)
		c, err := r.Sandbox(p).Create("app", runtimetest.Creation{})
		for change, foreseen := range rules.Predictor().Outcomes(held, decide.Order{Request: must(kube.Request(p))}) {
			if (err != nil) != (i == 0) || (foreseen != nil) != (i == 0) {
				t.Fatalf("%s: the daemon says %v, and the scheduler %v", amounts, err, foreseen)
			} else if err == nil {
				c.Start()
				r.want(c, "cpus="+change.Grant.CPUs().String()+" mems=1")
			}
		}
	}
	r.saysNext("joint single-numa-node p1=8-9")
}
