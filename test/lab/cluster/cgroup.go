//go:build lab

package cluster

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/test/lab"
)

// ContainerCgroup returns the folder of the container's cgroup that lies directly in its pod's.
// With systemd, crun runs the processes in another below that.
func ContainerCgroup(t testing.TB, pid int) string {
	t.Helper()
	return strings.TrimSuffix(lab.Cgroup(t, pid, "cpu"), "/container")
}

// Unthrottled returns an error if a container or its pod has a CPU quota: in the
// kernel, or in systemd, which would write it again.
func Unthrottled(t testing.TB, pid int) error {
	t.Helper()
	container := ContainerCgroup(t, pid)
	units := []string{container, filepath.Dir(container)}
	for _, dir := range slices.Concat(units, []string{lab.Cgroup(t, pid, "cpu")}) {
		if quota := lab.Read(t, dir+"/cpu.max"); !strings.HasPrefix(quota, "max") {
			return fmt.Errorf("%s has the quota %q", dir, quota)
		}
	}
	if !lab.Guest.Systemd {
		return nil
	}
	for _, dir := range units {
		// A unit that is not there has no quota either.
		told := lab.Must(t, "systemctl", "show", "--property=ActiveState,CPUQuotaPerSecUSec", filepath.Base(dir))
		if !strings.Contains(told, "=active") || !strings.Contains(told, "=infinity") {
			return fmt.Errorf("systemd has %q for %s", told, filepath.Base(dir))
		}
	}
	return nil
}
