package cli

import (
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func TestStatusLeavesIsolatedCPUsOutOfThePool(t *testing.T) {
	machine, _, err := topology.Load("cores=8,memory=16Gi")
	if err != nil {
		t.Fatal(err)
	}
	machine.Isolated = idset.Range(4, 7)
	state, err := placement.NewState(machine, placement.DefaultPolicy(), nil)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := writeStatus(&text, &job.View{State: state}); err != nil || !strings.Contains(text.String(), "Shared pool: 0-3\n") {
		t.Errorf("got %v and\n%s", err, &text)
	}
}
