//go:build unix

package live

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/kubectl/snapshot"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// collect gives the script no program but cat.
func collect(t *testing.T, root string) []byte {
	bin := t.TempDir()
	ct.Must(0, os.Symlink(ct.Must(exec.LookPath("cat")), bin+"/cat"))
	cmd := exec.Command("sh", "-c", script, "sh", root)
	cmd.Env = []string{"PATH=" + bin}
	return ct.Must(cmd.Output())
}

func TestTheScriptReadsThisMachineAsBerthDoes(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads sysfs")
	}
	var k snapshot.Kubelet
	want, _, err := topology.Options{SkipPCI: true}.Load("")
	ct.Must(0, readCollected(collect(t, ""), &k))
	if diff := cmp.Diff(ct.Must(want, err), k.Topology, cmp.Comparer(idset.Set.Equal)); diff != "" {
		t.Error(diff)
	}
}

func TestTheScriptKeepsStateFilesWholeAndFindsDevices(t *testing.T) {
	files := ct.Sysfs(ct.Idle("sockets=2,cores=16,threads=2,memory=128Gi", placement.TopologyNone).Machine())
	for name, text := range map[string]string{
		"kubelet/" + checkpoint.CPUFile:                    string(ct.Must(os.ReadFile("../../../examples/worker-1/" + checkpoint.CPUFile))),
		"sys/bus/pci/devices/0000:81:00.0/numa_node":       "1\n",
		"sys/bus/pci/devices/0000:01:00.0/numa_node":       "-1\n",
		"proc/driver/nvidia/gpus/0000:81:00.0/information": "Model: \t\t A GPU\nGPU UUID: \t GPU-12ab\nBus Type: \t PCIe\n",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	root := t.TempDir()
	ct.Must(0, os.CopyFS(root, files))
	var k snapshot.Kubelet
	log := collect(t, root)
	ct.Must(0, readCollected(log, &k))
	// Reading verifies the checksum.
	if _, err := checkpoint.Read(k.Files, nil); err != nil || len(k.Topology.Cores) != 16 || fmt.Sprint(k.DeviceNodes) != "map[0000:01:00.0:-1 0000:81:00.0:1 GPU-12ab:1]" {
		t.Errorf("got %v and %+v", err, k)
	}
	if err := readCollected(log[:len(log)-20], &k); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("of a log that is cut: %v", err)
	}
}
