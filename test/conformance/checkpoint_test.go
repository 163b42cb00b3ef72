package conformance

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	cpustate "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	memorystate "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"

	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/conformance/managers"
)

var update = flag.Bool("update", false, "rewrite the test data that is recorded from the real managers")

// layouts returns the managers' files, and the same state as the kubelet's code
// writes it in each older layout that it still has.
func layouts() map[string]fstest.MapFS {
	read := func(name string) []byte { return must(os.ReadFile(filepath.Join(managers.Dir, name))) }
	var cpu cpustate.CPUManagerCheckpointV4
	var memory memorystate.MemoryManagerCheckpointV3
	cpu.CheckpointData.Entries, cpu.CheckpointData.PodEntries = map[string]map[string]string{}, cpustate.PodCPUAssignments{}
	memory.CheckpointData.Entries, memory.CheckpointData.PodEntries = memorystate.ContainerMemoryAssignments{}, memorystate.PodMemoryAssignments{}
	if err := errors.Join(cpu.UnmarshalCheckpoint(read(checkpoint.CPUFile)), memory.UnmarshalCheckpoint(read(checkpoint.MemoryFile))); err != nil {
		panic(err)
	}
	folder := func(cpu, memory []byte) fstest.MapFS {
		files := fstest.MapFS{checkpoint.CPUFile: {Data: cpu}, checkpoint.MemoryFile: {Data: memory}}
		if devices, err := os.ReadFile(filepath.Join(managers.Dir, checkpoint.DeviceFile)); err == nil {
			files[checkpoint.DeviceFile] = &fstest.MapFile{Data: devices}
		}
		return files
	}
	c, m := cpu.CheckpointData, memory.CheckpointData
	all := map[string]fstest.MapFS{
		"cpu4-memory3": folder(read(checkpoint.CPUFile), read(checkpoint.MemoryFile)),
		"cpu3-memory2": folder(
			must((&cpustate.CPUManagerCheckpointV3{PolicyName: c.PolicyName, DefaultCPUSet: c.DefaultCPUSet, Entries: c.Entries, PodEntries: c.PodEntries}).MarshalCheckpoint()),
			must((&memorystate.MemoryManagerCheckpointV2{PolicyName: m.PolicyName, MachineState: m.MachineState, Entries: m.Entries, PodEntries: m.PodEntries}).MarshalCheckpoint())),
	}
	if len(c.PodEntries)+len(m.PodEntries) == 0 {
		all["cpu2-memory1"] = folder(
			must((&cpustate.CPUManagerCheckpointV2{PolicyName: c.PolicyName, DefaultCPUSet: c.DefaultCPUSet, Entries: c.Entries}).MarshalCheckpoint()),
			must((&memorystate.MemoryManagerCheckpointV1{PolicyName: m.PolicyName, MachineState: m.MachineState, Entries: m.Entries}).MarshalCheckpoint()))
	}
	return all
}

// restore reads one layout, and checks the result against the real managers.
func (p *pair) restore(layout string, folder fstest.MapFS, pods []*v1.Pod) (*placement.State, error) {
	files, err := checkpoint.Read(folder, nil)
	if err != nil {
		return nil, err
	}
	if got := fmt.Sprintf("cpu%d-memory%d", files.Layouts[checkpoint.CPUFile], files.Layouts[checkpoint.MemoryFile]); got != layout {
		return nil, fmt.Errorf("read as %s", got)
	}
	s := must(newState(p.config))
	restored, err := files.Restore(s, pods)
	if err != nil {
		return nil, err
	}
	if found := files.Disagreements(s); len(found) > 0 {
		return nil, fmt.Errorf("disagreements: %q", found)
	}
	// The device manager does not write its file when it sweeps.
	for _, stale := range restored.Stale {
		if !stale.Freed {
			return nil, fmt.Errorf("the deleted pod %s still counts", stale.Grant.Request.UID)
		}
	}
	for _, change := range append(restored.Grants, restored.Account) {
		if err := s.Apply(change); err != nil {
			return nil, err
		}
	}
	return s, p.compareState(s)
}

// restoreEachLayout leaves the pair with the last state that it restored.
func (p *pair) restoreEachLayout(pods []*v1.Pod) error {
	for layout, folder := range layouts() {
		_, err := p.restore(layout, folder, nil)
		if err == nil {
			p.state, err = p.restore(layout, folder, pods)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", layout, err)
		}
	}
	return nil
}

// A history goes on from the restored state, so that what was read is also seen
// to decide and to free as the original does.
func TestHistoriesGoOnFromStateFiles(t *testing.T) {
	needManagers(t)
	restores := 0
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories+2)/3; seed++ {
		h := newHistory(t, rand.NewPCG(seed, 1), tally{})
		// The newest pod's init containers still have their memory at this point.
		h.afterAdmission = func() error {
			if !h.chance(30) {
				return nil
			}
			restores++
			var pods []*v1.Pod
			for _, pod := range h.running {
				pod = pod.DeepCopy()
				pod.Status.Phase = v1.PodRunning
				pods = append(pods, pod)
			}
			err := h.restoreEachLayout(pods)
			for _, pod := range pods {
				if err == nil {
					err = h.compareCPUsAndDevices(h.state.Grant(placement.PodUID(pod.UID)))
				}
			}
			return err
		}
		if err := h.play(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	t.Logf("%d states restored in each layout", restores)
	if restores == 0 && *histories > 30 {
		t.Error("no state was restored")
	}
}

// sample is two nodes with 8 CPUs and 16Gi each. Its pods are one with an init
// container and a device, and one that the kubelet places as a whole.
const (
	sampleMachine = `{"num_cores": 16, "num_physical_cores": 8, "num_sockets": 2, "memory_capacity": 34359738368, "topology": [
		{"node_id": 0, "memory": 17179869184, "cores": [{"thread_ids": [0, 1]}, {"thread_ids": [2, 3]}, {"thread_ids": [4, 5]}, {"thread_ids": [6, 7]}]},
		{"node_id": 1, "memory": 17179869184, "cores": [{"thread_ids": [8, 9], "socket_id": 1}, {"thread_ids": [10, 11], "socket_id": 1},
			{"thread_ids": [12, 13], "socket_id": 1}, {"thread_ids": [14, 15], "socket_id": 1}]}]}`
	sampleConfig = `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cpuManagerPolicy": "static",
		"memoryManagerPolicy": "Static", "topologyManagerPolicy": "best-effort", "topologyManagerScope": "pod", "reservedSystemCPUs": "0",
		"kubeReserved": {"memory": "924Mi"}, "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}`
	samplePods = `[
		{"metadata": {"name": "db", "uid": "u0"}, "spec": {
			"initContainers": [{"name": "setup", "resources": {"limits": {"cpu": "4", "memory": "1Gi"}}}],
			"containers": [{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "2Gi", "example.com/gpu": "1"}}}]}},
		{"metadata": {"name": "whole", "uid": "u1"}, "spec": {
			"resources": {"requests": {"cpu": "4", "memory": "4Gi"}, "limits": {"cpu": "4", "memory": "4Gi"}},
			"containers": [{"name": "a", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}, {"name": "b"}, {"name": "c"}]}}]`
)

func TestSampleInEveryLayout(t *testing.T) {
	needManagers(t)
	config := managers.Config{Devices: []managers.Device{{Resource: "example.com/gpu", ID: "g0", Nodes: []int{1}}}}
	var pods []*v1.Pod
	if err := errors.Join(json.Unmarshal([]byte(sampleMachine), &config.Machine), json.Unmarshal([]byte(sampleConfig), &config.Kubelet),
		json.Unmarshal([]byte(samplePods), &pods)); err != nil {
		t.Fatal(err)
	}
	// Only the real side gets the gate: berth does not predict with it.
	gated := config
	gated.Kubelet = config.Kubelet.DeepCopy()
	gated.Kubelet.FeatureGates = map[string]bool{"PodLevelResourceManagers": true}
	p := pair{config: config, real: must(managers.Start(gated))}
	defer p.real.Close()

	written := map[string]fstest.MapFS{}
	for i, pod := range pods {
		if result := p.real.Admit(defaulted(pod)); !result.Admit {
			t.Fatal(result.Message)
		}
		p.real.Run(pod)
		if err := p.restoreEachLayout(pods[:i+1]); err != nil {
			t.Fatalf("after pod %s: %v", pod.Name, err)
		}
		maps.Copy(written, layouts())
	}
	if held := p.state.Grant("u1").CPUs(); held.Len() != 4 {
		t.Errorf("the pod that was placed as a whole holds CPUs %s", held)
	}
	if *update {
		for layout, folder := range written {
			dir := filepath.Join("..", "..", "kube", "checkpoint", "testdata", layout)
			if err := errors.Join(os.RemoveAll(dir), os.CopyFS(dir, folder)); err != nil {
				t.Fatal(err)
			}
		}
	}
}
