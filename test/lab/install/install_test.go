//go:build lab

// Package install_test runs berth as people install it: the chart's pod from the
// image, and the package's unit.
package install_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
	"github.com/berth/berth/test/lab/internal/guests"
)

const (
	config   = "{apiVersion: berth/v1, kind: Config, reservedSystemCPUs: '0', reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}"
	stateDir = "/var/lib/berth"
)

func released(file string) string { return filepath.Join(guests.JobDir, guests.ReleaseDir, file) }

// runGuaranteed starts a pod that is due two CPUs, and returns its process.
func runGuaranteed(c *cluster.Cluster, name string) int {
	c.Run(cluster.Pod(name, cluster.Container("app", "cpu=2,memory=64Mi")))
	return c.PID(name, "app")
}

// awaitPinned returns the CPUs of such a pod once they are its own, and nothing throttles it.
func awaitPinned(t *testing.T, pid int) idset.Set {
	t.Helper()
	lab.Eventually(t, "two CPUs and no quota", func() error {
		if cpus := lab.CPUs(t, pid); cpus.Len() != 2 {
			return fmt.Errorf("it has CPUs %s", cpus)
		}
		return cluster.Unthrottled(t, pid)
	})
	return lab.CPUs(t, pid)
}

func wantNoComplaint(t *testing.T, log string) {
	t.Helper()
	for _, word := range []string{"cgroup", "denied", "read-only", "not permitted", "systemd"} {
		if strings.Contains(log, word) {
			t.Errorf("the daemon's log says %q", word)
		}
	}
}
