//go:build release && linux

// Package kubectl_test runs `kubectl berth` against a real API server.
package kubectl_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/test/controlplane"
)

const configz = `{"kubeletconfig": {"cpuManagerPolicy": "static", "memoryManagerPolicy": "Static", "topologyManagerPolicy": "single-numa-node",
"reservedSystemCPUs": "0,16", "systemReserved": {"memory": "924Mi"}, "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
"staticPodURLHeader": {"Authorization": ["SECRET"]}}}`

// kubelets stands before the API server, which calls no kubelet on loopback, and answers for them.
// The one named "silent" never answers, and "stalled" starts no pod. test/lab/kubectl has a real one.
type kubelets struct {
	*controlplane.Cluster
	server *httptest.Server
	// root has the files that a collector sees.
	root string

	mu         sync.Mutex
	collectors map[string]corev1.Pod
}

var (
	kubeletPage   = regexp.MustCompile(`^/api/v1/nodes/([^/]+)/proxy/(.+)$`)
	collectorPath = regexp.MustCompile(`^/(api/v1/namespaces/kube-system/pods/berth-collect-\w+-\w+)(/log)?$`)
)

func start(t testing.TB) *kubelets {
	k := &kubelets{Cluster: controlplane.Start(t, controlplane.Options{InMemory: true}), root: t.TempDir(), collectors: map[string]corev1.Pod{}}
	k.Admin.Create("api/v1/namespaces/kube-system/serviceaccounts", "metadata: {name: default}")
	onward := httputil.NewSingleHostReverseProxy(ct.Must(url.Parse(k.Admin.Config.Host)))
	onward.Transport = ct.Must(rest.TransportFor(rest.AnonymousClientConfig(k.Admin.Config)))
	k.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isAdmin := r.Header.Get("Authorization") == "Bearer "+k.Admin.Config.BearerToken
		if page := kubeletPage.FindStringSubmatch(r.URL.Path); page != nil && isAdmin {
			servePage(w, r, page[1], page[2])
		} else if pod := collectorPath.FindStringSubmatch(r.URL.Path); pod == nil || r.Method != http.MethodGet || !k.runCollector(w, pod[1], pod[2] != "") {
			onward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(k.server.Close)
	return k
}

func servePage(w http.ResponseWriter, r *http.Request, node, page string) {
	switch {
	case node == "silent":
		<-r.Context().Done()
	case page == "configz":
		fmt.Fprint(w, configz)
	default:
		fmt.Fprint(w, "machine_cpu_physical_cores{boot_id=\"a b\"} 8\nmachine_cpu_sockets{boot_id=\"a b\"} 2 1700000000\n")
	}
}

// runCollector reports whether it has answered.
func (k *kubelets) runCollector(w http.ResponseWriter, path string, log bool) bool {
	var pod corev1.Pod
	if k.Admin.Call(http.MethodGet, path, "", &pod) != nil {
		return false
	}
	k.mu.Lock()
	k.collectors[pod.Spec.NodeName] = pod
	k.mu.Unlock()
	if log {
		cmd := exec.Command("sh", append(pod.Spec.Containers[0].Command[1:], "sh", k.root)...)
		cmd.Stdout = w
		return cmd.Run() == nil
	}
	state := "terminated: {exitCode: 0}"
	switch {
	case pod.Spec.NodeName == "stalled":
		return false
	case pod.Spec.Containers[0].Image == "absent":
		state = "waiting: {reason: ErrImagePull}"
	}
	// The plugin may have removed it since.
	_ = k.Admin.Call(http.MethodPatch, path+"/status", "status: {containerStatuses: [{name: collect, state: {"+state+"}}]}", nil)
	return false
}

func (k *kubelets) collector(node string) (corev1.Pod, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	pod, started := k.collectors[node]
	return pod, started
}

func (k *kubelets) addPod(pod *corev1.Pod) error {
	path := "api/v1/namespaces/" + pod.Namespace + "/pods"
	created := pod.DeepCopy()
	created.Spec.Priority = nil
	err := k.Admin.Call(http.MethodPost, path, controlplane.JSON(created), created)
	if pod.UID = created.UID; err != nil || pod.Status.Phase == corev1.PodPending {
		return err
	}
	return k.Admin.Call(http.MethodPatch, path+"/"+pod.Name+"/status", `{"status": `+controlplane.JSON(pod.Status)+`}`, nil)
}

// add creates a machine's Kubernetes node and pods, and returns the object that it would publish.
func (k *kubelets) add(m *ct.Machine) (object string, err error) {
	err = k.Admin.Call(http.MethodPost, controlplane.Nodes, controlplane.JSON(m.Node), nil)
	object = controlplane.JSON(m.Object())
	for _, pod := range m.Pods {
		uid := pod.UID
		err = errors.Join(err, k.addPod(pod))
		object = strings.ReplaceAll(object, `"`+string(uid)+`"`, `"`+string(pod.UID)+`"`)
	}
	return object, err
}

// command runs the plugin by way of kubectl, with a token.
func (k *kubelets) command(token string, args ...string) *exec.Cmd {
	config := k.Write("through-"+fmt.Sprint(len(token)), fmt.Sprintf(`{kind: Config, apiVersion: v1, current-context: lab, contexts: [{name: lab, context: {cluster: c, user: u, namespace: db}}],
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}], users: [{name: u, user: {token: %q}}]}`, k.server.URL, token))
	cmd := k.Command(controlplane.Tool(k.T, "kubectl"), append([]string{"berth"}, args...)...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+config, "PATH="+filepath.Dir(controlplane.Program(k.T, "kubectl-berth"))+":"+os.Getenv("PATH"))
	return cmd
}

// expect runs a command as the administrator. Its output must match each pattern, or not if that begins with "!".
func (k *kubelets) expect(t *testing.T, status int, command string, patterns ...string) string {
	t.Helper()
	var out bytes.Buffer
	cmd := k.command(k.Admin.Config.BearerToken, strings.Fields(command)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%s: %v, want status %d:\n%s", command, err, status, &out)
	}
	t.Logf("$ kubectl berth %s\n%.3000s", command, &out)
	for _, pattern := range patterns {
		if pattern, unwanted := strings.CutPrefix(pattern, "!"); regexp.MustCompile("(?m)"+pattern).Match(out.Bytes()) == unwanted {
			t.Errorf("%s: it matches %s: %t", command, pattern, unwanted)
		}
	}
	return out.String()
}
