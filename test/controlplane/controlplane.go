// Package controlplane runs a real etcd, kube-apiserver, kube-scheduler and
// kube-controller-manager on loopback, for tests and benchmarks. There is no kubelet.
package controlplane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Options are a control plane's. The zero value will do.
type Options struct {
	// InMemory puts etcd's files on a RAM disk, which leaves out the disk's sync.
	InMemory bool
	// ServerFlags are more flags of kube-apiserver.
	ServerFlags []string
}

// Cluster has RBAC, and Kubernetes nodes that need no kubelet to take pods. Its Shell
// runs programs in the cluster's folder, with KUBECONFIG set to the administrator's.
type Cluster struct {
	Shell
	Admin        User
	Etcd, Server *Process
	// Address is the API server's, as HOST:PORT.
	Address, EtcdURL string
}

// Start returns once pods can be made in the namespace "default". All ends with the test.
func Start(t testing.TB, options Options) *Cluster {
	c := &Cluster{Shell: Shell{T: t, Dir: t.TempDir()}, Address: FreeAddress(t)}
	data := filepath.Join(c.Dir, "etcd")
	if options.InMemory {
		var err error
		data, err = os.MkdirTemp("/dev/shm", "berth-etcd-") //nolint:usetesting // The test's folder is on disk.
		check(t, err)
		t.Cleanup(func() { os.RemoveAll(data) })
	}
	etcd, peer, token := "http://"+FreeAddress(t), "http://"+FreeAddress(t), rand.Text()
	c.EtcdURL = etcd
	c.Etcd = c.Start(Tool(t, "etcd"), "--data-dir="+data, "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)

	c.Write("accounts.key", newKey(t))
	c.Write("tokens.csv", token+",admin,admin,system:masters\n")
	_, port, _ := net.SplitHostPort(c.Address)
	c.Server = c.Start(Tool(t, "kube-apiserver"), append([]string{
		"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port, "--cert-dir=certs",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--allow-privileged",
		"--authorization-mode=RBAC", "--token-auth-file=tokens.csv",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement", "--disable-admission-plugins=TaintNodesByCondition",
		"--service-account-issuer=test", "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
	}, options.ServerFlags...)...)
	Eventually(t, "the API server has a certificate", func() error {
		_, err := os.Stat(filepath.Join(c.Dir, "certs/apiserver.key"))
		return err
	})
	c.Admin = c.User("admin", token)
	c.Env = []string{"KUBECONFIG=" + c.Admin.Kubeconfig, "KUBECACHEDIR=" + filepath.Join(c.Dir, "kube")}
	c.AwaitServer()
	Eventually(t, "the default namespace has its account", func() error { return c.addAccount("default") })
	return c
}

func newKey(t testing.TB) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	encoded, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded}))
}

// For returns the same cluster for a subtest, with which what it starts then ends.
func (c *Cluster) For(t testing.TB) *Cluster {
	same := *c
	same.T, same.Admin.t = t, t
	return &same
}

// AwaitServer waits until the API server is ready.
func (c *Cluster) AwaitServer() {
	Eventually(c.T, "the API server is ready", func() error { return c.Admin.Call(http.MethodGet, "readyz", "", nil) })
}

// AddNamespace makes one with the default service account, without which it takes no pod.
func (c *Cluster) AddNamespace(name string) {
	c.Admin.Create("api/v1/namespaces", "metadata: {name: "+name+"}")
	check(c.T, c.addAccount(name))
}

func (c *Cluster) addAccount(namespace string) error {
	return c.Admin.Call(http.MethodPost, "api/v1/namespaces/"+namespace+"/serviceaccounts", "metadata: {name: default}", nil)
}

// InstallCRDs applies the chart's definitions, and waits until they are served.
func (c *Cluster) InstallCRDs() {
	c.Kubectl("apply", "--filename", filepath.Join(Source(c.T), "deploy/helm/berth/crds"))
	Eventually(c.T, "the CRD is served", func() error { return c.Admin.Call(http.MethodGet, MachineStates, "", nil) })
}

// Kubectl runs it as the administrator.
func (c *Cluster) Kubectl(args ...string) string {
	c.T.Helper()
	return c.Run(Tool(c.T, "kubectl"), args...)
}

// StartControllers runs kube-controller-manager with only these, such as "replicaset",
// "disruption" or "persistentvolume-binder".
func (c *Cluster) StartControllers(names ...string) *Process {
	return c.Start(Tool(c.T, "kube-controller-manager"), "--kubeconfig="+c.Admin.Kubeconfig, "--controllers="+strings.Join(names, ","),
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000", "--flex-volume-plugin-dir=volume-plugins")
}
