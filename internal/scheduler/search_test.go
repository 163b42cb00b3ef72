package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// hardPod wants each of its devices on another rail. With too few rails, Kubernetes' allocator tries every set.
func (g *gpuRig) hardPod(name string, nics int) {
	g.claiming(name, 1)
	g.editClaim(name, func(claim *resourceapi.ResourceClaim) {
		claim.Spec = *parse[resourceapi.ResourceClaimSpec](`{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: %d}}],
  constraints: [{distinctAttribute: t/rail}]}}`, nics)
	})
}

func (g *gpuRig) offerRails(rails int) {
	var devices []string
	for i := range 32 {
		devices = append(devices, fmt.Sprintf("{name: n%d, attributes: {numaNode: {int: %d}, t/rail: {int: %d}}}", i, i/16, i%rails))
	}
	g.offer("nodeName: m", strings.Join(devices, ", "))
}

func TestAHardClaimIsSearchedOnceAndWithoutTheLock(t *testing.T) {
	inGPURig(t, allocating, decide.Joint, placement.TopologyBestEffort, "m", func(g *gpuRig) {
		g.offerRails(16)
		g.hardPod("a", 17)
		g.hardPod("b", 1)
		sift := func() selection { return g.e.sift(g.whole("a"), trimPod(g.whole("a")), []string{"m"}, true) }
		if sift().search == nil {
			g.Fatal("the search was finished under the lock")
		}
		if got := g.ask("a"); !strings.Contains(got.FailedNodes["m"], "SearchLimit") {
			g.Fatalf("got %+v", got)
		}
		if s := sift(); s.search != nil || len(s.refused) != 1 {
			g.Fatalf("the answer was not kept: %+v", s)
		}
		g.wantWoken(time.Second)

		g.give("b", "m/n0")
		if sift().search == nil {
			g.Fatal("the answer has outlived an allocation")
		}
		g.offerRails(32)
		g.wantRetry("a", "now allocated", "m/n1")
	})
}
