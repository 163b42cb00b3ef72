package runtimetest

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// NodeName is the Kubernetes node that an APIServer has pods for.
const NodeName = "test"

// APIServer serves, on loopback, the pods of one Kubernetes node, and takes their
// conditions and events. A nil *APIServer hears nothing.
type APIServer struct {
	// Kubeconfig is a file with which to reach it.
	Kubeconfig string
	// Mux takes more routes.
	Mux *http.ServeMux

	mu   sync.Mutex
	pods map[string]*corev1.Pod
	// history has a watch event for each version, of which watchers may see shown.
	history [][]byte
	shown   int
	lagging bool
	news    chan struct{}
	events  []corev1.Event
	writes  []string
	// failures has the status with which a method fails.
	failures map[string]int
}

// StartAPIServer sets r.API.
func (r *Runtime) StartAPIServer() *APIServer {
	r.tb.Helper()
	a := &APIServer{
		Kubeconfig: filepath.Join(r.Dir, "kubeconfig"), Mux: http.NewServeMux(),
		pods: map[string]*corev1.Pod{}, news: make(chan struct{}), failures: map[string]int{},
	}
	a.Mux.HandleFunc("GET /api/v1/pods", a.list)
	a.Mux.HandleFunc("PATCH /api/v1/namespaces/default/pods/{name}/status", a.unlessFailing(a.patch))
	a.Mux.HandleFunc("POST /api/v1/namespaces/default/events", a.unlessFailing(a.record))
	server := httptest.NewUnstartedServer(a.Mux)
	server.EnableHTTP2 = true
	server.StartTLS()
	r.tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	r.check(os.WriteFile(a.Kubeconfig, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority-data": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test"}}]}`, server.URL, authority), 0o600))
	r.API = a
	return a
}

// Put adds or replaces a pod, which keeps its status.
func (a *APIServer) Put(pod *corev1.Pod) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	pod = pod.DeepCopy()
	if old := a.pods[pod.Name]; old != nil && old.UID == pod.UID {
		pod.Status = old.Status
	}
	a.pods[pod.Name] = pod
	a.announce(watch.Modified, pod)
}

// SetPhase is what a kubelet reports of a pod that has been put.
func (a *APIServer) SetPhase(pod *corev1.Pod, phase corev1.PodPhase) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pods[pod.Name].Status.Phase = phase
	a.announce(watch.Modified, a.pods[pod.Name])
}

// Delete removes a pod.
func (a *APIServer) Delete(pod *corev1.Pod) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if old := a.pods[pod.Name]; old != nil && old.UID == pod.UID {
		delete(a.pods, pod.Name)
		a.announce(watch.Deleted, old)
	}
}

// SetLagging holds back what watchers are told, or lets them catch up.
func (a *APIServer) SetLagging(lagging bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lagging = lagging
	a.show()
}

// Fail answers each PATCH or POST with a status, until that is 0. After a gateway's
// timeout the request has taken effect.
func (a *APIServer) Fail(method string, status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failures[method] = status
}

// Writes returns the method of each PATCH and POST so far, failed ones included.
func (a *APIServer) Writes() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.writes)
}

func (a *APIServer) unlessFailing(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		a.writes = append(a.writes, r.Method)
		status := a.failures[r.Method]
		a.mu.Unlock()
		if status == http.StatusGatewayTimeout {
			handle(httptest.NewRecorder(), r)
		}
		if status != 0 {
			http.Error(w, http.StatusText(status), status)
			return
		}
		handle(w, r)
	}
}

func (a *APIServer) announce(kind watch.EventType, pod *corev1.Pod) {
	pod.APIVersion, pod.Kind = "v1", "Pod"
	pod.ResourceVersion = strconv.Itoa(len(a.history) + 1)
	object, _ := json.Marshal(pod) // No field of a pod can fail.
	a.history = append(a.history, fmt.Appendf(nil, `{"type": %q, "object": %s}`, kind, object))
	a.show()
}

func (a *APIServer) show() {
	if !a.lagging {
		close(a.news)
		a.shown, a.news = len(a.history), make(chan struct{})
	}
}

func (a *APIServer) list(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	w.Header().Set("Content-Type", "application/json")
	switch {
	case query.Get("fieldSelector") != "spec.nodeName="+NodeName:
		http.Error(w, "berth may ask only for the pods of its Kubernetes node", http.StatusForbidden)
	case query.Has("watch"):
		version, _ := strconv.Atoi(query.Get("resourceVersion"))
		a.watch(w, r, version)
	default:
		a.mu.Lock()
		defer a.mu.Unlock()
		items, _ := json.Marshal(slices.Collect(maps.Values(a.pods))) // No field of a pod can fail.
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "%d"}, "items": %s}`, len(a.history), items)
	}
}

func (a *APIServer) watch(w http.ResponseWriter, r *http.Request, version int) {
	for r.Context().Err() == nil {
		a.mu.Lock()
		events, news := a.history[version:max(version, a.shown)], a.news
		a.mu.Unlock()
		for _, event := range events {
			fmt.Fprintf(w, "%s\n", event)
		}
		version += len(events)
		w.(http.Flusher).Flush()
		select {
		case <-news:
		case <-r.Context().Done():
		}
	}
}

func (a *APIServer) patch(w http.ResponseWriter, r *http.Request) {
	var patch corev1.Pod
	err := json.NewDecoder(r.Body).Decode(&patch)
	a.mu.Lock()
	defer a.mu.Unlock()
	if pod := a.pods[r.PathValue("name")]; err != nil || pod == nil || pod.UID != patch.UID {
		http.NotFound(w, r)
	} else {
		pod.Status.Conditions = patch.Status.Conditions
		a.announce(watch.Modified, pod)
	}
}

func (a *APIServer) record(w http.ResponseWriter, r *http.Request) {
	var event corev1.Event
	if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.events = append(a.events, event)
}

// Told returns what the API server has been told of a pod.
func (a *APIServer) Told(name string) (conditions []corev1.PodCondition, events []corev1.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if pod := a.pods[name]; pod != nil {
		conditions = pod.Status.Conditions
	}
	return conditions, slices.DeleteFunc(slices.Clone(a.events), func(e corev1.Event) bool { return e.InvolvedObject.Name != name })
}
