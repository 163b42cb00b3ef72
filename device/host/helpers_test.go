//go:build unix

package host

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const gpu = "example.com/gpu"

var errPlugin = errors.New("the plugin failed")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type setup struct {
	berth.Options
	source Options
}

// hostOptions has CPUs 0-7 on node 0 and 8-15 on node 1.
func hostOptions(t *testing.T, how berth.Placement) (options setup, pluginDir string) {
	machine, _, err := topology.Load("sockets=2,nodes=2,cores=16,threads=1,memory=32Gi")
	ok(t, err)
	policy, pluginDir := placement.DefaultPolicy(), plugintest.Dir(t)
	policy.ReservedCPUs, policy.ReservedBytes = idset.Of(0), 1<<30
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 1 << 30}}
	return setup{
		berth.Options{Machine: machine, Policy: policy, Placement: how, StateDir: filepath.Join(t.TempDir(), "state"), Logger: slog.New(slog.DiscardHandler)},
		Options{PluginDir: pluginDir, Timeout: plugintest.Patience, Wait: plugintest.Patience},
	}, pluginDir
}

func started(t *testing.T, options setup) *berth.Manager {
	t.Helper()
	options.DeviceSource = Source(options.source)
	m, err := berth.Start(options.Options, berth.Inventory{})
	ok(t, err)
	t.Cleanup(m.Stop)
	return m
}

func app(name string, cpus, gpus int64) placement.Container {
	c := placement.Container{Name: name, Requests: placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: 1 << 30}}
	if gpus > 0 {
		c.Requests[gpu] = gpus
	}
	return c
}

func pod(uid placement.PodUID, containers ...placement.Container) placement.Request {
	return placement.Request{UID: uid, QoS: placement.Guaranteed, Containers: containers}
}
