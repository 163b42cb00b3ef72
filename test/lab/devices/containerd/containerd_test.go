//go:build lab

// Package containerd tests berth as the device manager of a containerd host with no kubelet.
package containerd

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

const (
	resource  = "example.com/card"
	pluginDir = cluster.KubeletDir + "/device-plugins"
)

// host drives containerd as crictl would.
type host struct {
	t       *testing.T
	runtime runtimeapi.RuntimeServiceClient
	dir     string
}

func (h *host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// serve starts the daemon, and a plugin with the PCI device of node 1.
func (h *host) serve() *lab.Process {
	daemon := lab.Start(h.t, exec.Command("berth", "serve", "--runtime=containerd", "--device-plugins", "--plugin-timeout=1m", "--plugin-wait=5m",
		"--listen=", "--config", h.dir+"/config.yaml", "--state-dir", h.dir+"/state"))
	lab.Eventually(h.t, "berth to connect", func() error {
		if _, log := daemon.Output(); !strings.Contains(log, "msg=connected") {
			return fmt.Errorf("its log: %s", log)
		}
		return nil
	})
	(&plugintest.Plugin{
		Resource: resource, Devices: []*api.Device{plugintest.Device(lab.FarDevice)},
		Answer: &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{
			Envs:       map[string]string{"FROM_PLUGIN": "plugin"},
			Mounts:     []*api.Mount{{HostPath: h.dir + "/driver", ContainerPath: "/driver", ReadOnly: true}},
			Devices:    []*api.DeviceSpec{{HostPath: "/dev/vda", ContainerPath: "/dev/card", Permissions: "r"}},
			CdiDevices: []*api.CDIDevice{{Name: "example.com/extra=one"}},
		}}},
	}).Start(h.t, pluginDir, "card.sock")
	return daemon
}

// run starts a pod with one container that asks for the device, and two CPUs of its own.
func (h *host) run(name string) (sandbox, container string, err error) {
	ctx := context.Background()
	namespaces := &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE}
	pod := &runtimeapi.PodSandboxConfig{
		Metadata:    &runtimeapi.PodSandboxMetadata{Name: name, Namespace: "default", Uid: name},
		Annotations: map[string]string{"berth/pinning": "exclusive"},
		Linux:       &runtimeapi.LinuxPodSandboxConfig{SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: namespaces}},
	}
	if lab.Guest.Systemd {
		pod.Linux.CgroupParent = "machine.slice"
	}
	started, err := h.runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: pod})
	h.check(err)
	sandbox = started.GetPodSandboxId()
	h.t.Cleanup(func() { h.remove(sandbox) })
	created, err := h.runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: sandbox, SandboxConfig: pod, Config: &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: "app"}, Image: &runtimeapi.ImageSpec{Image: cluster.Image},
		Command: []string{"sleep", "2147483647"}, Annotations: map[string]string{"berth/devices": resource + "=1"},
		Linux: &runtimeapi.LinuxContainerConfig{
			Resources:       &runtimeapi.LinuxContainerResources{CpuShares: 2048, MemoryLimitInBytes: 64 << 20},
			SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: namespaces},
		},
	}})
	if err == nil {
		_, err = h.runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: created.GetContainerId()})
	}
	return sandbox, created.GetContainerId(), err
}

func (h *host) remove(sandbox string) {
	_, err := h.runtime.RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox})
	h.check(err)
}

func (h *host) expectDevice(container string) {
	h.t.Helper()
	script := `echo $FROM_PLUGIN $FROM_CDI $BERTH_DEVICES_EXAMPLE_COM_CARD $(cat /driver) $(head -c 512 /dev/card | wc -c); echo > /driver || echo read-only`
	result, err := h.runtime.ExecSync(h.t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: container, Cmd: []string{"sh", "-c", script}})
	h.check(err)
	if want := "plugin cdi " + lab.FarDevice + " mounted 512\nread-only\n"; string(result.GetStdout()) != want {
		h.t.Errorf("the container sees %q, want %q: %s", result.GetStdout(), want, result.GetStderr())
	}
	status, err := h.runtime.ContainerStatus(h.t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: container, Verbose: true})
	h.check(err)
	var info struct{ PID int }
	h.check(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	cpus, nodes := lab.CPUs(h.t, info.PID), lab.MemoryNodes(h.t, info.PID)
	h.t.Logf("CPUs %s, memory nodes %s: %s", cpus, nodes, result.GetStdout())
	if cpus.Len() != 2 || !cpus.SubsetOf(idset.Range(4, 7)) || !nodes.Equal(idset.Of(1)) {
		h.t.Error("the container is not all on node 1")
	}
}

func (h *host) expectRefusal(name string) {
	h.t.Helper()
	_, _, err := h.run(name)
	if h.t.Log(err); err == nil || !strings.Contains(err.Error(), resource) {
		h.t.Error("a container must be refused while another has the one device")
	}
}

func TestContainerGetsADeviceByAnnotation(t *testing.T) {
	cluster.SkipUnlessFull(t)
	cluster.ContainerdAlone(t)
	h := &host{t: t, dir: t.TempDir()}
	conn, err := unixsock.Dial("/run/containerd/containerd.sock")
	h.check(err)
	t.Cleanup(func() { conn.Close() })
	h.runtime = runtimeapi.NewRuntimeServiceClient(conn)
	lab.Write(t, h.dir+"/config.yaml", "apiVersion: berth/v1\nkind: Config\nreservedSystemCPUs: \"0\"\n")
	lab.Write(t, h.dir+"/driver", "mounted")
	spec := "/var/run/cdi/extra.yaml"
	h.check(os.MkdirAll(filepath.Dir(spec), 0o755))
	lab.Write(t, spec, "cdiVersion: 0.6.0\nkind: example.com/extra\ndevices: [{name: one, containerEdits: {env: [FROM_CDI=cdi]}}]\n")
	t.Cleanup(func() { os.Remove(spec) })

	daemon := h.serve()
	sandbox, container, err := h.run("first")
	h.check(err)
	h.expectDevice(container)
	h.expectRefusal("second")

	// What runs is found again even when the ledger is lost.
	daemon.Signal(syscall.SIGKILL)
	daemon.Wait()
	h.check(os.RemoveAll(h.dir + "/state"))
	h.serve()
	h.expectRefusal("third")
	h.remove(sandbox)
	_, container, err = h.run("fourth")
	h.check(err)
	h.expectDevice(container)
}
