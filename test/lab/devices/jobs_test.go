//go:build lab

// Package devices tests that a job lands beside its PCI device, whatever names it.
package devices

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices/cdi"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/test/lab"
)

const resource = "example.com/card"

func berth(state, command string, args ...string) *exec.Cmd {
	return exec.Command("berth", append([]string{command, "--state-dir", state}, args...)...)
}

// expectJobOn starts a job that asks for one device, and checks with the kernel where it is.
func expectJobOn(t *testing.T, node int, state string, flags []string, variables ...string) {
	t.Helper()
	flags = append(flags, "--cpus=2", "--memory=128Mi", "--device", resource+"=1", "--", "workload", "-memory=32")
	job := lab.Start(t, berth(state, "run", flags...))
	pid := job.Ready()
	_, messages := job.Output()
	cpus, nodes := lab.CPUs(t, pid), lab.MemoryNodes(t, pid)
	pages, _ := lab.Pages(t, pid)
	t.Logf("%skernel: CPUs %s, memory nodes %s, pages %v", messages, cpus, nodes, pages)
	if cpus.Len() != 2 || !cpus.SubsetOf(idset.Range(4*node, 4*node+3)) || !nodes.Equal(idset.Of(node)) || pages[node] < 32<<8 || pages[1-node] > 0 {
		t.Errorf("the job is not all on node %d", node)
	}
	environment := lab.Read(t, fmt.Sprintf("/proc/%d/environ", pid))
	for _, variable := range variables {
		if !strings.Contains(environment, variable+"\x00") {
			t.Errorf("%s is missing from %q", variable, environment)
		}
	}
	if second := lab.Run(t, berth(state, "run", flags...)); second.Status != 125 || !strings.Contains(second.Stderr, resource) {
		t.Errorf("a second job for the one device ended with %d: %s", second.Status, second.Stderr)
	}
	job.Signal(syscall.SIGTERM)
	job.Wait()
}

func TestJobFollowsTheDeviceOfAPlugin(t *testing.T) {
	state, root := filepath.Join(t.TempDir(), "state"), plugintest.Dir(t)
	dir := filepath.Join(root, "device-plugins")
	daemon := lab.Start(t, berth(state, "serve", "--device-plugins="+root, "--plugin-timeout=5m", "--plugin-wait=5m"))
	lab.Eventually(t, "the host", func() error {
		if daemon.Ended() {
			t.Fatalf("the daemon has ended: %+v", daemon.Wait())
		}
		return unixsock.Probe(filepath.Join(dir, "kubelet.sock"))
	})
	// The plugin names no node: berth has only the address in the id to go by.
	p := &plugintest.Plugin{Resource: resource, Devices: []*api.Device{plugintest.Device(lab.FarDevice)}}
	p.Start(t, dir, "card.sock")
	expectJobOn(t, 1, state, nil, "VISIBLE="+lab.FarDevice, "BERTH_DEVICES_EXAMPLE_COM_CARD="+lab.FarDevice)

	// Node 1 is not simply where every job goes.
	p.List(plugintest.Device("near", 0))
	lab.Eventually(t, "the new list", func() error {
		if result := lab.Run(t, berth(state, "run", "--cpus=1", "--device", resource+"=1", "--dry-run")); !strings.Contains(result.Stdout, "near") {
			return fmt.Errorf("got %+v", result)
		}
		return nil
	})
	expectJobOn(t, 0, state, nil, "VISIBLE=near")
}

func TestJobFollowsTheDeviceOfACDISpec(t *testing.T) {
	dir := t.TempDir()
	lab.Write(t, filepath.Join(dir, "card.yaml"), `cdiVersion: 0.6.0
kind: `+resource+`
devices:
- name: card0
  annotations: {berth/pci: "`+lab.FarDevice+`"}
  containerEdits: {env: [CARD=/dev/hwrng]}
`)
	expectJobOn(t, 1, filepath.Join(dir, "state"), []string{"--cdi-dir", dir}, "CARD=/dev/hwrng", "BERTH_DEVICES_EXAMPLE_COM_CARD=card0")
}

func TestJobFollowsTheDeviceOfAList(t *testing.T) {
	dir := t.TempDir()
	list := filepath.Join(dir, "devices.yaml")
	lab.Write(t, list, fmt.Sprintf("- {resource: %s, id: card0, pci: %q}\n", resource, lab.FarDevice))
	expectJobOn(t, 1, filepath.Join(dir, "state"), []string{"--devices", list}, "BERTH_DEVICES_EXAMPLE_COM_CARD=card0")
}

// The guest's first disk is a PCI function, so its node leads to that address.
func TestCDIDeviceIsLocatedByItsNode(t *testing.T) {
	dir := t.TempDir()
	link, err := os.Readlink("/sys/block/vda")
	if err != nil {
		t.Fatal(err)
	}
	lab.Write(t, filepath.Join(dir, "disk.yaml"), "cdiVersion: 0.6.0\nkind: "+resource+"\ndevices: [{name: disk, containerEdits: {deviceNodes: [{path: /dev/vda}]}}]\n")
	specs, err := cdi.Load([]string{dir})
	if err != nil {
		t.Fatal(err)
	}
	if address := specs.Devices()[resource][0].PCI; address == "" || !strings.Contains(link, "/"+string(address)+"/virtio") {
		t.Errorf("got %q for %s", address, link)
	}
}
