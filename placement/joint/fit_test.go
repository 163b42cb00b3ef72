package joint

import (
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func TestHeldDeviceThatFailsCostsNoOther(t *testing.T) {
	const card = "example.com/card"
	machine, _, err := topology.Load("sockets=1,cores=4,memory=8Gi")
	if err != nil {
		t.Fatal(err)
	}
	admit := func(s *placement.State, uid placement.PodUID) error {
		change, err := New().Place(s, placement.Request{UID: uid, QoS: placement.Burstable, Containers: []placement.Container{
			{Name: "c", Requests: placement.Amounts{card: 1}},
		}})
		if err != nil {
			return err
		}
		return s.Apply(change)
	}
	a, b := placement.Device{Resource: card, ID: "a"}, placement.Device{Resource: card, ID: "b"}
	for _, later := range [][]placement.Device{{{Resource: card, ID: "a", Unhealthy: true}, b}, {b}} {
		s, err := placement.NewState(machine, placement.DefaultPolicy(), []placement.Device{a})
		if err == nil {
			err = admit(s, "first")
		}
		if err == nil {
			s, err = s.With(machine, *s.Policy(), later)
		}
		if err == nil {
			err = admit(s, "second")
		}
		if err != nil || admit(s, "third") == nil {
			t.Errorf("with %v, exactly one more pod fits, but got %v", later, err)
		}
	}
}
