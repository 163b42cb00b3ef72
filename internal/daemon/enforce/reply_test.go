package enforce_test

import (
	"log/slog"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

// The runtime holds up every other event while the kernel moves the pages of a container in a reply.
func TestAReplyMovesNoOtherContainersPages(t *testing.T) {
	r := runtimetest.New(t, "sockets=2,cores=4,threads=1,memory=4Gi")
	machine, _, _ := r.Host.Machine()
	runtime, err := cri.New(r.CRISocket)
	if err != nil {
		t.Fatal(err)
	}
	defer runtime.Close()
	enforcer := enforce.New(enforce.Options{Cgroups: r.Host, Runtime: runtime, Log: slog.New(slog.DiscardHandler)})
	left, taken := machine.Nodes[0].CPUs, machine.Nodes[1].CPUs
	web := &nri.Container{ID: "web", Started: true}
	web.CPUs, web.MemoryNodes = taken, idset.Of(1)
	enforcer.Desire(machine, left, []enforce.Target{
		{Pod: &nri.Pod{UID: "web"}, Container: web, Confirmed: true, Desired: decide.Cpuset{CPUs: left, Shared: true, AtHome: true, MemoryNodes: idset.Of(0)}},
		{Pod: &nri.Pod{UID: "db"}, Container: &nri.Container{ID: "db"}, Desired: decide.Cpuset{CPUs: taken, Exclusive: taken}},
	})
	_, _, updates := enforcer.Create(t.Context(), "db")
	if len(updates) != 1 || !updates[0].CPUs.Equal(left) || !updates[0].MemoryNodes.IsZero() {
		t.Errorf("the reply has %+v, want only the CPUs %s", updates, left)
	}
}
