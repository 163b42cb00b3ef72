//go:build release && linux

package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/k8s/keep"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/k8s/nrt"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/test/controlplane"
)

const topologies = "apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"

// daemon is what a machine needs to publish.
type daemon struct {
	idle       *placement.State
	kubeletDir string
	// pods is its own watch's view, which may be ahead of the kubelet's or behind it.
	pods map[types.UID]*v1.Pod

	due       bool
	lastWrite time.Time
	// stored has what was last written to each collection.
	stored map[string]stored
}

type stored struct {
	content []byte
	version string
}

func (d *daemon) sortedPods() []*v1.Pod {
	return slices.SortedFunc(maps.Values(d.pods), func(a, b *v1.Pod) int { return cmp.Compare(a.Name, b.Name) })
}

func (m *machine) observe(events []event) {
	for _, e := range events {
		if m.daemon.pods[e.pod.UID] = e.pod; e.gone {
			delete(m.daemon.pods, e.pod.UID)
		}
	}
	m.changed()
}

// changed publishes late, and no more often than the daemon does.
func (m *machine) changed() {
	clear(m.verdicts)
	if d := &m.daemon; !d.due {
		d.due = true
		m.in(max(m.dice.delay(m.fleet.pace.publish), time.Until(d.lastWrite.Add(keep.DefaultInterval))), m.publish)
	}
}

func (m *machine) publish() {
	m.daemon.due = false
	if m.fleet.topologies.Load() {
		pods := m.daemon.sortedPods()
		m.write(topologies, m.topology(m.held(pods), pods))
	} else {
		m.write(controlplane.MachineStates, m.object())
	}
}

func (m *machine) object() *machinestate.MachineState {
	pods := m.daemon.sortedPods()
	status := machinestate.StatusOf(m.held(pods), pods, m.serve.given(pods))
	status.BootID = controlplane.BootID
	return must(machinestate.New(m.name, machinestate.SpecOf(m.daemon.idle, m.shape.rules()), status))
}

// held reads a static kubelet's own files. The daemon asks PodResources about a pod that only they name.
func (m *machine) held(pods []*v1.Pod) *placement.State {
	if m.serve != nil {
		return m.serve.state
	}
	exists := func(uid placement.PodUID, _ []string) bool { return m.phases[types.UID(uid)] != "" }
	return must(must(checkpoint.Read(os.DirFS(m.daemon.kubeletDir), nil)).Admitted(m.daemon.idle, pods, exists)).State
}

func (m *machine) topology(state *placement.State, pods []*v1.Pod) *v1alpha2.NodeResourceTopology {
	var running []placement.Request
	for _, pod := range pods {
		if pod.Status.Phase == v1.PodRunning {
			running = append(running, must(kube.Request(pod)))
		}
	}
	object := &v1alpha2.NodeResourceTopology{}
	object.APIVersion, object.Kind, object.Name = v1alpha2.SchemeGroupVersion.String(), "NodeResourceTopology", m.name
	object.Attributes, object.Zones = nrt.Describe(joint.New(), state, running)
	return object
}

// write stores an object if it has changed.
func (m *machine) write(collection string, object metav1.Object) {
	last, content := m.daemon.stored[collection], must(json.Marshal(object))
	if bytes.Equal(content, last.content) {
		return
	}
	method, path := http.MethodPost, collection
	if last.version != "" {
		method, path = http.MethodPut, collection+"/"+m.name
	}
	object.SetResourceVersion(last.version)
	var reply metav1.PartialObjectMetadata
	m.fleet.done(m.fleet.Admin.Call(method, path, controlplane.JSON(object), &reply))
	m.daemon.stored[collection], m.daemon.lastWrite = stored{content, reply.ResourceVersion}, time.Now()
}
