package conformance

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/sharedtest"
	"github.com/berth/berth/test/conformance/managers"
)

const recordedHistories = 16

// recording is a line of cases.jsonl or misses.jsonl.
type recording struct {
	Name    string                        `json:"name"`
	Machine string                        `json:"machine"`
	Config  *v1beta1.KubeletConfiguration `json:"config"`
	Devices []recordedDevice              `json:"devices"`
	Events  []event                       `json:"events"`
	Expect  struct {
		Pods       []outcome `json:"pods"`
		SharedCPUs string    `json:"sharedCPUs"`
	} `json:"expect"`
	// Cause is why the kubelet refuses the last pod, and Witness a way to place it.
	Cause   string          `json:"cause,omitempty"`
	Witness json.RawMessage `json:"witness,omitempty"`
}

type recordedDevice struct {
	Resource string `json:"resource"`
	ID       string `json:"id"`
	Nodes    []int  `json:"numaNodes"`
	Healthy  bool   `json:"healthy"`
}

type event struct {
	Type   watch.EventType `json:"type"`
	Object *v1.Pod         `json:"object"`
}

type outcome struct {
	Reason     string             `json:"reason,omitempty"`
	Containers []containerOutcome `json:"containers,omitempty"`
}

type containerOutcome struct {
	Name        string                    `json:"name"`
	CPUs        idset.Set                 `json:"cpus,omitzero"`
	MemoryNodes idset.Set                 `json:"memoryNodes,omitzero"`
	Devices     map[string]map[string]int `json:"devices,omitempty"`
}

// record plays the events through the real managers alone. It leaves their state files.
func record(name string, config managers.Config, events []event) recording {
	node := must(managers.Start(config))
	defer node.Close()
	r := recording{Name: name, Machine: name, Config: config.Kubelet, Devices: []recordedDevice{}, Events: events}
	for _, d := range config.Devices {
		r.Devices = append(r.Devices, recordedDevice{d.Resource, d.ID, d.Nodes, !d.Unhealthy})
	}
	for _, e := range events {
		pod := defaulted(e.Object)
		if e.Type == watch.Deleted {
			node.Delete(pod.UID)
			continue
		}
		result := node.Admit(pod)
		if result.Admit {
			result = node.Fit(pod)
		}
		if result.Admit {
			r.Expect.Pods = append(r.Expect.Pods, r.held(node, pod))
			node.Run(pod)
		} else {
			r.Expect.Pods = append(r.Expect.Pods, outcome{Reason: result.Reason})
			node.Delete(pod.UID)
		}
	}
	r.Expect.SharedCPUs = node.CPU.State().GetDefaultCPUSet().String()
	return r
}

func (r *recording) held(node *managers.Node, pod *v1.Pod) (o outcome) {
	uid := string(pod.UID)
	for _, c := range containersOf(pod) {
		got := containerOutcome{Name: c.Name, Devices: map[string]map[string]int{}}
		got.CPUs = idset.Of(node.CPU.GetExclusiveCPUs(uid, c.Name).List()...)
		for _, block := range node.Memory.State().GetMemoryBlocks(uid, c.Name) {
			got.MemoryNodes = idset.Of(block.NUMAAffinity...)
		}
		devices := node.Devices.GetDevices(uid, c.Name)
		for _, d := range r.Devices {
			if _, held := devices[d.Resource][d.ID]; !held {
				continue
			}
			if got.Devices[d.Resource] == nil {
				got.Devices[d.Resource] = map[string]int{}
			}
			got.Devices[d.Resource][cmp.Or(idset.Of(d.Nodes...).String(), "none")]++
		}
		o.Containers = append(o.Containers, got)
	}
	return o
}

// drawHistory returns a seed's history, unless chance or a defect of the kubelet has a part in it.
func drawHistory(t *testing.T, seed uint64) (config managers.Config, events []event, ok bool) {
	h, added := newHistory(t, rand.NewPCG(seed, 2), tally{}), map[string]*v1.Pod{}
	h.log = func(what string, value any) {
		switch what {
		case "node":
			config = value.(managers.Config)
		case "add":
			pod := value.(*v1.Pod)
			added[pod.Name] = pod
			events = append(events, event{watch.Added, pod})
		case "delete":
			events = append(events, event{watch.Deleted, &v1.Pod{ObjectMeta: added[value.(string)].ObjectMeta}})
		case "berth":
			said := must(json.Marshal(value))
			for _, remark := range []string{randomDevices, randomRelease, garbledSpread, mistakenUnit, "OutOfhugepages", "OutOfexample"} {
				ok = ok && !bytes.Contains(said, []byte(remark))
			}
		}
	}
	ok = true
	if err := h.play(); err != nil {
		t.Fatalf("seed %d: %v", seed, err)
	}
	return config, events, ok && len(events) == eventsEach && config.Kubelet.CPUManagerPolicy == "static"
}

// misses are pods that fit on the sample machine, and that the kubelet refuses.
var misses = []struct {
	cause, policy string
	gpuNodes      []int
	spec, witness string
}{
	{"init-reuse", "single-numa-node", []int{1},
		`{"initContainers": [{"name": "setup", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}],
		"containers": [{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "1Gi", "example.com/gpu": "1"}}}]}`,
		`[{"name": "setup", "cpus": "8-9", "memoryNodes": "1"},
		{"name": "app", "cpus": "8-9", "memoryNodes": "1", "devices": {"example.com/gpu": {"1": 1}}}]`},
	{"container-order", "single-numa-node", []int{0},
		`{"containers": [{"name": "a", "resources": {"limits": {"cpu": "4", "memory": "1Gi"}}},
		{"name": "b", "resources": {"limits": {"cpu": "4", "memory": "1Gi", "example.com/gpu": "1"}}}]}`,
		`[{"name": "a", "cpus": "8-11", "memoryNodes": "1"},
		{"name": "b", "cpus": "2-5", "memoryNodes": "0", "devices": {"example.com/gpu": {"0": 1}}}]`},
	{"unequal-widths", "restricted", []int{0, 1},
		`{"containers": [{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "1Gi", "example.com/gpu": "2"}}}]}`,
		`[{"name": "app", "cpus": "2-3", "memoryNodes": "0", "devices": {"example.com/gpu": {"0": 1, "1": 1}}}]`},
}

// statePods leave two of an init container's CPUs leaked.
const statePods = `[
	{"metadata": {"namespace": "default", "name": "db", "uid": "u0"}, "status": {"phase": "Running"}, "spec": {
		"initContainers": [{"name": "setup", "resources": {"limits": {"cpu": "4", "memory": "1Gi"}}}],
		"containers": [{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "2Gi"}}}]}},
	{"metadata": {"namespace": "default", "name": "web", "uid": "u1"}, "status": {"phase": "Running"}, "spec": {
		"containers": [{"name": "app", "resources": {"limits": {"cpu": "4", "memory": "1Gi"}}}]}}]`

func decoded[T any](text string) (value T) {
	err := json.Unmarshal([]byte(text), &value)
	return must(value, err)
}

func sampleNode(policy string, gpuNodes ...int) managers.Config {
	config := decoded[managers.Config](`{"machine": ` + sampleMachine + `, "kubelet": ` + sampleConfig + `}`)
	config.Kubelet.TopologyManagerPolicy, config.Kubelet.TopologyManagerScope = policy, "container"
	for i, node := range gpuNodes {
		config.Devices = append(config.Devices, managers.Device{Resource: "example.com/gpu", ID: fmt.Sprint("g", i), Nodes: []int{node}})
	}
	return config
}

// TestRecordSamples writes what the product's own tests replay, and only under -update.
func TestRecordSamples(t *testing.T) {
	if !*update {
		t.Skip("needs -update")
	}
	needManagers(t)
	files := fstest.MapFS{}
	addLine := func(name string, value any) {
		file := cmp.Or(files[name], &fstest.MapFile{})
		file.Data = slices.Concat(file.Data, must(json.Marshal(value)), []byte("\n"))
		files[name] = file
	}
	for seed, count := uint64(1), 0; count < recordedHistories; seed++ {
		if config, events, ok := drawHistory(t, seed); ok {
			r := record(fmt.Sprint("seed-", seed), config, events)
			addLine("cases.jsonl", r)
			addLine("machines/"+r.Machine+".json", config.Machine)
			count++
		}
	}
	addLine("machines/sample.json", sampleNode("none").Machine)
	for _, miss := range misses {
		pod := decoded[*v1.Pod](`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "uid": "u"}, "spec": ` + miss.spec + `}`)
		r := record(miss.cause, sampleNode(miss.policy, miss.gpuNodes...), []event{{watch.Added, pod}})
		if r.Expect.Pods[0].Reason == "" {
			t.Fatalf("%s: the kubelet admits the pod", miss.cause)
		}
		r.Machine, r.Cause, r.Witness = "sample", miss.cause, json.RawMessage(`{"containers": `+miss.witness+`}`)
		addLine("misses.jsonl", r)
	}
	pods := decoded[[]*v1.Pod](statePods)
	record("state", sampleNode("single-numa-node"), []event{{watch.Added, pods[0]}, {watch.Added, pods[1]}})
	ended := pods[1].DeepCopy()
	ended.Status.Phase = v1.PodSucceeded
	// The files stay the same whatever the API server says of the pods.
	for snapshot, listed := range map[string][]*v1.Pod{"running": pods, "web-unlisted": pods[:1], "web-ended": {pods[0], ended}} {
		for name, file := range layouts()["cpu4-memory3"] {
			files["state/"+snapshot+"/"+name] = file
		}
		addLine("state/"+snapshot+"/pods.json", map[string][]*v1.Pod{"items": listed})
	}
	dir := sharedtest.Sample("kubelet")
	if err := cmp.Or(os.RemoveAll(dir), os.CopyFS(dir, files)); err != nil {
		t.Fatal(err)
	}
}
