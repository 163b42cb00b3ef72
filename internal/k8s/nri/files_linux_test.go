package nri

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth/device"
)

func TestFolderStandsForItsDeviceNodes(t *testing.T) {
	if _, err := os.Stat("/dev/pts/ptmx"); err != nil {
		t.Skip(err)
	}
	nodes, err := deviceNodes([]device.File{{HostPath: "/dev/pts", ContainerPath: "/dev/cards", Permissions: "rw"}})
	if err != nil || !slices.ContainsFunc(nodes, func(d *api.LinuxDevice) bool { return d.Path == "/dev/cards/ptmx" && d.Major == 5 && d.Minor == 2 }) {
		t.Errorf("got %v, %v", nodes, err)
	}
	for path, words := range map[string]string{t.TempDir(): "a folder without devices", os.Args[0]: "not a device"} {
		if err := CheckFiles([]device.File{{HostPath: path}}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", path, err, words)
		}
	}
}
