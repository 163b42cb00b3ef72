package nrt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// server stands for the API server as a transport, so that tests need no real time.
type server struct {
	mu          sync.Mutex
	object      *object
	version     int
	down, noCRD bool
	// nodeStatus answers a request for the Kubernetes node.
	nodeStatus int
	watches    []chan []byte
	calls      int
	writes     []time.Time
}

// with runs a change or a reading under the lock.
func (s *server) with(use func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	use()
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	switch {
	case s.down:
		return nil, errors.New("connection refused")
	case strings.HasPrefix(r.URL.Path, "/api/v1/nodes/"):
		return reply(s.nodeStatus, []byte(`{"apiVersion": "v1", "kind": "Node", "metadata": {"uid": "node-uid"}}`)), nil
	case s.noCRD:
		return reply(http.StatusNotFound, []byte("404 page not found")), nil
	case r.URL.Query().Get("resourceVersion") == "0" && r.URL.Query().Has("allowWatchBookmarks"):
		return reply(http.StatusInternalServerError, nil), nil // As a server on an old etcd refuses a streamed list.
	case r.URL.Query().Has("watch"):
		return s.watch(r), nil
	case r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, topologies):
		return reply(http.StatusForbidden, nil), nil // The role may not list.
	case r.Method != http.MethodGet:
		return s.write(r), nil
	case s.object == nil:
		return reply(http.StatusNotFound, nil), nil
	}
	return reply(http.StatusOK, must(json.Marshal(s.object))), nil
}

func reply(status int, body []byte) *http.Response {
	return &http.Response{StatusCode: status, Status: http.StatusText(status), Body: io.NopCloser(bytes.NewReader(body))}
}

func (s *server) write(r *http.Request) *http.Response {
	next := new(object)
	if err := json.NewDecoder(r.Body).Decode(next); err != nil || next.Zones == nil {
		return reply(http.StatusUnprocessableEntity, nil)
	}
	s.writes = append(s.writes, time.Now())
	if (s.object == nil) != (r.Method == http.MethodPost) || s.object != nil && s.object.ResourceVersion != next.ResourceVersion {
		return reply(http.StatusConflict, nil)
	}
	s.store(next)
	return reply(http.StatusOK, must(json.Marshal(s.object)))
}

// store replaces the object or, given nil, deletes it.
func (s *server) store(next *object) {
	kind, shown := watch.Deleted, s.object
	if s.version++; next != nil {
		kind, shown = watch.Modified, next
		next.APIVersion, next.Kind = "topology.node.k8s.io/v1alpha2", "NodeResourceTopology"
		next.ResourceVersion, next.Generation = fmt.Sprint(s.version), next.Generation+1
		if s.object == nil {
			kind, next.UID = watch.Added, types.UID(next.ResourceVersion)
		}
	}
	s.object = next
	for _, events := range s.watches {
		events <- fmt.Appendf(nil, `{"type": %q, "object": %s}`, kind, must(json.Marshal(shown)))
	}
}

func (s *server) watch(r *http.Request) *http.Response {
	events := make(chan []byte, 1000)
	s.watches = append(s.watches, events)
	timeout := time.After(must(time.ParseDuration(r.URL.Query().Get("timeoutSeconds") + "s")))
	body, stream := io.Pipe()
	go func() {
		defer stream.Close()
		for {
			select {
			case text, open := <-events:
				if !open {
					stream.CloseWithError(io.ErrUnexpectedEOF)
					return
				}
				_, _ = stream.Write(text)
			case <-timeout:
				return
			case <-r.Context().Done():
				return
			}
		}
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}
}

func (s *server) stop() {
	for _, events := range s.watches {
		close(events)
	}
	s.down, s.watches = true, nil
}
