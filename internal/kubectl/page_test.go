package kubectl

import (
	"bufio"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/kubectl/cluster"
	ct "github.com/berth/berth/internal/testutil/clustertest"
)

func TestAPendingPodIsNotSaidToRun(t *testing.T) {
	machines, _ := ct.Example()
	c := cluster.New(ct.Snapshot(machines), cluster.Claiming{}, func(string, int, int) {})
	pod := ct.Must(c.FindPod("ml", "serve"))
	pod.Status.Phase = corev1.PodPending
	if got := headline(c.Why(pod)); !strings.HasPrefix(got, "ml/serve is about to run on gpu-1, split") {
		t.Error(got)
	}
}

func TestDefragsFirstLineSaysIfThePlaceIsPoor(t *testing.T) {
	for want, d := range map[string]*cluster.Defrag{
		"ns/p fits on m, but only unpinned;":              {Placed: &cluster.Placed{Machine: "m", Trouble: cluster.Unpinned}},
		"Move 1 pod, and ns/p fits on m, but only split.": {Placed: &cluster.Placed{Machine: "m", Trouble: cluster.Split}, Moves: make([]cluster.Move, 1)},
	} {
		var text strings.Builder
		p := page{Writer: bufio.NewWriter(&text)}
		d.Pod = "ns/p"
		if p.defrag(&defragAnswer{Defrag: d}, false); p.Flush() != nil || !strings.HasPrefix(text.String(), want) {
			t.Error(text.String())
		}
	}
}
