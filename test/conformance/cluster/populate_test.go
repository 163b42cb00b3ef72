//go:build release && linux

package cluster

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/berth/berth/test/controlplane"
)

var residents = flag.Int("residents", 20, "pods on each machine before the benchmark; a few take about half its CPUs, and the rest are small")

const podKeys = "/registry/pods/" + namespace + "/"

// populate binds pods itself, each to a machine that takes it.
func (f *fleet) populate() {
	f.settle(f.machines[0], service(), "service")
	model := must(f.core.Pods(namespace).Get(f.ctx, "service", metav1.GetOptions{}))
	f.atOnce(len(f.machines), func(i int) {
		m, d := f.machines[i], newDice(*seed, -1-i)
		room := 1000 * m.shape.cpus() * d.oneOf(30, 50, 70) / 100
		var small []string
		for n := range *residents {
			if pod, name := d.workload(), fmt.Sprint(m.name, "-", n); milliCPUs(pod) <= room && m.mayAdmit(pod) {
				room -= milliCPUs(pod)
				f.settle(m, pod, name)
			} else {
				small = append(small, name)
			}
		}
		for _, name := range small {
			f.storeCopy(model, m, name)
		}
	})
	controlplane.Eventually(f.T, "the watch has every pod", func() error {
		if seen := len(f.pods.List()); seen <= len(f.machines)**residents {
			return fmt.Errorf("it has %d", seen)
		}
		return nil
	})
	f.awaitCalm(time.Second)
	f.takeRecord()
}

// settle returns once a new pod has started on a machine, or been refused.
func (f *fleet) settle(m *machine, template *v1.Pod, name string) {
	pod := replica(template, name)
	pod.Spec.NodeName = m.name
	for f.create(pod); !f.T.Failed(); time.Sleep(20 * time.Millisecond) {
		if pod := f.pod(name); pod != nil && pod.Status.Phase != v1.PodPending {
			return
		}
	}
}

// storeCopy writes a running pod straight to etcd, where the API server would take 10 ms of
// CPU over it. Several in a transaction would share a version, and a watch could miss some.
func (f *fleet) storeCopy(model *v1.Pod, m *machine, name string) {
	pod := model.DeepCopy()
	pod.APIVersion, pod.Kind, pod.ResourceVersion = "v1", "Pod", ""
	pod.Name, pod.UID, pod.Spec.NodeName = name, uuid.NewUUID(), m.name
	stored := must(runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), pod))
	post(f.EtcdURL+"/v3/kv/put", map[string][]byte{"key": []byte(podKeys + name), "value": stored})
}

// sample has ten machines of each shape.
func (f *fleet) sample() []*machine { return f.machines[:min(len(f.machines), 10*len(shapes))] }

// storedSizes is of the sample's objects, whose keys have a machine's name at %s.
func (f *fleet) storedSizes(key string) (sizes series) {
	for _, m := range f.sample() {
		var found struct{ KVs []struct{ Value []byte } }
		check(json.Unmarshal(post(f.EtcdURL+"/v3/kv/range", map[string][]byte{"key": fmt.Appendf(nil, key, m.name)}), &found))
		sizes = append(sizes, float64(len(found.KVs[0].Value)))
	}
	return sizes
}

// takers counts the machines of the sample that would admit a pod.
func (f *fleet) takers(pod *v1.Pod) (count int) {
	for _, m := range f.sample() {
		if m.mayAdmit(pod) {
			count++
		}
	}
	return count
}

func (m *machine) mayAdmit(pod *v1.Pod) (admits bool) {
	m.do(func() { admits = m.hasKindsFor(pod) && m.admits(pod) })
	return admits
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}

func post[T any](url string, body T) []byte {
	reply, err := client.Post(url, "application/json", strings.NewReader(controlplane.JSON(body)))
	check(err)
	defer reply.Body.Close()
	text := must(io.ReadAll(reply.Body))
	if reply.StatusCode != http.StatusOK {
		panic(fmt.Sprintf("%s: %s: %s", url, reply.Status, text))
	}
	return text
}
