package apiserver

import (
	"context"
	"log/slog"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/placement"
)

const dialPatience = 500 * time.Millisecond

// contact is how a view stands with the API server.
type contact int

const (
	listing contact = iota
	current
	// away lasts from a failure until the next list: nothing is worth waiting for.
	away
)

// Pods follows the pods of the client's Kubernetes node. A nil *Pods knows none.
type Pods struct {
	client  *Client
	changed func()
	store   cache.Store
	// reached is set once a connection has been accepted.
	reached atomic.Bool

	mu      sync.Mutex
	contact contact
	// news is closed and replaced at each change.
	news chan struct{}
}

// Pods returns a view that is empty until it is Run. changed must not block.
func (c *Client) Pods(changed func()) *Pods {
	store := cache.NewStore(
		func(pod any) (string, error) { return keyOf(&pod.(*corev1.Pod).ObjectMeta), nil },
		cache.WithTransformer(func(pod any) (any, error) { return trim(pod.(*corev1.Pod)), nil }))
	return &Pods{client: c, changed: changed, store: store, news: make(chan struct{})}
}

// keyOf files a mirror pod where it can stand for nothing but a static pod of its own name.
func keyOf(m *metav1.ObjectMeta) string {
	if static, ok := m.Annotations[corev1.MirrorPodAnnotationKey]; ok {
		return mirrorKey(m.Namespace, m.Name, placement.PodUID(static))
	}
	return string(m.UID)
}

func mirrorKey(namespace, name string, static placement.PodUID) string {
	return namespace + "/" + name + "/" + string(static)
}

// Get returns a pod that is not a mirror, or nil if it has not been seen.
func (p *Pods) Get(uid placement.PodUID) *Pod { return p.at(string(uid)) }

// Mirror returns the pod that says that it stands for a static one, or nil.
func (p *Pods) Mirror(namespace, name string, static placement.PodUID) *Pod {
	return p.at(mirrorKey(namespace, name, static))
}

func (p *Pods) at(key string) *Pod {
	if p == nil {
		return nil
	}
	item, _, _ := p.store.GetByKey(key) // It cannot fail.
	pod, _ := item.(*Pod)
	return pod
}

// All returns every pod, mirrors included, in no order.
func (p *Pods) All() (pods []*Pod) {
	for _, item := range p.store.List() {
		pods = append(pods, item.(*Pod))
	}
	return pods
}

// Manifests is All in the API's own type, with annotations and status. They must not be changed.
func (p *Pods) Manifests() (pods []*corev1.Pod) {
	for _, pod := range p.All() {
		pods = append(pods, &corev1.Pod{ObjectMeta: pod.Metadata, Spec: pod.Spec, Status: pod.Status})
	}
	return pods
}

// News returns a channel that is closed at the next change.
func (p *Pods) News() <-chan struct{} {
	if p == nil {
		return nil
	}
	_, news := p.look()
	return news
}

// Listed reports whether a list has succeeded and the watch is not known to be broken.
func (p *Pods) Listed() bool {
	if p == nil {
		return false
	}
	contact, _ := p.look()
	return contact == current
}

// Consult calls look, and reports whether the server too lacks the pods that look has missed.
// Asking Listed afterwards would vouch for a list that came too late for look to see.
func (p *Pods) Consult(look func()) (listed bool) {
	listed = p.Listed()
	look()
	return listed
}

// Await returns once the pod has been seen, the API server is away, or ctx ends.
func (p *Pods) Await(ctx context.Context, uid placement.PodUID) {
	p.AwaitThat(ctx, func() bool { return p.Get(uid) != nil })
}

// AwaitList is Await for a list.
func (p *Pods) AwaitList(ctx context.Context) { p.AwaitThat(ctx, p.Listed) }

// AwaitRoute reports, within a moment, whether the server accepts connections. After a
// boot there is no route to a Service until kube-proxy runs, and nothing says so.
func (p *Pods) AwaitRoute(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	p.AwaitList(ctx)
	return p.reached.Load()
}

// AwaitThat is Await for any condition, which is tried again at each change.
func (p *Pods) AwaitThat(ctx context.Context, arrived func() bool) {
	for p != nil && ctx.Err() == nil {
		contact, news := p.look()
		if contact == away || arrived() {
			return
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
}

func (p *Pods) look() (contact, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contact, p.news
}

func (p *Pods) announce(now contact) {
	p.mu.Lock()
	p.contact = now
	close(p.news)
	p.news = make(chan struct{})
	p.mu.Unlock()
	p.changed()
}

// Run lists and watches until ctx ends. What it knows outlasts a failure.
func (p *Pods) Run(ctx context.Context, log *slog.Logger) {
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		TLSHandshakeStart: func() { p.reached.Store(true) },
		GotConn:           func(httptrace.GotConnInfo) { p.reached.Store(true) },
	})
	feed := Feed{
		Group: p.client.Core, Resource: "pods", Selector: "spec.nodeName=" + p.client.Node, Opened: func() {},
		Store: &cache.UndeltaStore{Store: p.store, PushFunc: func([]any) { p.announce(current) }},
	}
	for pause := (backoff.Pause{Longest: 30 * time.Second}); ctx.Err() == nil; pause.Wait(ctx) {
		began := time.Now()
		err := feed.Follow(ctx)
		// Only a watch that lasts shows that the server is well.
		if p.Listed() && time.Since(began) > pause.Longest {
			pause.Reset()
		}
		if err == nil {
			p.announce(listing)
			continue
		}
		p.announce(away)
		if ctx.Err() == nil {
			log.Warn("cannot follow the API server's pods, so berth goes by what it last heard of them", "error", err)
		}
	}
}
