//go:build release && linux

package cluster

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/test/controlplane"
)

// contender is a way to schedule.
type contender string

const (
	berth contender = "berth"
	// favoured is berth run before all else, as on CPUs of its own. That needs root.
	favoured contender = "favoured"
	// alone is kube-scheduler as it comes, which looks at only some machines of a large cluster.
	alone contender = "alone"
	// aloneAll has it look at all, as it must for an extender.
	aloneAll contender = "alone-all"
	// noop is an extender with berth's config that passes every machine, and binds.
	noop contender = "noop"
	// topologyMatch is scheduler-plugins' NodeResourceTopologyMatch.
	topologyMatch contender = "topology-match"
)

func contendersIn(t testing.TB, list string) (all []contender) {
	for name := range strings.SplitSeq(list, ",") {
		if err := suggest.OneOf("contender", contender(name), berth, favoured, alone, aloneAll, noop, topologyMatch); err != nil {
			t.Fatal(err)
		}
		all = append(all, contender(name))
	}
	return all
}

const configHead = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"

// topologyMatchConfig has the cache take a machine's figures again as soon as it can.
const topologyMatchConfig = configHead + `
profiles:
  - schedulerName: berth
    plugins: {multiPoint: {enabled: [{name: NodeResourceTopologyMatch}]}}
    pluginConfig:
      - name: NodeResourceTopologyMatch
        args: {cacheResyncPeriodSeconds: 5, cache: {informerMode: Shared, foreignPodsDetect: OnlyExclusiveResources}}
`

// schedulerPlugins returns the folder with that project's kube-scheduler and CRD.
func schedulerPlugins(t testing.TB) string {
	return controlplane.Shell{T: t}.Run("./scheduler-plugins.sh")
}

// prepare has every machine publish the object that a contender reads.
func (f *fleet) prepare(who contender) {
	if f.topologies.Swap(who == topologyMatch) == (who == topologyMatch) {
		return
	}
	if who == topologyMatch {
		f.Kubectl("apply", "--filename", filepath.Join(schedulerPlugins(f.T), "crd.yaml"))
		controlplane.Eventually(f.T, "the CRD is served", func() error { return f.Admin.Call(http.MethodGet, topologies, "", nil) })
	}
	f.each(func(m *machine) { m.do(m.publish) })
}

// ready starts what a contender needs before kube-scheduler, until the test of c ends.
// The extender is nil unless it is berth's.
func (f *fleet) ready(c *controlplane.Cluster, who contender) (how controlplane.Scheduler, extender *controlplane.Extender) {
	switch who {
	case berth, favoured:
		extender = c.StartExtender(c.Admin)
		how.Config = extender.Config
	case aloneAll:
		how.Config = configHead + "profiles: [{schedulerName: berth, percentageOfNodesToScore: 100}]"
	case noop:
		server := httptest.NewServer(f.noopExtender())
		c.T.Cleanup(server.Close)
		how.Config = c.Run(controlplane.Program(c.T, "berth-scheduler"), "config", "--listen", server.Listener.Addr().String())
	case topologyMatch:
		how.Config, how.Program = topologyMatchConfig, filepath.Join(schedulerPlugins(c.T), "kube-scheduler")
	}
	return how, extender
}

func (f *fleet) noopExtender() http.Handler {
	verbs := http.NewServeMux()
	verbs.HandleFunc("/filter", func(w http.ResponseWriter, r *http.Request) {
		var call struct{ NodeNames json.RawMessage }
		if json.NewDecoder(r.Body).Decode(&call) == nil {
			_ = json.NewEncoder(w).Encode(call) // The scheduler reports a broken reply.
		}
	})
	verbs.HandleFunc("/bind", func(w http.ResponseWriter, r *http.Request) {
		var call struct {
			PodName, Node string
			PodUID        types.UID
		}
		err := json.NewDecoder(r.Body).Decode(&call)
		if err == nil {
			binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: call.PodName, UID: call.PodUID}, Target: v1.ObjectReference{Kind: "Node", Name: call.Node}}
			err = f.core.Pods(namespace).Bind(r.Context(), binding, metav1.CreateOptions{})
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = w.Write([]byte("{}")) // As above.
	})
	return verbs
}
