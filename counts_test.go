package berth

import (
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

func TestCountsAreAddedUpAndNotGranted(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		const dongle, cores = "example.com/dongle", "management.workload.openshift.io/cores"
		options.Policy.Counts = placement.Amounts{dongle: 3, gpu: 100}
		m := started(t, options)
		admit := func(uid placement.PodUID, resource placement.Resource, amount int64) (*placement.Grant, error) {
			c := app("app", 1, 0)
			c.Requests[resource] = amount
			return m.Admit(t.Context(), pod(uid, c))
		}
		for uid, asked := range map[placement.PodUID]placement.Resource{"known": cores, "stated": dongle} {
			if c := must(admit(uid, asked, 2)).Containers[0]; c.CPUs.Len() != 1 || len(c.Devices) > 0 {
				t.Errorf("%s got %+v", uid, c)
			}
		}
		if _, err := admit("late", dongle, 2); decide.Reason(decide.RefusalIn(err)) != placement.OutOf(dongle) {
			t.Errorf("the third and fourth of 3 dongles: %v", err)
		}
		if _, err := admit("greedy", gpu, 5); !refused(err) {
			t.Errorf("a count overrules the 4 listed devices: %v", err)
		}
		ok(t, m.Release("stated"))
		must(admit("late", dongle, 3))
	})
}
