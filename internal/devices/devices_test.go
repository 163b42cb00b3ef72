package devices

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

const gpu, nic placement.Resource = "example.com/gpu", "example.com/nic"

// The example machine has a GPU and a NIC under each of four switches, two to a node.
var addresses = map[placement.Resource][]string{
	gpu: {"0000:19:00.0", "0000:3a:00.0", "0000:9a:00.0", "0000:ba:00.0"},
	nic: {"0000:1a:00.0", "0000:3b:00.0", "0000:9b:00.0", "0000:bb:00.0"},
}

func exampleMachine(t *testing.T) *topology.Machine {
	t.Helper()
	machine, _, err := topology.Load(filepath.Join("..", "..", "examples", "machine.json"))
	if err != nil {
		t.Fatal(err)
	}
	return machine
}

func TestWhereADeviceIs(t *testing.T) {
	machine := exampleMachine(t)
	for _, c := range []struct {
		offered, listed placement.Device
		want            string
	}{
		{offered: placement.Device{ID: "0000:9a:00.0"}, want: "0000:9a:00.0 on 1"},
		{offered: placement.Device{ID: "9A:00.0"}, want: "0000:9a:00.0 on 1"},
		{offered: placement.Device{ID: "card-0000_19_00_0-slice3"}, want: "0000:19:00.0 on 0"},
		{offered: placement.Device{ID: "0001:9a:00.0"}, want: " on "},
		{offered: placement.Device{ID: "0000:77:00.0"}, want: " on "},
		{offered: placement.Device{ID: "GPU-ab9a-00-0c1d"}, want: " on "},
		{offered: placement.Device{ID: "0000:9a:00.0", Nodes: idset.Of(0, 1)}, want: "0000:9a:00.0 on 0-1"},
		{offered: placement.Device{ID: "0000:9a:00.0", Nodes: idset.Of(7)}, want: "0000:9a:00.0 on 1"},
		{offered: placement.Device{ID: "x"}, listed: placement.Device{PCI: "0000:ba:00.0"}, want: "0000:ba:00.0 on 1"},
		{offered: placement.Device{ID: "x"}, listed: placement.Device{Nodes: idset.Of(1)}, want: " on 1"},
		{offered: placement.Device{ID: "x", Nodes: idset.Of(0)}, listed: placement.Device{Nodes: idset.Of(1)}, want: " on 0"},
	} {
		c.offered.Resource, c.listed.Resource, c.listed.ID = gpu, gpu, c.offered.ID
		unplugged := placement.Device{Resource: gpu, ID: "unplugged"}
		all := Sources{gpu: {Devices: []placement.Device{c.offered}}}.Devices(machine, []placement.Device{c.listed, unplugged})
		if got := fmt.Sprint(all[0].PCI, " on ", all[0].Nodes); got != c.want || len(all) != 1 {
			t.Errorf("%+v with %+v: got %q and %d devices, want %q", c.offered, c.listed, got, len(all), c.want)
		}
	}
}

// closeness is what placement cares about: the nodes, and how many devices of the
// rarer kind have a partner under their switch.
func closeness(s *placement.State, g *placement.Grant) (nodes string, pairs int) {
	var counts [2]int
	under := map[topology.PCIAddress]map[placement.Resource]int{}
	for resource, ids := range g.Containers[0].Devices {
		for _, id := range ids {
			stock, _ := s.Device(resource, id)
			counts[stock.Nodes.Min()]++
			bridge := FindPCI(s.Machine(), stock.PCI).Bridges[1]
			if under[bridge] == nil {
				under[bridge] = map[placement.Resource]int{}
			}
			under[bridge][resource]++
		}
	}
	for _, kinds := range under {
		pairs += min(kinds[gpu], kinds[nic])
	}
	return fmt.Sprint(counts), pairs
}

func TestNoAnswerOfAPluginWorsensAGrant(t *testing.T) {
	machine, dice, sources := exampleMachine(t), rand.New(rand.NewPCG(8, 1)), Sources{}
	for resource, functions := range addresses {
		supply := &Supply{}
		for i := range 3 * len(functions) {
			supply.Devices = append(supply.Devices, placement.Device{Resource: resource, ID: placement.DeviceID(fmt.Sprint(functions[i/3], "-", i%3))})
		}
		supply.Prefer = func(_ context.Context, available, _ []placement.DeviceID, _ int) (answer []placement.DeviceID, _ error) {
			for range dice.IntN(8) {
				answer = append(answer, available[dice.IntN(len(available))], supply.Devices[dice.IntN(len(supply.Devices))].ID, "invented")
			}
			return answer, nil
		}
		sources[resource] = supply
	}
	swaps := 0
	for round := range 100 {
		s, err := placement.NewState(machine, placement.DefaultPolicy(), sources.Devices(machine, nil))
		for pod := 0; err == nil; pod++ {
			request := placement.Request{UID: placement.PodUID(fmt.Sprint(pod)), QoS: placement.Burstable, Containers: []placement.Container{
				{Name: "c", Requests: placement.Amounts{gpu: 1 + dice.Int64N(4), nic: 1 + dice.Int64N(3)}},
			}}
			change, refusal := joint.New().Place(s, request)
			if refusal != nil {
				break
			}
			preferred, _ := sources.Prefer(t.Context(), s, change.Grant, nil)
			nodes, pairs := closeness(s, change.Grant)
			if gotNodes, gotPairs := closeness(s, preferred); gotNodes != nodes || gotPairs < pairs {
				t.Fatalf("round %d: %v became %v", round, change.Grant.Containers[0].Devices, preferred.Containers[0].Devices)
			}
			if !slices.Equal(preferred.Containers[0].Devices[gpu], change.Grant.Containers[0].Devices[gpu]) {
				swaps++
			}
			if err = s.Apply(placement.Change{Pod: request.UID, Grant: preferred}); err == nil {
				err = s.Verify()
			}
		}
		if err != nil {
			t.Fatalf("round %d: %v", round, err)
		}
	}
	if swaps < 50 {
		t.Errorf("only %d answers were taken", swaps)
	}
}
