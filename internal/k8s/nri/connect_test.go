package nri_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

// dawdler loses its connection while it synchronizes.
type dawdler struct {
	nri.Handler
	cut   func()
	calls chan string
}

func (d dawdler) Synchronize(string, []*nri.Pod, []*nri.Container) {
	d.cut()
	// A link that did not wait for this call would overtake it.
	time.Sleep(50 * time.Millisecond)
	d.calls <- "Synchronize"
}

func (d dawdler) Disconnected() { d.calls <- "Disconnected" }

func TestNoCallOutlastsItsConnection(t *testing.T) {
	r := runtimetest.New(t, "sockets=1,cores=2,threads=1,memory=4Gi")
	handler, enough := dawdler{cut: r.Disconnect, calls: make(chan string, 2)}, errors.New("one connection is enough")
	once := func(context.Context) (cri.Identity, error) {
		if len(handler.calls) > 0 {
			return cri.Identity{}, enough
		}
		return cri.Identity{}, nil
	}
	if err := nri.NewLink(r.NRISocket, handler, once, slog.New(slog.DiscardHandler)).Run(t.Context()); !errors.Is(err, enough) {
		t.Fatal(err)
	}
	if first := <-handler.calls; first != "Synchronize" {
		t.Errorf("%s came first, so the handler ends up thinking that it is connected", first)
	}
}
