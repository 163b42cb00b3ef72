package cri

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestWhatEachVersionDoes(t *testing.T) {
	for runtime, want := range map[string]string{
		"containerd 1.6.20~ds1":     "old small cdi",
		"containerd v1.7.15":        "old small cdi",
		"containerd 1.7.16":         "small cdi",
		"containerd v1.7.26-k3s1":   "cdi waits",
		"containerd 1.7.30":         "waits",
		"containerd v2.0.2":         "cdi",
		"containerd 2.0.11+unknown": "cdi waits",
		"containerd v2.1.0":         "waits",
		"containerd main":           "waits",
		"cri-o 1.30.14-3.rhaos4.17": "old small cdi waits",
		"cri-o 1.31.0":              "small cdi waits",
		"cri-o 1.33.5":              "cdi waits",
		"cri-o 1.34.0":              "waits",
		"another 1.2.3":             "waits",
	} {
		name, version, _ := strings.Cut(runtime, " ")
		id := Identity{Name: name, Version: version}
		var got []string
		for i, holds := range []bool{id.CheckJoinable() != nil, !id.SplitsListings(), id.CheckCDI() != nil, id.StopsHoldUpJoining()} {
			if holds {
				got = append(got, []string{"old", "small", "cdi", "waits"}[i])
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s is %q, want %q", runtime, got, want)
		}
	}
}

func TestHandlersAreKnownByWhatTheyRun(t *testing.T) {
	for _, c := range []struct {
		name, config string
		want         []string
	}{
		{"containerd", `{"containerd": {"defaultRuntimeName": "safe", "runtimes": {
			"safe": {"runtimeType": "io.containerd.runsc.v1", "options": null},
			"plain": {"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "/usr/bin/crun", "SystemdCgroup": true}},
			"kata": {"runtimeType": "io.containerd.runc.v2"},
			"vm": {"runtimeType": "io.containerd.kata-qemu.v2"}}}}`, []string{"", "safe", "vm"}},
		{"cri-o", `{"crio": {"DefaultRuntime": "plain", "Runtimes": {
			"safe": {"RuntimeType": "oci", "RuntimePath": "/usr/local/bin/runsc"}, "plain": {"RuntimePath": "/usr/bin/crun"},
			"vm": {"RuntimeType": "vm"}}}}`, []string{"safe", "vm", "kata"}},
		{"cri-o", `{"sandboxImage": "pause"}`, []string{"kata"}},
	} {
		id := Identity{Name: c.name}
		if err := json.Unmarshal([]byte(c.config), &id.config); err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc([]string{"", "safe", "plain", "vm", "kata"}, func(name string) bool { return !id.Virtualizes(name) })
		if !slices.Equal(got, c.want) {
			t.Errorf("%s virtualizes %q, want %q", c.name, got, c.want)
		}
	}
}
