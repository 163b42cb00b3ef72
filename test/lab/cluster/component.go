//go:build lab

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/test/lab"
)

// Component is one of the cluster's daemons, by the name of its program.
type Component string

// The components.
const (
	Etcd       Component = "etcd"
	APIServer  Component = "kube-apiserver"
	Containerd Component = "containerd"
	CRIO       Component = "crio"
	Kubelet    Component = "kubelet"
)

const runDir = "/run/lab"

// arguments switch off what polls: under emulation it leaves no time for the tests.
var arguments = map[Component]string{
	Etcd: `--data-dir=/var/lib/etcd --logger=zap --log-level=error
		--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379`,
	APIServer: `--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
		--etcd-healthcheck-timeout=30s --etcd-readycheck-timeout=30s
		--watch-cache=false --etcd-count-metric-poll-period=0 --feature-gates=SizeBasedListCostEstimate=false
		--endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --allow-privileged --kubelet-preferred-address-types=InternalIP
		--enable-priority-and-fairness=false --disable-admission-plugins=ServiceAccount
		--authorization-mode=AlwaysAllow --service-account-issuer=lab --token-auth-file=` + usersFile + `
		--tls-cert-file=` + certificateFile + ` --tls-private-key-file=` + keyFile + `
		--service-account-key-file=` + keyFile + ` --service-account-signing-key-file=` + keyFile,
	Containerd: "--config=" + runtimes[Containerd].configFile,
	CRIO:       "--config=" + runtimes[CRIO].configFile,
	Kubelet:    "--v=2 --housekeeping-interval=10m --config=" + KubeletConfig + " --kubeconfig=" + Kubeconfig + " --hostname-override=" + NodeName + " --node-ip=" + nodeAddress,
}

// The guest's eight CPUs share a few real ones, so idle threads that spin and garbage collection cost dearly.
var frugal = []string{"GOMAXPROCS=2", "GOGC=300"}

// readyLines are what components log once they serve. The others are asked.
var readyLines = map[Component]string{
	Containerd: "containerd successfully booted",
	Kubelet:    "Starting kubelet main sync loop",
}

// LogFile returns the file with the output of all the component's runs.
func (name Component) LogFile() string { return filepath.Join(lab.LogDir, string(name)+".log") }

func (name Component) pidFile() string { return filepath.Join(runDir, string(name)+".pid") }

// PID returns the component's process, or 0 if it does not run.
func (name Component) PID() int {
	recorded, _ := os.ReadFile(name.pidFile()) // No file, no process.
	pid, _ := strconv.Atoi(string(recorded))
	if comm, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); err != nil || strings.TrimSpace(string(comm)) != string(name) {
		return 0
	}
	return pid
}

// Start starts those of the components that do not run, and waits until they serve.
func (c *Cluster) Start(names ...Component) {
	c.t.Helper()
	var waits []func()
	for _, name := range names {
		if name.PID() == 0 {
			waits = append(waits, c.launch(name))
		}
	}
	for _, wait := range waits {
		wait()
	}
}

func (c *Cluster) launch(name Component) (wait func()) {
	c.t.Helper()
	log, err := os.OpenFile(name.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	c.check(err)
	defer log.Close()
	earlier, err := log.Stat()
	c.check(err)
	cmd := exec.Command(string(name), strings.Fields(arguments[name])...)
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, "/"
	cmd.Env = append(cmd.Environ(), frugal...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	started := time.Now()
	c.check(cmd.Start())
	c.replace(name.pidFile(), strconv.Itoa(cmd.Process.Pid))
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()

	return func() {
		c.t.Helper()
		lab.Eventually(c.t, string(name), func() error {
			logged, err := os.ReadFile(name.LogFile())
			c.check(err)
			logged = logged[earlier.Size():]
			select {
			case err := <-ended:
				c.t.Fatalf("%s ended as it started (%v):\n%s", name, err, logged[max(len(logged)-2000, 0):])
			default:
			}
			return c.serving(name, logged)
		})
		c.t.Logf("%s serves after %s", name, time.Since(started).Round(time.Second))
	}
}

func (c *Cluster) serving(name Component, logged []byte) error {
	if !bytes.Contains(logged, []byte(readyLines[name])) {
		return fmt.Errorf("%s does not say %q", name.LogFile(), readyLines[name])
	}
	switch name {
	case Etcd:
		return reach("tcp", "127.0.0.1:2379")
	case CRIO:
		return reach("unix", guestRuntime.socket)
	case APIServer:
		return errors.Join(
			c.API.Get().AbsPath("/readyz").Do(context.Background()).Error(),
			c.API.Get().Resource("namespaces").Name(Namespace).Do(context.Background()).Error())
	case Kubelet:
		return c.nodeReady()
	}
	return nil
}

func reach(network, address string) error {
	connection, err := net.Dial(network, address)
	if err != nil {
		return err
	}
	return connection.Close()
}

// Kill ends a component with SIGKILL. Containers keep running.
func (c *Cluster) Kill(name Component) {
	c.t.Helper()
	c.end(name, syscall.SIGKILL)
}

// Stop ends a component with SIGTERM. Containers keep running.
func (c *Cluster) Stop(name Component) {
	c.t.Helper()
	c.end(name, syscall.SIGTERM)
}

// Restart kills a component and starts it again.
func (c *Cluster) Restart(name Component) {
	c.t.Helper()
	c.Kill(name)
	c.Start(name)
}

func (c *Cluster) end(name Component, signal syscall.Signal) {
	c.t.Helper()
	if pid := name.PID(); pid != 0 {
		c.check(syscall.Kill(pid, signal))
	}
	lab.Eventually(c.t, "the end of "+string(name), func() error {
		if pid := name.PID(); pid != 0 {
			return fmt.Errorf("process %d still runs", pid)
		}
		return nil
	})
}
