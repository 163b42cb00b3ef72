package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

func TestComparisonStaysWithinTheTerminal(t *testing.T) {
	var nics []placement.DeviceID
	for i := range 16 {
		nics = append(nics, placement.DeviceID(fmt.Sprint("mlx5_", i)))
	}
	held := map[placement.Resource][]placement.DeviceID{"rdma/hca": nics, "nvidia.com/gpu": {"GPU-6f1c09a2-77aa-4c1e-9d3b-0e5f2b8c41d7"}}
	wide := &Pod{Name: "llama-405b-pretrain-worker-名前-0", Containers: []Container{{Name: "pytorch", CPUs: idset.Of(1, 2), Devices: held}}}
	refused := &Pod{Name: wide.Name, Refusal: &placement.Refusal{Reason: "OutOfcpu", Message: strings.Repeat("too few CPUs; ", 20)}}
	for _, columns := range []int{40, 80, 132} {
		var text strings.Builder
		table := NewPairTable(&text, mapState(t, "cores=4").Machine(), Terminal{Columns: columns})
		if table.Add(wide, wide) != nil || table.Add(refused, wide, "a cause") != nil || table.Flush() != nil {
			t.Fatal("cannot write the table")
		}
		for line := range strings.SplitSeq(text.String(), "\n") {
			if columnsOf(line) > columns {
				t.Errorf("wider than %d columns: %s", columns, line)
			}
		}
		wantLines(t, text.String(), wide.Name, "  kubelet: OutOfcpu", "  a cause\n")
		if columns >= 80 && (strings.Count(text.String(), "mlx5_") != 3*16 || strings.Count(text.String(), "mlx5_15") != 3) {
			t.Errorf("devices are lost in %d columns:\n%s", columns, &text)
		}
	}
}

func TestIDsThatSayLittleHaveTheirResource(t *testing.T) {
	for want, held := range map[string]map[placement.Resource][]placement.DeviceID{
		"-": nil, "gpu-2,gpu-10": {"a.io/gpu": {"gpu-10", "gpu-2"}}, "a.io/gpu: 0,1": {"a.io/gpu": {"0", "1"}},
		"a.io/gpu: 1; a.io/nic: y": {"a.io/gpu": {"1"}, "a.io/nic": {"y"}},
	} {
		if got := devicesCell(&Container{Devices: held}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
