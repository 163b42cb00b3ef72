package enforce_test

import (
	"log/slog"
	"testing"

	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

// A quota that an earlier daemon lifted is known only from the record.
func TestAnUndoRecordStaysWhileThePodsGrantIsNotKnown(t *testing.T) {
	host := runtimetest.New(t, "cores=4").Host
	machine, _, err := host.Machine()
	if err != nil {
		t.Fatal(err)
	}
	e, err := engine.Open(engine.Options{Config: engine.Config{Machine: machine}})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	record := engine.Undo{Owner: engine.PodOwner("db"), Writes: []engine.Write{{File: "/db/cpu.max", Old: "200000"}}}
	if err := e.StoreUndos(t.Context(), record); err != nil {
		t.Fatal(err)
	}

	enforcer := enforce.New(enforce.Options{Cgroups: host, Engine: e, Log: slog.New(slog.DiscardHandler)})
	app := &nri.Container{ID: "app"}
	app.QuotaMicros = nri.NoQuota
	enforcer.Desire(machine, machine.CPUs, []enforce.Target{{Pod: &nri.Pod{UID: "db"}, Container: app}})
	if idle := enforcer.Reconcile(t.Context()); !idle {
		t.Error("the enforcer has work left")
	}
	kept, err := engine.Read(t.Context(), e, func(b *engine.Books) (bool, error) { return b.Undo(record.Owner) != nil, nil })
	if !kept {
		t.Errorf("the record is gone (%v)", err)
	}
}
