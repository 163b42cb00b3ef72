package engine_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

func TestJobsAndCallersGetOnlyMemoryThatIsThere(t *testing.T) {
	host, err := runtimetest.NewHost(filepath.Join(t.TempDir(), "cgroup"), "sockets=2,cores=8,threads=1,memory=16Gi")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	var warnings []string
	options := engine.Options{Meter: host.Meter(), Warn: func(message string) { warnings = append(warnings, message) }}
	options.Machine, _, _ = host.Machine()
	e, err := engine.Open(options)
	check(err)
	defer e.Close()
	request := func(uid placement.PodUID, gi int64) placement.Request {
		return placement.Request{UID: uid, QoS: placement.Guaranteed, Intent: placement.Intent{Topology: placement.TopologySingleNode}, Containers: []placement.Container{
			{Name: "app", Requests: placement.Amounts{placement.CPU: 1000, placement.Memory: gi << 30}},
		}}
	}
	take := func(onNode0, onNode1 int64) {
		check(host.SetInUse(placement.Block{Resource: placement.Memory, Bytes: onNode0 << 30}, placement.Block{Resource: placement.Memory, Node: 1, Bytes: onNode1 << 30}))
	}
	wantRefusal := func(_ *placement.Grant, err error) {
		t.Helper()
		if !strings.Contains(fmt.Sprint(err), "in use outside any grant") {
			t.Errorf("got %v, want a refusal", err)
		}
	}

	take(6, 0)
	group := host.Cgroup("job")
	s, err := e.AdmitJob(t.Context(), request("job", 4), func(*placement.State) (engine.JobRecord, error) {
		return fmt.Appendf(nil, `{"cgroup": {"version": 1, "dirs": {"cpuset": %q, "memory": %[1]q}}}`, group.Folders()[0]), nil
	})
	if check(err); s.Grant("job").Containers[0].MemoryNodes.String() != "1" {
		t.Errorf("the job has %+v", s.Grant("job"))
	}

	// Whether node 1 has room depends on whose its 3Gi are.
	take(6, 3)
	wantRefusal(e.Admit(t.Context(), request("pod", 3)))
	stat := fmt.Appendf(nil, "hierarchical_anon=0 N1=%d\n", 3<<30/int64(os.Getpagesize()))
	check(errors.Join(os.MkdirAll(group.Folders()[0], 0o755), os.WriteFile(filepath.Join(group.Folders()[0], "memory.numa_stat"), stat, 0o644)))
	_, err = e.Admit(t.Context(), request("pod", 3))
	check(err)
	take(6, 7)
	grow := func(r *placement.Request) { *r = request("pod", 4) }
	wantRefusal(e.Revise(t.Context(), "pod", grow))

	check(os.RemoveAll(host.Meter().Root))
	_, err = e.Revise(t.Context(), "pod", grow)
	if _, measureErr := e.Measure(t.Context()); errors.Join(err, measureErr) != nil || len(warnings) != 1 {
		t.Errorf("without counters: %v, %v, %q", err, measureErr, warnings)
	}
}
