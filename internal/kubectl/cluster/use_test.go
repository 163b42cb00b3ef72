package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/decide"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/placement"
)

func TestWhyNamesMemoryInUse(t *testing.T) {
	m := strict(decide.Joint).Send(sized("a", 2))
	m.State = m.State.WithUse([]placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 15 << 30}, {Resource: placement.Memory, Node: 1, Bytes: 29 << 29}})
	cluster := load(ct.Snapshot([]*ct.Machine{m}, ct.Pod("ns/p", "cpu=2,memory=4Gi")))
	f := cluster.Why(ct.Must(cluster.FindPod("ns", "p")))
	if f.Trouble != Waiting || f.Diagnosis == nil || f.Cause != InUse || !strings.Contains(fmt.Sprint(f.Remedies), "ask for 2Gi of memory") {
		t.Errorf("got %s, %+v, %+v", f.Trouble, f.Diagnosis, f.Remedies)
	}
}
