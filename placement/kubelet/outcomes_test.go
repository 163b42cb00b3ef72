package kubelet_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

func TestOutcomesHaveEverySpreadOfDevices(t *testing.T) {
	const nic = "example.com/nic"
	machine, _, err := topology.Load("sockets=3,cores=6,threads=1,memory=6Gi")
	if err != nil {
		t.Fatal(err)
	}
	var devices []placement.Device
	for i, node := range []int{0, 1, 0, 2} {
		devices = append(devices, placement.Device{Resource: nic, ID: placement.DeviceID(fmt.Sprint(i)), Nodes: idset.Of(node)})
	}
	s, err := placement.NewState(machine, placement.Policy{CPU: placement.CPUNone, Memory: placement.MemoryNone, Topology: placement.TopologyNone, Scope: placement.PodScope}, devices)
	if err != nil {
		t.Fatal(err)
	}
	r := placement.Request{UID: "a", QoS: placement.BestEffort, Containers: []placement.Container{
		{Name: "two", Requests: placement.Amounts{nic: 2}}, {Name: "one", Requests: placement.Amounts{nic: 1}},
	}}
	spreads := map[string]bool{}
	for change, err := range kubelet.New().Outcomes(s, r) {
		if err != nil {
			t.Fatal(err)
		}
		var nodes [2][]int
		for i, c := range change.Grant.Containers {
			for _, id := range c.Devices[nic] {
				stock, _ := s.Device(nic, id)
				nodes[i] = append(nodes[i], stock.Nodes.Min())
			}
			slices.Sort(nodes[i])
		}
		spreads[fmt.Sprint(nodes)] = true
	}
	want := []string{"[[0 0] [1]]", "[[0 0] [2]]", "[[0 1] [0]]", "[[0 1] [2]]", "[[0 2] [0]]", "[[0 2] [1]]", "[[1 2] [0]]"}
	if got := slices.Sorted(maps.Keys(spreads)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
