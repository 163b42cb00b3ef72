//go:build lab

// Package cluster runs a one-node Kubernetes cluster inside a guest: etcd, the
// API server, containerd with runc or CRI-O with crun, and a kubelet. It has a scheduler only on
// request, and no controller manager. Tests that import it run in the Kubernetes guests.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/internal/guests"
)

// Names and places, which are the usual ones.
const (
	NodeName   = "lab"
	Namespace  = "default"
	Kubeconfig = configDir + "/admin.conf"
	// KubeletConfig is the kubelet's configuration file.
	KubeletConfig = KubeletDir + "/config.yaml"
	KubeletDir    = "/var/lib/kubelet"

	configDir    = "/etc/kubernetes"
	apiServerURL = "https://127.0.0.1:6443"
	// The kubelet refuses a loopback address as its own; this one is reserved for documentation.
	nodeAddress = "192.0.2.1"
)

// Config is what a test adds to the lab's own settings.
type Config struct {
	// Kubelet is YAML with fields of a KubeletConfiguration. Without it the CPU
	// and memory managers are off, and 100 MiB are kept back for eviction.
	Kubelet string
	// KubeletServer lets the API server reach the kubelet's logs and pages.
	KubeletServer bool
	// NRI is TOML that goes at the end of the runtime's NRI section.
	NRI string
}

// StaticPolicies is a value for Config.Kubelet that makes the kubelet pin CPUs and memory.
const StaticPolicies = `
cpuManagerPolicy: static
memoryManagerPolicy: Static
topologyManagerPolicy: single-numa-node
reservedSystemCPUs: "0"
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
`

// Cluster is one test's handle on the cluster. Its methods fail that test.
type Cluster struct {
	// API is a client of the core group, with every permission.
	API *rest.RESTClient
	t   *testing.T
}

// Up brings every component up with this configuration. They outlive the test,
// so the next one pays only for what it needs changed.
func Up(t *testing.T, config Config) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	c.once("prepared", c.prepare)
	c.API = c.newClient()
	c.reconfigure(config)
	c.Start(Etcd, APIServer, Runtime)
	c.importImages()
	c.Start(Kubelet)
	return c
}

// ContainerdAlone makes the guest a host with containerd and no kubelet, until the next Up.
func ContainerdAlone(t *testing.T) {
	t.Helper()
	if Runtime != Containerd {
		t.Skip("the guest has no containerd")
	}
	c := &Cluster{t: t}
	c.once("prepared", c.prepare)
	c.Kill(Kubelet)
	c.reconfigure(Config{})
	c.Start(Containerd)
	c.importImages()
}

// Configure restarts the components whose configuration changes. Pods keep
// running. The kubelet loses its CPU and memory state files, as it does not
// start with those of another policy.
func (c *Cluster) Configure(config Config) {
	c.t.Helper()
	c.reconfigure(config)
	c.Start(Runtime, Kubelet)
}

func (c *Cluster) reconfigure(config Config) {
	c.t.Helper()
	if c.replace(KubeletConfig, kubeletSettings(config.KubeletServer)+config.Kubelet) {
		c.Stop(Kubelet)
		c.check(errors.Join(os.RemoveAll(KubeletDir+"/cpu_manager_state"), os.RemoveAll(KubeletDir+"/memory_manager_state")))
	}
	if c.replace(guestRuntime.configFile, guestRuntime.settings+config.NRI) {
		c.Stop(Runtime)
	}
}

// replace writes a file, and reports whether that changed it.
func (c *Cluster) replace(path, content string) bool {
	c.t.Helper()
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return false
	}
	c.check(os.MkdirAll(filepath.Dir(path), 0o755))
	lab.Write(c.t, path, content)
	return true
}

// once does a step once in a boot, however many test packages run.
func (c *Cluster) once(step string, do func()) {
	marker := filepath.Join(runDir, step)
	if _, err := os.Stat(marker); err != nil {
		do()
		c.replace(marker, "done")
	}
}

func (c *Cluster) prepare() {
	lab.Must(c.t, "ip", "address", "add", nodeAddress+"/32", "dev", "lo")
	// Pods use the host's network, but the Kubernetes node is not Ready without a CNI configuration.
	c.replace("/etc/cni/net.d/lab.conflist", `{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "loopback"}]}`)
	if Runtime == Containerd {
		// runc needs a newer libseccomp than Debian's, and starts itself again without LD_LIBRARY_PATH.
		lab.Must(c.t, "ln", "-sf", guests.KubernetesDir+"/lib/libseccomp.so.2", "/lib/x86_64-linux-gnu/")
	}
	// The kernel patches its scheduler whenever the first quota comes or the last one
	// goes, which a parallel emulator may not survive. This quota stays.
	lab.Write(c.t, "/sys/fs/cgroup/cgroup.subtree_control", "+cpu")
	c.replace("/sys/fs/cgroup/lab-quota/cpu.max", "100000")
	c.writeCredentials()
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func kubeletSettings(server bool) string {
	driver := "cgroupfs"
	if lab.Guest.Systemd {
		driver = "systemd"
	}
	return fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: %s
containerRuntimeEndpoint: unix://%s
runtimeRequestTimeout: 5m
enableServer: %t
address: %s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 100Mi}
`, driver, guestRuntime.socket, server, nodeAddress)
}

// SkipUnlessFull keeps a test that takes minutes to one guest, and out of the short run.
func SkipUnlessFull(t *testing.T) {
	t.Helper()
	if testing.Short() || lab.Guest.Systemd {
		t.Skip("runs only in full, with the cgroupfs driver")
	}
}
