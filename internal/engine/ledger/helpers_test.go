package ledger_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var emptyState = func() *placement.State {
	machine, _, err := topology.Load("sockets=2,nodes=2,cores=8,threads=1,memory=16Gi")
	return must(placement.NewState(must(machine, err), placement.DefaultPolicy(), nil))
}()

func open(tb testing.TB, options ledger.Options) *ledger.Ledger {
	tb.Helper()
	l, err := ledger.Open(options, emptyState)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(l.Close)
	return l
}

// stateDir is a folder that does not exist yet.
func stateDir(tb testing.TB) string { return filepath.Join(tb.TempDir(), "state") }

func readFiles(dir string) map[string][]byte {
	files := map[string][]byte{}
	for _, entry := range must(os.ReadDir(dir)) {
		files[entry.Name()] = must(os.ReadFile(filepath.Join(dir, entry.Name())))
	}
	return files
}

func hold(uid placement.PodUID, cpus ...int) ledger.Entry {
	return ledger.Entry{UID: uid, Pod: &ledger.Pod{Grant: &placement.Grant{
		Request:    placement.Request{UID: uid, QoS: placement.Guaranteed, Containers: []placement.Container{{Name: "c"}}},
		Containers: []placement.ContainerGrant{{CPUs: idset.Of(cpus...)}},
	}}}
}

func commit(l *ledger.Ledger, entries ...ledger.Entry) error {
	return l.Update(context.Background(), func(tx *ledger.Tx) error { return tx.Commit(entries...) })
}

func mustCommit(tb testing.TB, l *ledger.Ledger, entries ...ledger.Entry) {
	tb.Helper()
	if err := commit(l, entries...); err != nil {
		tb.Fatal(err)
	}
}

func inspect(tb testing.TB, l *ledger.Ledger, read func(*ledger.Books)) {
	tb.Helper()
	if err := l.View(context.Background(), func(b *ledger.Books) error {
		read(b)
		return b.State().Verify()
	}); err != nil {
		tb.Fatal(err)
	}
}

// content returns all that the books hold, after checking their invariants.
func content(tb testing.TB, l *ledger.Ledger) (text string) {
	tb.Helper()
	inspect(tb, l, func(b *ledger.Books) {
		text = string(must(json.Marshal(b.Pods()))) + string(must(json.Marshal(b.Undos())))
		for _, g := range b.State().Grants() {
			if home := b.State().Home(g.Request.UID); home != nil {
				text += fmt.Sprintf(" %s:%+v", g.Request.UID, *home)
			}
		}
	})
	return text
}

func holders(tb testing.TB, l *ledger.Ledger) (text string) {
	tb.Helper()
	inspect(tb, l, func(b *ledger.Books) {
		for _, g := range b.State().Grants() {
			text += fmt.Sprintf("%s=%s ", g.Request.UID, g.CPUs())
		}
	})
	return text
}

func wantHolders(tb testing.TB, l *ledger.Ledger, want string) {
	tb.Helper()
	if got := holders(tb, l); got != want {
		tb.Errorf("the books have %q, want %q", got, want)
	}
}

func lost(tb testing.TB, l *ledger.Ledger) (loss ledger.Loss) {
	tb.Helper()
	inspect(tb, l, func(b *ledger.Books) { loss = b.Lost() })
	return loss
}

var everything = ledger.Loss{Jobs: true, Containers: true}

// history returns entries in which CPUs often change hands, and the content
// before the first and after each.
func history(tb testing.TB, seed uint64, length int, edits ...func(*rand.Rand, *ledger.Entry)) (entries []ledger.Entry, contents []string) {
	random, model := rand.New(rand.NewPCG(seed, 0)), open(tb, ledger.Options{})
	contents = []string{content(tb, model)}
	for len(entries) < length {
		uid := podName(random.IntN(4))
		entry := hold(uid, random.IntN(8), random.IntN(8))
		switch random.IntN(6) {
		case 0, 1:
			entry.Pod = nil
		case 2:
			writes := []ledger.Write{{File: "/proc/irq/9/smp_affinity", Old: fmt.Sprint(len(entries))}}
			entry = ledger.Entry{Undo: &ledger.Undo{Owner: string(uid), Writes: writes[:random.IntN(2)]}}
		}
		for _, edit := range edits {
			edit(random, &entry)
		}
		if commit(model, entry) == nil && content(tb, model) != contents[len(entries)] {
			entries, contents = append(entries, entry), append(contents, content(tb, model))
		}
	}
	return entries, contents
}

func podName(number int) placement.PodUID { return placement.PodUID(fmt.Sprint("pod", number)) }
