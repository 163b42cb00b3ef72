package scheduler

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

func TestAPodWaitsForMemoryThatIsInUse(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		h := r.hosts["a"]
		r.setObject(must(machinestate.New("a", machinestate.SpecOf(h.state, h.rules), machinestate.Status{BootID: h.bootID, InUse: []placement.Block{
			{Resource: placement.Memory, Node: 0, Bytes: 32 << 30}, {Resource: placement.Memory, Node: 1, Bytes: 63 << 29},
		}})))
		r.create("p", 2)
		if text := r.ask("p").FailedNodes["a"]; !strings.Contains(text, "in use outside any grant") {
			r.Errorf("the refusal is %q", text)
		}
		r.publish("a")
		r.wantWoken(roundTime, "p")
	})
}
