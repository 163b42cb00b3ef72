package apiserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/k8s/apiserver"
)

func clientOf(t *testing.T, handler http.HandlerFunc) *apiserver.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := apiserver.New(&rest.Config{Host: server.URL}, "n1")
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestWatchResumesAndRelists(t *testing.T) {
	// Each step is the version that is asked for, and the answer.
	script := [][2]string{
		{"0", "503"},
		{"0", `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "3"}}`},
		{"3", `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 500, "message": "no etcd"}}`},
		{"0", `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "5"}, "items": [{"metadata": {"uid": "stale"}}, null]}`},
		{"5", `{"type": "BOOKMARK", "object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"resourceVersion": "7"}}}`},
		{"7", `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`},
		{"0", `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "9"}, "items": [{"metadata": {"uid": "gone"}}]}`},
		{"9", `{"type": "DELETED", "object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "gone", "resourceVersion": "10"}}}
			{"type": "ADDED", "object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "m", "resourceVersion": "11", "annotations": {"kubernetes.io/config.mirror": "static"}}}}`},
	}
	steps, played := make(chan [2]string, len(script)), make(chan struct{})
	for _, step := range script {
		steps <- step
	}
	pods := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case step := <-steps:
			if query := r.URL.Query(); query.Get("resourceVersion") != step[0] || query.Get("fieldSelector") != "spec.nodeName=n1" {
				t.Errorf("asked for %s, want version %s", r.URL, step[0])
			}
			w.Header().Set("Content-Type", "application/json")
			if step[1] == "503" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			fmt.Fprint(w, step[1])
		default:
			close(played)
			<-r.Context().Done()
		}
	}).Pods(func() {})
	var log strings.Builder
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-played; cancel() }()
	pods.Run(ctx, slog.New(slog.NewTextHandler(&log, nil)))

	if !pods.AwaitRoute(t.Context()) {
		t.Error("it has not noticed that the server accepts connections")
	}
	if pods.Get("stale") != nil || pods.Get("gone") != nil || pods.Get("static") != nil || pods.Mirror("", "", "static") == nil {
		t.Errorf("it knows %v, %v and %v, want only the static pod", pods.Get("stale"), pods.Get("gone"), pods.All())
	}
	if strings.Count(log.String(), "\n") != 2 || !strings.Contains(log.String(), "no etcd") || !strings.Contains(log.String(), "unable to handle the request") {
		t.Errorf("want warnings of the failed list and the failed watch; got:\n%s", log.String())
	}
}

func TestANamesakesConditionIsLeftAlone(t *testing.T) {
	refusal := apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "db", validation.ValidateImmutableField("u", "v", field.NewPath("metadata", "uid"))).Status()
	refusal.APIVersion, refusal.Kind = "v1", "Status"
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(refusal.Code))
		if err := json.NewEncoder(w).Encode(refusal); err != nil {
			t.Error(err)
		}
	})
	if err := client.SetCondition(t.Context(), apiserver.Report{UID: "u", Namespace: "ns", Name: "db"}); err != nil {
		t.Error(err)
	}
}

func TestReport(t *testing.T) {
	report := apiserver.Report{UID: "u", Namespace: "ns", Name: "db", Reason: "Short", Message: strings.Repeat("é", 1000)}
	for status, is := range map[int]func(error) bool{
		http.StatusOK:                  func(err error) bool { return err == nil },
		http.StatusNotFound:            func(err error) bool { return err == nil },
		http.StatusForbidden:           apierrors.IsForbidden,
		http.StatusUnprocessableEntity: apierrors.IsInvalid,
		http.StatusInternalServerError: apierrors.IsInternalError,
	} {
		var event corev1.Event
		var patch corev1.Pod
		client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			var err error
			if r.Method == http.MethodPatch {
				err = json.NewDecoder(r.Body).Decode(&patch)
			} else {
				err = json.NewDecoder(r.Body).Decode(&event)
			}
			if err != nil {
				t.Error(err)
			}
			w.WriteHeader(status)
		})
		if err := client.RecordEvent(t.Context(), report); !is(err) {
			t.Errorf("an event after status %d: %v", status, err)
		}
		if err := client.SetCondition(t.Context(), report); !is(err) {
			t.Errorf("a condition after status %d: %v", status, err)
		}
		if len(event.Message) > 1024 || strings.ContainsRune(event.Message, utf8.RuneError) || event.Type != corev1.EventTypeWarning {
			t.Errorf("the event is %+v", event)
		}
		if conditions := patch.Status.Conditions; patch.UID != "u" || len(conditions) != 1 || conditions[0].Message != event.Message {
			t.Errorf("the patch is %+v", patch)
		}
	}
}

const onePod = `{"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "5"}, "items": [{
	"metadata": {"uid": "u", "labels": {"a": "bulk"}, "annotations": {"a": "bulk"},
		"creationTimestamp": "2026-01-02T03:04:05Z", "deletionTimestamp": "2026-01-02T03:05:05Z"},
	"spec": {"priority": 7, "volumes": [{"name": "bulk"}],
		"containers": [{"name": "app", "image": "bulk", "resources": {"limits": {"cpu": "2"}}}]},
	"status": {"phase": "Running", "qosClass": "Burstable", "conditions": [{"type": "bulk"},
		{"type": "berth/Placed", "status": "False", "reason": "Short", "message": "bulk"}]}}]}`

// flaky lists one pod and keeps a watch open, until it is given a failure.
type flaky struct {
	mu      sync.Mutex
	failure error
	watch   *io.PipeWriter
	lists   int
}

var errSilence = errors.New("the call is taken and never answered")

func (f *flaky) RoundTrip(r *http.Request) (*http.Response, error) {
	body, watch := io.Pipe()
	f.mu.Lock()
	failure := f.failure
	f.watch = watch
	if !r.URL.Query().Has("watch") {
		f.lists++
	}
	f.mu.Unlock()
	context.AfterFunc(r.Context(), func() { watch.Close() })
	switch {
	case errors.Is(failure, errSilence):
		<-r.Context().Done()
		return nil, r.Context().Err()
	case failure != nil:
		return nil, failure
	case r.URL.Query().Has("watch"):
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(onePod))}, nil
}

func (f *flaky) set(failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = failure
	f.watch.Close()
}

func unfollowed(t *testing.T, server *flaky) *apiserver.Pods {
	client, err := apiserver.New(&rest.Config{Host: "http://127.0.0.1:1", Transport: server}, "n1")
	if err != nil {
		t.Fatal(err)
	}
	return client.Pods(func() {})
}

func follow(t *testing.T, server *flaky) *apiserver.Pods {
	pods := unfollowed(t, server)
	if pods.Listed() {
		t.Error("it is listed before it has run")
	}
	go pods.Run(t.Context(), slog.New(slog.DiscardHandler))
	pods.AwaitList(t.Context())
	return pods
}

func TestAListThatComesTooLateMakesNoPodLookDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := unfollowed(t, new(flaky))
		var pod *apiserver.Pod
		listed := pods.Consult(func() {
			pod = pods.Get("u")
			go pods.Run(t.Context(), slog.New(slog.DiscardHandler))
			pods.AwaitList(t.Context())
		})
		if pod != nil || listed {
			t.Errorf("before the list: pod %v, listed %v", pod, listed)
		}
		if listed = pods.Consult(func() { pod = pods.Get("u") }); pod == nil || !listed {
			t.Errorf("after the list: pod %v, listed %v", pod, listed)
		}
	})
}

func TestKeepsOnlyWhatIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := follow(t, new(flaky)).Get("u")
		got := fmt.Sprintln(*p.Spec.Priority, p.Metadata.DeletionTimestamp.Sub(p.Metadata.CreationTimestamp.Time),
			p.Status.Phase, p.Status.QOSClass, p.Reported(), p.Manifest().Spec.Containers[0].Resources.Limits.Cpu())
		if want := "7 1m0s Running Burstable Short 2\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if kept, err := json.Marshal(p); err != nil || strings.Contains(string(kept), "bulk") {
			t.Errorf("it keeps %s, %v", kept, err)
		}
	})
}

// client-go would retry each of these without a word.
func TestNoWaitWhileTheServerIsAway(t *testing.T) {
	for _, failure := range []error{syscall.ECONNREFUSED, io.EOF, os.ErrDeadlineExceeded, errSilence} {
		synctest.Test(t, func(t *testing.T) {
			server := new(flaky)
			pods := follow(t, server)
			waited := func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				pods.Await(ctx, "unknown")
				return ctx.Err() != nil
			}
			for _, failure := range []error{failure, nil} {
				time.Sleep(time.Minute)
				server.set(failure)
				time.Sleep(100 * time.Second)
				if well := failure == nil; pods.Listed() != well || waited() != well || pods.Get("u") == nil {
					t.Errorf("after %v: listed %v, waits %v, knows %v", failure, pods.Listed(), waited(), pods.Get("u"))
				}
			}
		})
	}
}

// A watch is asked to last ten minutes at most, and this server never ends one.
func TestAWatchThatOutlastsItsTimeIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(flaky)
		follow(t, server)
		listsAfter := func(wait time.Duration) int {
			time.Sleep(wait)
			server.mu.Lock()
			defer server.mu.Unlock()
			return server.lists
		}
		if early, late := listsAfter(5*time.Minute), listsAfter(6*time.Minute+time.Second); early != 1 || late != 2 {
			t.Errorf("%d lists after 5 minutes and %d after 11, want 1 and 2", early, late)
		}
	})
}

func TestNoLongWaitForAServerWithoutARoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := apiserver.New(&rest.Config{Host: "http://127.0.0.1:1", Transport: &flaky{failure: errSilence}}, "n1")
		if err != nil {
			t.Fatal(err)
		}
		pods, began := client.Pods(func() {}), time.Now()
		go pods.Run(t.Context(), slog.New(slog.DiscardHandler))
		if routed := pods.AwaitRoute(t.Context()); routed || time.Since(began) > time.Second {
			t.Errorf("after %s there is a route: %v", time.Since(began), routed)
		}
	})
}
