package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func filesIn(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for _, entry := range entries {
		text, _ := os.ReadFile(filepath.Join(dir, entry.Name())) // A folder counts by its name.
		files[entry.Name()] = string(text)
	}
	return files
}

func TestLivePlansBesideARunningManager(t *testing.T) {
	const source = "cores=8,memory=16Gi"
	machine, _, err := topology.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(t.TempDir(), "state")
	manager, err := berth.Start(berth.Options{Machine: machine, StateDir: dir}, berth.Inventory{})
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Stop()
	grant, err := manager.Admit(t.Context(), placement.Request{UID: "u", Namespace: "db", Name: "main", QoS: placement.Guaranteed,
		Containers: []placement.Container{{Name: "app", Requests: placement.Amounts{placement.CPU: 3000, placement.Memory: 1 << 30}}}})
	if err != nil || grant.CPUs().String() != "1-3" {
		t.Fatal(grant, err)
	}
	before := filesIn(t, dir)
	reserving := func(cpus string) string {
		return "--config=" + saved(t, map[string]string{"apiVersion": "berth/v1", "kind": "Config", "reservedSystemCPUs": cpus})
	}
	const pod = `{"kind":"Pod","metadata":{"name":"new"},"spec":{"containers":[{"name":"c","resources":{"limits":{"cpu":5,"memory":"1Gi"}}}]}}`
	for _, test := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{reserving("0")}, exitOK, `Held now:.*db/main +app +1-3 .*No conflicts.*Shared pool: 0,4-7`},
		{[]string{reserving("0"), "-f", "-"}, exitRefused, `db/main holds 3.*ask for 4 CPUs instead of 5.*remove db/main`},
		{[]string{reserving("0-1")}, exitOK, "holds CPUs 1, which are reserved.*After `berth mend`.*db/main +app +2-4 "},
		{[]string{reserving("0-5")}, exitOK, "After `berth mend`.*db/main +refused"},
		{[]string{reserving("0-1"), "-o", "json"}, exitOK, `"conflicts": \[\s*\{\s*"kind": "ReservedCPUs".*"mended".*"cpus": "2-4"`},
		{[]string{"--state-dir", dir + "-typo"}, exitFailure, `state-typo does not exist`},
	} {
		var output strings.Builder
		status := Main(append([]string{"plan", "--live", "--machine", source, "--state-dir", dir}, test.args...), strings.NewReader(pod), &output, &output)
		if status != test.status || !regexp.MustCompile("(?s)"+test.want).MatchString(output.String()) {
			t.Errorf("%v: exit status %d, want %d and %s\n%s", test.args, status, test.status, test.want, &output)
		}
	}
	if !reflect.DeepEqual(before, filesIn(t, dir)) {
		t.Error("the state folder has changed")
	}
}

// A process cannot be given another device, so `berth mend` moves only its CPUs.
func TestLivePreviewsWhatMendDoes(t *testing.T) {
	const source, gpu = "cores=8,memory=16Gi", "example.com/gpu"
	machine, _, err := topology.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(t.TempDir(), "state")
	options := berth.Options{Machine: machine, StateDir: dir, Devices: []placement.Device{{Resource: gpu, ID: "old"}}}
	manager, err := berth.Start(options, berth.Inventory{})
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Stop()
	_, err = manager.Admit(t.Context(), placement.Request{UID: "u", Namespace: "ml", Name: "train", QoS: placement.Guaranteed,
		Containers: []placement.Container{{Name: "app", Requests: placement.Amounts{placement.CPU: 2000, placement.Memory: 1 << 30, gpu: 1}}}})
	if err != nil {
		t.Fatal(err)
	}
	devices := saved(t, []map[string]any{{"resource": gpu, "id": "old", "healthy": false}, {"resource": gpu, "id": "new"}})
	for reserved, want := range map[string]string{
		"0":   "(?s)old, which is unhealthy\n\nAfter `berth mend`:.*ml/train +refused.*other devices",
		"0-1": "After `berth mend`:\n.*\nml/train +app +2-3 +0 +1Gi +old\n",
	} {
		config := saved(t, map[string]string{"apiVersion": "berth/v1", "kind": "Config", "reservedSystemCPUs": reserved})
		var output strings.Builder
		Main([]string{"plan", "--live", "--no-map", "--machine", source, "--state-dir", dir, "--devices", devices, "--config", config},
			nil, &output, &output)
		if !regexp.MustCompile(want).MatchString(output.String()) {
			t.Errorf("with CPUs %s reserved, want %s\n%s", reserved, want, &output)
		}
	}
}
