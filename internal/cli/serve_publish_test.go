package cli

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/k8s/apiserver"
)

// The client can make no call and there is no engine, so a publisher that started would panic.
func TestObservingPublishesNothing(t *testing.T) {
	flags := publishFlags{topology: true, interval: time.Second}
	if err := flags.publish(t.Context(), daemon.Env{API: new(apiserver.Client), Observe: true}); err != nil {
		t.Fatal(err)
	}
}
