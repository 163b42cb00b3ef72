package live

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/kubectl/snapshot"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/placement"
)

func TestOneMachinesMetricsDoNotDecideForItsPeers(t *testing.T) {
	for _, c := range []struct {
		failures int32
		hang     bool
		want     string
	}{{1, true, "4 equal nodes"}, {1, false, "4 equal nodes"}, {mostCounters, false, "sockets could not be counted"}} {
		var asked atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case strings.HasSuffix(r.URL.Path, "configz"):
				fmt.Fprint(w, `{"kubeletconfig": {}}`)
			case asked.Add(1) > c.failures:
				fmt.Fprint(w, "machine_cpu_sockets{} 4\n")
			case c.hang:
				<-r.Context().Done()
			default:
				w.WriteHeader(http.StatusBadGateway)
			}
		}))
		a := Asker{Client: ct.Must(New(rest.Config{Host: server.URL}, func(string, int, int) {})), Timeout: 10 * time.Second}
		s := snapshot.New()
		var inquiries []*Inquiry
		for i := range 2 * mostCounters {
			inquiries = append(inquiries, &Inquiry{Node: ct.NewMachine(fmt.Sprint("m", i), decide.Kubelet, ct.Idle("cores=16,memory=64Gi", placement.TopologyNone)).Node})
		}
		ct.Must(0, a.Ask(t.Context(), s, Scope{}, inquiries))
		server.Close()
		for _, q := range inquiries {
			if notes := fmt.Sprint(s.Machines[q.Node.Name].Notes); !strings.Contains(notes, c.want) || asked.Load() > mostCounters {
				t.Errorf("%+v: after %d requests %s has %s", c, asked.Load(), q.Node.Name, notes)
			}
		}
	}
}
