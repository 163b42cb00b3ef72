package machinestate_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/k8s/machinestate"
)

func TestSame(t *testing.T) {
	const text = `{"format": 1, "placement": "joint"}|{"bootID": "b", "pods": [{"request": {"uid": "u"}, "containers": [{"cpus": "2"}],
		"shortfall": {"reason": "OutOfcpu", "message": "3 free", "short": [{"free": 3}]}}]}`
	object := func(text string) *machinestate.MachineState {
		spec, status, _ := strings.Cut(text, "|")
		return &machinestate.MachineState{Spec: []byte(spec), Status: []byte(status)}
	}
	for edit, want := range map[[2]string]bool{
		{`"format": 1, "placement": "joint"`, `"placement":"joint","format":1`}: true,
		{"3", "4"}:                                  true,
		{"OutOfcpu", "OutOfmemory"}:                 false,
		{`"2"`, `"5"`}:                              false,
		{`"b"`, `"c"`}:                              false,
		{"joint", "kubelet"}:                        false,
		{`"pods": [`, `"pods": [null,`}:             false,
		{`{"format": 1, "placement": "joint"}`, ""}: false,
	} {
		if got := machinestate.Same(object(text), object(strings.ReplaceAll(text, edit[0], edit[1]))); got != want {
			t.Errorf("with %s for %s, Same is %v", edit[1], edit[0], got)
		}
	}
}
