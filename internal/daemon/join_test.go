package daemon

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

func TestAStopThatBeginsAsTheWaitEndsIsSeen(t *testing.T) {
	t.Parallel()
	r := runtimetest.New(t, "sockets=1,cores=2,threads=1,memory=4Gi")
	client, err := cri.New(r.CRISocket)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	s := r.Run(runtimetest.Pod("slow", "first:", "second:"))
	door := &doorway{parts: &parts{log: slog.New(slog.DiscardHandler), runtime: client}, metricsURL: r.ServeMetrics(), held: newSignal()}
	end, next := s.Container("first").Stop(), s.Container("second")
	door.meanwhile = func(ctx context.Context) {
		end()
		<-ctx.Done()
		if next.Running() {
			end = next.Stop()
		}
	}
	_, err = door.await(t.Context())
	if counts := r.Counts(); err != nil || counts.StopsEnded != 2 {
		t.Errorf("the wait ended with %v, when %d of %d stops had", err, counts.StopsEnded, counts.StopsBegun)
	}
}

func TestOnlyAPromptRoundOfProbesCounts(t *testing.T) {
	const stop, busy, quick = 30 * time.Second, 300 * time.Millisecond, time.Millisecond
	for name, rounds := range map[string][]time.Duration{
		"an idle runtime":   {quick},
		"a busy runtime":    {busy, busy, busy},
		"a series of stops": {stop, stop, stop, stop, stop, stop, time.Second, quick},
	} {
		err := awaitPromptRound(func() (took time.Duration, _ error) {
			if len(rounds) == 0 {
				return 0, errors.New("one round too many")
			}
			took, rounds = rounds[0], rounds[1:]
			return took, nil
		})
		if err != nil || len(rounds) > 0 {
			t.Errorf("%s: got %v, before the rounds %v", name, err, rounds)
		}
	}
}
