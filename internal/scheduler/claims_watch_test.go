package scheduler

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// claimsAPI answers with a status. At 200 it has no objects, and a watch lasts until it is cancelled.
type claimsAPI struct{ status atomic.Int32 }

func (a *claimsAPI) RoundTrip(request *http.Request) (*http.Response, error) {
	status, body := int(a.status.Load()), ""
	if status == http.StatusOK && request.URL.Query().Get("watch") != "" {
		<-request.Context().Done()
		return nil, request.Context().Err()
	} else if status == http.StatusOK {
		kinds := map[string]string{claimsResource: "ResourceClaim", "resourceslices": "ResourceSlice", "deviceclasses": "DeviceClass", rulesResource: "DeviceTaintRule"}
		body = `{"apiVersion": "resource.k8s.io/v1", "kind": "` + kinds[request.URL.Path[strings.LastIndex(request.URL.Path, "/")+1:]] + `List", "metadata": {"resourceVersion": "1"}}`
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func TestAClaimsAPIThatIsForbiddenOrMissing(t *testing.T) {
	for _, status := range []int32{http.StatusForbidden, http.StatusNotFound, http.StatusServiceUnavailable} {
		for _, options := range []Options{{}, allocating} {
			inGPURig(t, options, decide.Joint, placement.TopologySingleNode, "m", func(g *gpuRig) {
				api, w := &claimsAPI{}, &watches{view: g.e.view, faults: map[string]error{}}
				api.status.Store(status)
				g.stop()
				g.e.ready = w.ready
				ctx, cancel := context.WithCancel(g.Context())
				w.startClaims(ctx, must(claimsGroup(rest.Config{Host: "127.0.0.1", Transport: api})))
				defer w.group.Wait()
				defer cancel()
				g.after(time.Second)

				g.sharing("a", 4, "unseen")
				g.sharing("wide", 8, "unseen")
				if !options.AllocateClaims {
					g.wantPassed("wide")
					g.wantPassed("a", "m")
					g.wantBoundFreely("a")
				} else if got := g.ask("a"); !strings.Contains(got.Error, "are not known") {
					g.Errorf("%d: berth would allocate blindly: %+v", status, got)
				}

				api.status.Store(http.StatusOK)
				g.after(time.Minute)
				g.inView(func(v *view) {
					if len(w.faults) > 0 || !v.hasClaimsLocked(v.pods["wide"]) {
						g.Errorf("%d: claims still do not count: %v", status, w.faults)
					}
				})
			})
		}
	}
}
