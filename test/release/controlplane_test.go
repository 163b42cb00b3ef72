//go:build release && linux

package release

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/k8s/apiserver"
)

// controlPlane is etcd and kube-apiserver on loopback, with RBAC.
type controlPlane struct {
	shell
	tools, address, etcd string
	server               *server
	admin                user
}

// user calls the API server with one token.
type user struct {
	t          *testing.T
	kubeconfig string
	client     *apiserver.Client
}

// admissionConfig limits a priority class as GKE does. GKE's are the two critical
// ones; this leaves the chart's default class to stand for all other clusters.
const admissionConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: ResourceQuota
  configuration:
    apiVersion: apiserver.config.k8s.io/v1
    kind: ResourceQuotaConfiguration
    limitedResources:
    - {resource: pods, matchScopes: [{scopeName: PriorityClass, operator: In, values: [` + limitedClass + `]}]}
`

const limitedClass = "system-cluster-critical"

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

func startControlPlane(t *testing.T) *controlPlane {
	c := &controlPlane{
		shell: shell{t: t, dir: t.TempDir()}, address: freeAddress(), etcd: "http://" + freeAddress(),
		tools: shell{t: t, dir: source}.run("deploy/tool.sh", "cluster"),
	}
	peer, token := "http://"+freeAddress(), rand.Text()
	c.start(filepath.Join(c.tools, "etcd"), "--data-dir=etcd", "--listen-client-urls="+c.etcd, "--advertise-client-urls="+c.etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	key := must(x509.MarshalECPrivateKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	write(t, filepath.Join(c.dir, "accounts.key"), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key})))
	write(t, filepath.Join(c.dir, "tokens.csv"), token+",admin,admin,system:masters\n")
	write(t, filepath.Join(c.dir, "admission.yaml"), admissionConfig)
	c.startServer()
	eventually(t, "the API server has a certificate", func() error {
		_, err := os.Stat(filepath.Join(c.dir, "certs/apiserver.key"))
		return err
	})
	c.admin = c.user("admin", token)
	c.awaitServer()
	return c
}

func (c *controlPlane) startServer() {
	_, port, _ := net.SplitHostPort(c.address)
	c.server = c.start(filepath.Join(c.tools, "kube-apiserver"), "--etcd-servers="+c.etcd,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port, "--cert-dir=certs",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--allow-privileged",
		"--authorization-mode=RBAC", "--token-auth-file=tokens.csv", "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--admission-control-config-file=admission.yaml",
		"--service-account-issuer=test", "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key")
}

func (c *controlPlane) awaitServer() {
	eventually(c.t, "the API server is ready", func() error { return c.admin.call(http.MethodGet, "readyz", "", nil) })
}

func (c *controlPlane) user(name, token string) user {
	path := write(c.t, filepath.Join(c.dir, name+".kubeconfig"), fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}], "users": [{"name": "test", "user": {"token": %q}}],
		"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": "certs/apiserver.crt"}}]}`, token, c.address))
	return user{c.t, path, must(apiserver.New(must(apiserver.LoadConfig(path)), ""))}
}

func (c *controlPlane) helm(args ...string) string {
	c.t.Helper()
	home := filepath.Join(c.dir, "helm")
	helm := shell{c.t, source, []string{"KUBECONFIG=" + c.admin.kubeconfig, "HOME=" + home, "XDG_CACHE_HOME=" + home, "HELM_NAMESPACE=" + namespace}}
	return helm.run(filepath.Join(c.tools, "helm"), args...)
}

// call sends YAML or JSON, and decodes the reply into result unless that is nil.
func (u user) call(method, path, body string, result any) error {
	request := u.client.Core.Verb(method).AbsPath(path).SetHeader("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.SetHeader("Content-Type", string(types.StrategicMergePatchType))
	}
	if body != "" {
		request.Body(must(yaml.YAMLToJSON([]byte(body))))
	}
	reply := apiserver.Do(u.t.Context(), request)
	if err := reply.Error(); err != nil || result == nil {
		return err
	}
	return json.Unmarshal(must(reply.Raw()), result)
}

func (u user) create(path, body string) {
	u.t.Helper()
	check(u.t, u.call(http.MethodPost, path, body, nil))
}

func toJSON[T any](value T) string { return string(must(json.Marshal(value))) }
