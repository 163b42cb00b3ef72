package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/sharedtest"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

const gi = 1 << 30

// The kubelet's own code wrote these folders; see test/conformance.
var samples = []string{"cpu2-memory1", "cpu3-memory2", "cpu4-memory3"}

var fileNames = []string{checkpoint.CPUFile, checkpoint.MemoryFile, checkpoint.DeviceFile}

const samplePod = `{"metadata": {"name": "db", "uid": "u0"}, "status": {"phase": "Running"}, "spec": {
	"initContainers": [{"name": "setup", "resources": {"limits": {"cpu": "4", "memory": "1Gi"}}}],
	"containers": [{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "2Gi", "example.com/gpu": "1"}}}]}}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sample(layout string) fstest.MapFS {
	folder := fstest.MapFS{}
	for _, name := range fileNames {
		folder[name] = &fstest.MapFile{Data: must(os.ReadFile(filepath.Join("testdata", layout, name)))}
	}
	return folder
}

func only(name, text string) fstest.MapFS { return fstest.MapFS{name: {Data: []byte(text)}} }

func parsePod(text string) *corev1.Pod {
	pod := &corev1.Pod{}
	return must(pod, json.Unmarshal([]byte(text), pod))
}

func stateOf(source string, edit func(*placement.Policy)) *placement.State {
	m, _, err := topology.Load(source)
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs, policy.ReservedMemory = idset.Of(0), []placement.Block{{Resource: placement.Memory, Bytes: gi}}
	if edit != nil {
		edit(&policy)
	}
	return must(placement.NewState(must(m, err), policy, nil))
}

const sampleMachine = "sockets=2,nodes=2,cores=8,threads=2,siblings=adjacent,memory=32Gi"

// restore applies the grants alone, as for the joint placement.
func restore(t *testing.T, folder fs.FS, s *placement.State, pods ...*corev1.Pod) *checkpoint.Restored {
	t.Helper()
	files, err := checkpoint.Read(folder, checkpoint.Containers(pods))
	if err != nil {
		t.Fatal(err)
	}
	restored, err := files.Restore(s, pods)
	if err != nil {
		t.Fatal(err)
	}
	for _, change := range restored.Grants {
		if err := s.Apply(change); err != nil {
			t.Fatal(err)
		}
	}
	return restored
}

func want[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an error with %q", err, phrase)
	}
}

func TestEveryLayout(t *testing.T) {
	for _, layout := range samples {
		layouts := must(checkpoint.Read(sample(layout), nil)).Layouts
		want(t, "layout", fmt.Sprintf("cpu%d-memory%d", layouts[checkpoint.CPUFile], layouts[checkpoint.MemoryFile]), layout)
		s := stateOf(sampleMachine, nil)
		restored := restore(t, sample(layout), s, parsePod(samplePod))
		want(t, "db", s.Grant("u0").Containers[1], "{8-9  false 1 [{memory 1 2147483648}] map[example.com/gpu:[g0]] false}")
		want(t, "leaks", restored.Leaks, "[{u0 default/db setup 10-11}]")
		want(t, "warnings", restored.Warnings, "[]")
		if layout != samples[0] {
			// The list lacks a pod that holds CPUs, so it cannot be complete.
			want(t, "the unlisted pod's CPUs", s.Grant("u1").CPUs(), "2-5")
			want(t, "freed", restored.Stale[0].Freed, "false")
		}
	}
}

func TestSavedWithAnEditor(t *testing.T) {
	for _, layout := range samples {
		folder := sample(layout)
		for _, file := range folder {
			var indented bytes.Buffer
			if err := json.Indent(&indented, file.Data, "", "  "); err != nil {
				t.Fatal(err)
			}
			file.Data = []byte("\ufeff" + strings.ReplaceAll(indented.String(), "\n", "\r\n") + "\r\n")
		}
		restore(t, folder, stateOf(sampleMachine, nil))
	}
}

func TestEditsAreCaught(t *testing.T) {
	for _, layout := range samples {
		for name, edit := range map[string][2]string{
			checkpoint.CPUFile: {"8-9", "8"}, checkpoint.MemoryFile: {"2147483648", "2147483649"}, checkpoint.DeviceFile: {"g0", "g1"},
		} {
			folder := sample(layout)
			folder[name].Data = bytes.ReplaceAll(folder[name].Data, []byte(edit[0]), []byte(edit[1]))
			_, err := checkpoint.Read(folder, nil)
			wantError(t, err, name+": the stored checksum is")
		}
	}
}

func TestBadFolders(t *testing.T) {
	const node = `"machineState": {"0": {"cells": [0]}}`
	for phrase, folder := range map[string]fstest.MapFS{
		"none of cpu_manager_state": {},
		"not a regular file":        {checkpoint.CPUFile: {Mode: fs.ModeNamedPipe}},
		"not valid JSON at byte 0":  only(checkpoint.CPUFile, ""),
		"no policyName":             only(checkpoint.MemoryFile, "{}"),
		"hold 16384 CPUs":           only(checkpoint.CPUFile, `{"policyName": "static", "podEntries": {"a": {"cpuSet": "0-8191"}, "b": {"cpuSet": "0-8191"}}}`),
		"no Data":                   only(checkpoint.DeviceFile, "{}"),
		"unexpected number":         only(checkpoint.CPUFile, `{"policyName": 1}`),
		"defaultCpuSet:":            only(checkpoint.CPUFile, `{"policyName": "static", "defaultCpuSet": "3-1"}`),
		"in defaultCpuSet too":      only(checkpoint.CPUFile, `{"policyName": "static", "defaultCpuSet": "0-1", "entries": {"u": {"c": "1"}}}`),
		"names node 7":              only(checkpoint.MemoryFile, `{"policyName": "Static", `+node+`, "entries": {"u": {"c": [{"numaAffinity": [7], "type": "memory"}]}}}`),
	} {
		_, err := checkpoint.Read(folder, nil)
		wantError(t, err, phrase)
	}
}

func fnv32(text string) uint32 {
	hash := fnv.New32a()
	hash.Write([]byte(text))
	return hash.Sum32()
}

func TestOldestCPULayout(t *testing.T) {
	sum := fnv32("(*state.CPUManagerCheckpoint){PolicyName:(string)static DefaultCPUSet:(string)0-7,12-15 " +
		"Entries:(map[string]string)map[aaa:8-11 bbb:8-9] Checksum:(checksum.Checksum)0}")
	folder := only(checkpoint.CPUFile, fmt.Sprintf(`{"policyName":"static","defaultCpuSet":"0-7,12-15","entries":{"aaa":"8-11","bbb":"8-9"},"checksum":%d}`, sum))
	pod := parsePod(samplePod)
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "setup", ContainerID: "containerd://aaa"}}
	_, err := checkpoint.Read(folder, checkpoint.Containers([]*corev1.Pod{pod}))
	wantError(t, err, `container ID "bbb"`)

	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", ContainerID: "docker://bbb"}}
	s := stateOf(sampleMachine, nil)
	restored := restore(t, folder, s, pod)
	want(t, "app", s.Grant("u0").Containers[1].CPUs, "8-9")
	want(t, "warnings", restored.Warnings, "[memory_manager_state is missing, so no memory counts as held]")
}

func TestOldestDeviceLayout(t *testing.T) {
	sum := fnv32("(checkpoint.checkpointData){PodDeviceEntries:([]checkpoint.PodDevicesEntry)[{PodUID:(string)u0 ContainerName:(string)c " +
		"ResourceName:(string)a/b DeviceIDs:([]string)[g1] AllocResp:([]uint8)[1 2]}] RegisteredDevices:(map[string][]string)map[a/b:[g0]]}")
	files := must(checkpoint.Read(only(checkpoint.DeviceFile, fmt.Sprintf(`{"Data": {"PodDeviceEntries": [{"PodUID": "u0", "ContainerName": "c",
		"ResourceName": "a/b", "DeviceIDs": ["g1"], "AllocResp": "AQI="}], "RegisteredDevices": {"a/b": ["g0"]}}, "Checksum": %d}`, sum)), nil))
	want(t, "layout", files.Layouts[checkpoint.DeviceFile], "1")
	want(t, "devices", files.Devices(), "[{a/b g0  false } {a/b g1  true }]")
}

func TestPodList(t *testing.T) {
	folder := sample(samples[0])
	s := stateOf(sampleMachine, nil)
	restored := restore(t, folder, s)
	want(t, "without a list", []int{len(restored.Stale), len(restored.Leaks), int(s.Requested(placement.CPU))}, "[0 0 4000]")

	mirror := parsePod(samplePod)
	mirror.UID, mirror.Annotations = "mirror", map[string]string{corev1.MirrorPodAnnotationKey: "u0"}
	s = stateOf(sampleMachine, nil)
	restore(t, folder, s, mirror, mirror)
	want(t, "a mirror pod", fmt.Sprint(len(s.Grants()), s.Grant("mirror").CPUs()), "1 8-11")

	ended := parsePod(samplePod)
	ended.Status.Phase = corev1.PodSucceeded
	s = stateOf(sampleMachine, nil)
	restored = restore(t, folder, s, ended)
	want(t, "a pod that has ended", fmt.Sprint(len(s.Grants()), restored.Stale[0].Freed, restored.Account.Memory[1]), "0 true {1 1 0 map[]}")

	other := parsePod(strings.Replace(samplePod, `"setup"`, `"other"`, 1))
	_, err := must(checkpoint.Read(folder, nil)).Restore(stateOf(sampleMachine, nil), []*corev1.Pod{other})
	wantError(t, err, `a container "setup", which pod "default/db" does not`)
}

func TestWideBlocksFollowTheAccount(t *testing.T) {
	node := func(used int64) string {
		return fmt.Sprintf(`{"numberOfAssignments": 1, "cells": [0, 1], "memoryMap": {"memory": {"total": %d, "reserved": %d}}}`, 16*gi, used*gi)
	}
	s := stateOf(sampleMachine, nil)
	restore(t, only(checkpoint.MemoryFile, fmt.Sprintf(`{"policyName": "Static", "machineState": {"0": %s, "1": %s},
		"entries": {"u": {"c": [{"numaAffinity": [0, 1], "type": "memory", "size": %d}]}}}`, node(11), node(9), 20*gi)), s)
	_, used := s.MemoryByNode(placement.Memory)
	want(t, "used", used, fmt.Sprint([]int64{11 * gi, 9 * gi}))
}

func TestDisagreements(t *testing.T) {
	files := must(checkpoint.Read(sample(samples[0]), nil))
	want(t, "the same policy", files.Disagreements(stateOf(sampleMachine, nil)), "[]")
	for phrase, edit := range map[string]func(*placement.Policy){
		`cpuManagerPolicy "static", not "none"`:    func(p *placement.Policy) { p.CPU = placement.CPUNone },
		`memoryManagerPolicy "Static", not "None"`: func(p *placement.Policy) { p.Memory = placement.MemoryNone },
		"pods on CPUs 8, which are reserved":       func(p *placement.Policy) { p.ReservedCPUs = idset.Of(8) },
		"not written under strict-cpu-reservation": func(p *placement.Policy) { p.CPUOptions.StrictReservation = true },
		"1Gi of reservedMemory on node 0, not 0":   func(p *placement.Policy) { p.ReservedMemory = nil },
	} {
		if found := files.Disagreements(stateOf(sampleMachine, edit)); len(found) != 1 || !strings.Contains(found[0], phrase) {
			t.Errorf("got %q, want %q", found, phrase)
		}
	}
	_, err := files.Restore(stateOf("sockets=2,cores=8,threads=1,memory=32Gi", nil), nil)
	wantError(t, err, "names CPUs 8-15, but the machine has 0-7")
	_, err = files.Restore(stateOf("sockets=1,cores=8,threads=2,memory=32Gi", nil), nil)
	wantError(t, err, "names node 1")
}

func TestFilesOfTheRealManagers(t *testing.T) {
	checkSnapshots(t, sharedtest.Sample("kubelet", "state"), sampleMachine, map[string]string{
		"running":      "shared 0-1,6-7,12-15, memory [2147483648 1073741824], 2 pods, 0 stale, leaks [4-5]",
		"web-unlisted": "shared 0-1,6-7,12-15, memory [2147483648 1073741824], 2 pods, 1 stale, leaks [4-5]",
		"web-ended":    "shared 0-1,6-15, memory [2147483648 0], 1 pods, 1 stale, leaks [4-5]",
	})
}

func TestFilesOfARealKubelet(t *testing.T) {
	const machine = "sockets=2,cores=4,threads=2,siblings=adjacent,memory=4Gi,hugepages-2Mi=128Mi"
	checkSnapshots(t, sharedtest.Path(t, "lab", "kubelet-state"), machine, map[string]string{
		"0-empty":     "shared 0-7, memory [0 0], 0 pods, 0 stale, leaks []",
		"1-running":   "shared 0,7, memory [171966464 201326592], 4 pods, 0 stale, leaks [2-3]",
		"2-b-deleted": "shared 0,4-5,7, memory [171966464 67108864], 3 pods, 1 stale, leaks [2-3]",
	})
}

func checkSnapshots(t *testing.T, root, machine string, summaries map[string]string) {
	for snapshot, wanted := range summaries {
		var list struct{ Items []*corev1.Pod }
		if err := json.Unmarshal(must(os.ReadFile(filepath.Join(root, snapshot, "pods.json"))), &list); err != nil {
			t.Fatal(err)
		}
		s := stateOf(machine, nil)
		restored := restore(t, os.DirFS(filepath.Join(root, snapshot)), s, list.Items...)
		var leaked []idset.Set
		for _, leak := range restored.Leaks {
			leaked = append(leaked, leak.CPUs)
		}
		_, used := s.MemoryByNode(placement.Memory)
		want(t, snapshot, fmt.Sprintf("shared %s, memory %v, %d pods, %d stale, leaks %v", s.SharedCPUs(), used, len(s.Grants()), len(restored.Stale), leaked), wanted)
	}
}

// FuzzRead has seeds without a checksum too, so that edits get past it.
func FuzzRead(f *testing.F) {
	for _, layout := range samples {
		folder := sample(layout)
		cpu, memory, devices := folder[fileNames[0]].Data, folder[fileNames[1]].Data, folder[fileNames[2]].Data
		f.Add(cpu, memory, devices)
		unsummed := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("hecksum"), []byte("x")) }
		f.Add(unsummed(cpu), unsummed(memory), []byte{})
	}
	f.Add([]byte(`{"policyName":"static","defaultCpuSet":"0","entries":{"id":"1-2"}}`), []byte{}, []byte{})
	ids := &containermap.Map{}
	ids.Add("id", containermap.Ref{PodUID: "u0", Container: "app"})
	empty, pod := stateOf(sampleMachine, nil), parsePod(samplePod)
	f.Fuzz(func(t *testing.T, cpu, memory, devices []byte) {
		folder := fstest.MapFS{}
		for i, text := range [][]byte{cpu, memory, devices} {
			if len(text) > 0 {
				folder[fileNames[i]] = &fstest.MapFile{Data: text}
			}
		}
		files, err := checkpoint.Read(folder, ids)
		if err != nil {
			return
		}
		files.Disagreements(empty)
		for _, pods := range [][]*corev1.Pod{nil, {pod}} {
			restored, err := files.Restore(empty, pods)
			if err != nil {
				continue
			}
			s := empty.Clone()
			for _, change := range slices.Concat(restored.Grants, []placement.Change{restored.Account}) {
				if err := s.Apply(change); err != nil {
					t.Fatal(err)
				}
			}
			joint.New().Largest(s)
			if err := s.Verify(); err != nil {
				t.Fatal(err)
			}
		}
	})
}
