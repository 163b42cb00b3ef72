package checkpoint_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

// memoryFile has node 1's books and the blocks apart, as the kubelet writes them.
func memoryFile(assignments, reserved int64, entries string) *fstest.MapFile {
	return &fstest.MapFile{Data: fmt.Appendf(nil, `{"policyName": "Static", "entries": {"u0": {%s}}, "machineState": {
		"1": {"numberOfAssignments": %d, "cells": [1], "memoryMap": {"memory": {"total": 17179869184, "reserved": %d}}}}}`, entries, assignments, reserved)}
}

func block(container string, bytes int64) string {
	return fmt.Sprintf(`%q: [{"numaAffinity": [1], "type": "memory", "size": %d}]`, container, bytes)
}

func TestAdmitted(t *testing.T) {
	type scene struct {
		folder   fstest.MapFS
		pod      *corev1.Pod
		others   []*corev1.Pod
		stranger bool
	}
	mirror := func(phase corev1.PodPhase) *corev1.Pod {
		pod := parsePod(samplePod)
		pod.UID, pod.Name, pod.Status.Phase = "m0", "mirror", phase
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "u0"}
		return pod
	}
	const held, free = "u0 default/db 8-11 gpu=u0 2Gi/1", "gpu= 0/0"
	for name, test := range map[string]struct {
		edit func(*scene)
		want string
	}{
		"admitted, and not yet heard of": {func(*scene) {}, held},
		"with a bad annotation":          {func(s *scene) { s.pod.Annotations = map[string]string{"berth/cors": "x"} }, held},
		"terminating":                    {func(s *scene) { s.pod.DeletionTimestamp = new(metav1.Now()) }, held},
		"rejected":                       {func(s *scene) { s.pod.Status.Phase = corev1.PodFailed }, free},
		"finished":                       {func(s *scene) { s.pod.Status.Phase = corev1.PodSucceeded }, free},
		"deleted":                        {func(s *scene) { s.pod = nil }, free},
		"unknown to the API server":      {func(s *scene) { s.pod, s.stranger = nil, true }, "u0 u0 8-11 gpu=u0 2Gi/1"},
		"static":                         {func(s *scene) { s.pod = mirror(corev1.PodPending) }, "u0 default/mirror 8-11 gpu=u0 2Gi/1"},
		"beside a false mirror":          {func(s *scene) { s.others = []*corev1.Pod{mirror(corev1.PodFailed)} }, held},
		"with other containers": {func(s *scene) {
			s.pod.Spec.Containers[0].Name, s.pod.Status.Phase = "other", corev1.PodRunning
		}, held},
		"not begun": {func(s *scene) {
			s.folder = only(checkpoint.CPUFile, `{"policyName": "static", "defaultCpuSet": "0-15"}`)
		}, free},
		"without device": {func(s *scene) { delete(s.folder, checkpoint.DeviceFile) }, free + " unsettled"},
		"without memory": {func(s *scene) { s.folder[checkpoint.MemoryFile] = memoryFile(1, gi, block("setup", gi)) }, free + " unsettled"},
		"without the app's CPUs": {func(s *scene) {
			s.folder[checkpoint.CPUFile].Data = []byte(`{"policyName": "static", "defaultCpuSet": "0-7,12-15", "entries": {"u0": {"setup": "8-11"}}}`)
		}, free + " unsettled"},
		"started without its device": {func(s *scene) {
			delete(s.folder, checkpoint.DeviceFile)
			s.pod.Status.StartTime = new(metav1.Now())
		}, "u0 default/db 8-11 gpu= 2Gi/1"},
		"the node's books before the block": {func(s *scene) {
			s.folder[checkpoint.MemoryFile], s.pod = memoryFile(1, gi, ""), nil
		}, "gpu= 1Gi/1 unsettled"},
		"the init container's block not yet cut": {func(s *scene) {
			s.folder[checkpoint.MemoryFile] = memoryFile(2, 2*gi, block("setup", gi)+","+block("app", 2*gi))
		}, "u0 default/db 8-11 gpu=u0 2Gi/2 unsettled"},
		"memory that the kubelet has lost": {func(s *scene) {
			s.folder[checkpoint.MemoryFile] = memoryFile(1, 3*gi, block("app", 2*gi))
		}, "u0 default/db 8-11 gpu=u0 3Gi/1"},
	} {
		s := scene{folder: sample(samples[2]), pod: parsePod(samplePod)}
		s.pod.Status.Phase = corev1.PodPending
		test.edit(&s)
		idle := stateOf(sampleMachine, nil)
		idle = must(idle.With(idle.Machine(), *idle.Policy(), []placement.Device{{Resource: "example.com/gpu", ID: "g0"}}))
		pods := slices.DeleteFunc(slices.Concat(s.others, []*corev1.Pod{s.pod}, s.others), func(pod *corev1.Pod) bool { return pod == nil })
		admitted, err := must(checkpoint.Read(s.folder, nil)).Admitted(idle, pods, func(uid placement.PodUID, containers []string) bool {
			return s.stranger && uid == "u0" && slices.Equal(containers, []string{"app", "setup"})
		})
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := summarise(admitted); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// summarise gives the grants, the GPU's holder, and node 1's bytes and blocks.
func summarise(a checkpoint.Admitted) string {
	var words []string
	for _, g := range a.State.Grants() {
		words = append(words, string(g.Request.UID), g.Request.String(), g.CPUs().String())
	}
	_, used := a.State.MemoryByNode(placement.Memory)
	_, blocks := a.State.KubeletGroup(1)
	words = append(words, fmt.Sprintf("gpu=%s %s/%d", a.State.Devices("example.com/gpu")[0].Holder, placement.Memory.Format(used[1]), blocks))
	if a.Unsettled {
		words = append(words, "unsettled")
	}
	return strings.Join(words, " ")
}
