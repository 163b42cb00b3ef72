package apiserver_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
		{"0", `{"metadata": {"resourceVersion": "5"}, "items": [{"metadata": {"uid": "stale"}}, null]}`},
		{"5", `{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}`},
		{"7", `{"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": 410}}`},
		{"0", `{"metadata": {"resourceVersion": "9"}, "items": [{"metadata": {"uid": "gone"}}]}`},
		{"9", `{"type": "DELETED", "object": {"metadata": {"uid": "gone", "resourceVersion": "10"}}}
			{"type": "ADDED", "object": {"metadata": {"uid": "m", "resourceVersion": "11", "annotations": {"kubernetes.io/config.mirror": "static"}}}}`},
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

	if pods.Get("stale") != nil || pods.Get("gone") != nil || pods.Get("static") == nil {
		t.Errorf("it knows %v, %v and %v, want only the static pod", pods.Get("stale"), pods.Get("gone"), pods.Get("static"))
	}
	if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "503") {
		t.Errorf("want one warning, of the failed list; got:\n%s", log.String())
	}
}

func TestSend(t *testing.T) {
	for patchStatus, want := range map[int]struct {
		calls []string
		is    func(error) bool
	}{
		http.StatusOK:                  {[]string{"PATCH", "POST"}, func(err error) bool { return err == nil }},
		http.StatusNotFound:            {[]string{"PATCH"}, func(err error) bool { return err == nil }},
		http.StatusForbidden:           {[]string{"PATCH", "POST"}, apierrors.IsForbidden},
		http.StatusInternalServerError: {[]string{"PATCH"}, apierrors.IsInternalError},
	} {
		var calls []string
		var event corev1.Event
		err := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if calls = append(calls, r.Method); r.Method == http.MethodPatch {
				w.WriteHeader(patchStatus)
			} else if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
				t.Error(err)
			}
		}).Send(t.Context(), apiserver.Report{UID: "u", Namespace: "ns", Name: "db", Reason: "Short", Message: strings.Repeat("é", 1000)})
		if !slices.Equal(calls, want.calls) || !want.is(err) {
			t.Errorf("after status %d: calls %v, error %v", patchStatus, calls, err)
		}
		if len(calls) == 2 && (len(event.Message) > 1024 || strings.ContainsRune(event.Message, utf8.RuneError) || event.Type != corev1.EventTypeWarning) {
			t.Errorf("the event is %+v", event)
		}
	}
}
