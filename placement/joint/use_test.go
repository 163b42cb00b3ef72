package joint_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

const hugeGi placement.Resource = "hugepages-1Gi"

// stateInUse has 8Gi of memory, 1Gi of it reserved, and 4 hugepages on each node. use gives each node's, in Gi.
func stateInUse(t *testing.T, how placement.TopologyPolicy, use ...[2]int64) *placement.State {
	t.Helper()
	nodes := len(use)
	machine, _, err := topology.Load(fmt.Sprintf("sockets=%d,cores=24,threads=1,memory=%dGi,hugepages-1Gi=%dGi", nodes, 12*nodes, 4*nodes))
	if err != nil {
		t.Fatal(err)
	}
	policy := placement.DefaultPolicy()
	policy.Topology = how
	var blocks []placement.Block
	for node, amounts := range use {
		policy.ReservedMemory = append(policy.ReservedMemory, placement.Block{Resource: placement.Memory, Node: node, Bytes: 1 << 30})
		blocks = append(blocks, placement.Block{Resource: placement.Memory, Node: node, Bytes: amounts[0] << 30},
			placement.Block{Resource: hugeGi, Node: node, Bytes: amounts[1] << 30})
	}
	s, err := placement.NewState(machine, policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s.WithUse(blocks)
}

func memoryRequest(uid placement.PodUID, memory, pages int64) placement.Request {
	return placement.Request{UID: uid, QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: 1000, placement.Memory: memory << 30, hugeGi: pages << 30}},
	}}
}

func TestOnlyWhatIsThereIsGranted(t *testing.T) {
	const loose, strict = placement.TopologyBestEffort, placement.TopologySingleNode
	for name, c := range map[string]struct {
		policy        placement.TopologyPolicy
		use           [][2]int64
		memory, pages int64
		want          string
	}{
		"use that is in nobody's way": {strict, [][2]int64{{4, 2}, {0, 0}}, 4, 2, "on 0 []"},
		"use within what is reserved": {strict, [][2]int64{{1, 0}, {0, 0}}, 7, 0, "on 0 []"},
		"hugepages":                   {strict, [][2]int64{{0, 3}, {0, 0}}, 1, 2, "on 1 []"},
		"memory":                      {loose, [][2]int64{{5, 0}, {0, 0}}, 4, 0, "on 1 []"},
		"no node has the memory":      {loose, [][2]int64{{5, 0}, {5, 0}}, 4, 0, "on 0-1 []"},
		"nor has the machine":         {loose, [][2]int64{{7, 0}, {7, 0}}, 4, 0, "on 0-1 [the machine is short of 2Gi of memory"},
		"a machine of one node":       {strict, [][2]int64{{7, 0}}, 4, 0, "on 0 [the machine is short of 3Gi of memory"},
		"strict": {
			strict, [][2]int64{{5, 1}, {6, 0}}, 4, 0,
			"node 1 has 2Gi; it would fit but for what is in use outside any grant: 4Gi of memory on node 0 and 5Gi of memory on node 1",
		},
		"hugepages are never lent": {loose, [][2]int64{{0, 4}}, 1, 1, "in use outside any grant: 4Gi of hugepages-1Gi on node 0"},
	} {
		t.Run(name, func(t *testing.T) {
			change, err := joint.New().Place(stateInUse(t, c.policy, c.use...), memoryRequest("pod", c.memory, c.pages))
			got := fmt.Sprint(err)
			if err == nil {
				got = fmt.Sprint("on ", change.Grant.Containers[0].MemoryNodes, " ", change.Grant.Notes)
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestUseLimitsGrowthAndMovesNothing(t *testing.T) {
	s, placer := stateInUse(t, placement.TopologySingleNode, [2]int64{0, 0}, [2]int64{0, 0}), joint.New()
	change, err := placer.Place(s, memoryRequest("pod", 4, 0))
	if err := errors.Join(err, s.Apply(change)); err != nil {
		t.Fatal(err)
	}
	s = s.WithUse([]placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 6 << 30}})
	for memory, refused := range map[int64]bool{3: false, 4: false, 5: true} {
		if _, err := placer.Revise(s, memoryRequest("pod", memory, 0)); strings.Contains(fmt.Sprint(err), "in use outside") != refused || !refused && err != nil {
			t.Errorf("to %dGi: %v", memory, err)
		}
	}
	if rooms := placer.Largest(s); rooms[0].MemoryBytes != 0 || rooms[1].MemoryBytes != 7<<30 {
		t.Errorf("the largest requests are %+v", rooms)
	}
	if offer := placer.Offers(s)[0]; offer.Free[placement.Memory] != 0 || offer.Idle[placement.Memory] != 7<<30 {
		t.Errorf("node 0 offers %+v", offer)
	}
}

// A pod with one container fits on one node exactly if some node really has what it needs.
func TestUseIsExactlyWhatIsMissing(t *testing.T) {
	random, placer := rand.New(rand.NewPCG(5, 6)), joint.New()
	for range 300 {
		use := make([][2]int64, 3)
		for i := range use {
			use[i] = [2]int64{random.Int64N(9), random.Int64N(5)}
		}
		s := stateInUse(t, placement.TopologySingleNode, use...)
		free := make([][2]int64, len(use))
		for i := range use {
			free[i] = [2]int64{8 - max(use[i][0], 1), 4 - use[i][1]}
		}
		for pod := range 4 {
			memory, pages, fits := 1+random.Int64N(4), random.Int64N(3), false
			for _, room := range free {
				fits = fits || memory <= room[0] && pages <= room[1]
			}
			r := memoryRequest(placement.PodUID(fmt.Sprint(pod)), memory, pages)
			change, err := placer.Place(s, r)
			blind, blindErr := placer.Place(s.WithUse(nil), r)
			if fits != (err == nil) || strings.Contains(fmt.Sprint(err), "in use outside") != (!fits && blindErr == nil) {
				t.Fatalf("%dGi and %d pages in %v: %v", memory, pages, free, err)
			}
			if !fits {
				continue
			}
			if !s.BooksInUse(blind.Grant) && !reflect.DeepEqual(blind, change) {
				t.Fatalf("use that is not in its way has moved %+v to %+v", blind.Grant, change.Grant)
			}
			room := &free[change.Grant.Containers[0].MemoryNodes.Min()]
			if room[0], room[1] = room[0]-memory, room[1]-pages; min(room[0], room[1]) < 0 || errors.Join(s.Apply(change), s.Verify()) != nil {
				t.Fatalf("%+v leaves %v", change.Grant, free)
			}
		}
	}
}
