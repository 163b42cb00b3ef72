package kubelet_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/sharedtest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// recording is a history and what the real managers made of it.
type recording struct {
	Name, Machine string
	Config        json.RawMessage
	Devices       []struct {
		Resource  placement.Resource
		ID        placement.DeviceID
		NUMANodes []int
		Healthy   bool
	}
	Events []event
	Expect struct {
		Pods       []outcome
		SharedCPUs string
	}
	// Witness is a better placement for the last pod.
	Witness outcome
}

type event struct {
	Type   string
	Object corev1.Pod
}

type outcome struct {
	Reason     placement.Reason
	Containers []containerOutcome
}

type containerOutcome struct {
	Name              string
	CPUs, MemoryNodes idset.Set
	// Devices counts by node, or "none".
	Devices map[placement.Resource]map[string]int
}

func eachRecording(t *testing.T, file string, test func(*rig, *recording)) {
	sharedtest.Each(t, "kubelet", func(t *testing.T, folder string) { eachRecordingIn(t, folder, file, test) })
}

func eachRecordingIn(t *testing.T, folder, file string, test func(*rig, *recording)) {
	in, err := os.Open(filepath.Join(folder, file))
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	config := filepath.Join(t.TempDir(), "config.json")
	for decoder, count := json.NewDecoder(in), 0; ; count++ {
		var rec recording
		if err := decoder.Decode(&rec); errors.Is(err, io.EOF) && count > 0 {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		t.Run(rec.Name, func(t *testing.T) { test(rec.start(t, folder, config), &rec) })
	}
}

func (rec *recording) start(t *testing.T, folder, configPath string) *rig {
	m := describe(t, filepath.Join(folder, "machines", rec.Machine+".json"))
	if err := os.WriteFile(configPath, rec.Config, 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := kube.LoadConfig(configPath)
	if err != nil {
		t.Fatal(err)
	}
	policy, _, err := config.KubeletPolicy(m)
	if err != nil {
		t.Fatal(err)
	}
	var devices []placement.Device
	for _, d := range rec.Devices {
		devices = append(devices, placement.Device{Resource: d.Resource, ID: d.ID, Nodes: idset.Of(d.NUMANodes...), Unhealthy: !d.Healthy})
	}
	return newRig(t, m, policy, devices...)
}

func (r *rig) request(pod *corev1.Pod) placement.Request {
	request, err := kube.Request(pod)
	if err != nil {
		r.Fatal(err)
	}
	return request
}

func (r *rig) replay(events []event) (outcomes []outcome) {
	for _, e := range events {
		uid := placement.PodUID(e.Object.UID)
		if e.Type == "DELETED" {
			r.apply(r.placer.Release(r.state, uid))
			continue
		}
		change, err := r.placer.Place(r.state, r.request(&e.Object))
		r.apply(change)
		outcomes = append(outcomes, r.outcome(change, err))
		for _, c := range e.Object.Spec.InitContainers {
			r.apply(r.placer.Finish(r.state, uid, c.Name))
		}
	}
	return outcomes
}

func (r *rig) outcome(change placement.Change, err error) (o outcome) {
	if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
		return outcome{Reason: refusal.Reason}
	} else if err != nil {
		r.Fatal(err)
	}
	for i, c := range change.Grant.Containers {
		devices := map[placement.Resource]map[string]int{}
		for resource, ids := range c.Devices {
			devices[resource] = map[string]int{}
			for _, id := range ids {
				if stock, _ := r.state.Device(resource, id); stock.Nodes.IsZero() {
					devices[resource]["none"]++
				} else {
					devices[resource][stock.Nodes.String()]++
				}
			}
		}
		o.Containers = append(o.Containers, containerOutcome{change.Grant.Request.Containers[i].Name, c.CPUs, c.MemoryNodes, devices})
	}
	return o
}

func TestRecordedDecisions(t *testing.T) {
	eachRecording(t, "cases.jsonl", func(r *rig, rec *recording) {
		if diff := cmp.Diff(rec.Expect.Pods, r.replay(rec.Events), cmpopts.EquateEmpty()); diff != "" {
			r.Errorf("-kubelet +berth:\n%s", diff)
		}
		wantSet(r, "shared pool", r.state.SharedCPUs(), rec.Expect.SharedCPUs)
	})
}

func TestJointPlacesWhatTheKubeletMisses(t *testing.T) {
	eachRecording(t, "misses.jsonl", func(r *rig, rec *recording) {
		last := len(rec.Events) - 1
		if diff := cmp.Diff(rec.Expect.Pods[:len(rec.Expect.Pods)-1], r.replay(rec.Events[:last]), cmpopts.EquateEmpty()); diff != "" {
			r.Fatalf("before the last pod, -kubelet +berth:\n%s", diff)
		}
		request := r.request(&rec.Events[last].Object)
		change, err := joint.New().Place(r.state, request)
		if err != nil {
			r.Fatal(err)
		}
		r.apply(change)
		if got, want := r.width(&request, r.outcome(change, nil)), r.width(&request, rec.Witness); got > want || want == 0 {
			r.Errorf("width %d, but the witness has %d", got, want)
		}
		for _, conflict := range r.state.Conflicts() {
			r.Error(conflict.Message)
		}
	})
}

// width is the pod's in pod scope, and otherwise the sum over the containers that
// keep running.
func (r *rig) width(request *placement.Request, o outcome) int {
	var all idset.Set
	sum := 0
	for i, c := range o.Containers {
		nodes := r.state.Machine().NodesOf(c.CPUs).Union(c.MemoryNodes)
		for _, counts := range c.Devices {
			for node := range counts {
				ids, err := idset.Parse(strings.TrimPrefix(node, "none"))
				if err != nil {
					r.Fatal(err)
				}
				nodes = nodes.Union(ids)
			}
		}
		if all = all.Union(nodes); request.Containers[i].Role != placement.Init {
			sum += nodes.Len()
		}
	}
	if r.state.Policy().Scope == placement.PodScope {
		return all.Len()
	}
	return sum
}
