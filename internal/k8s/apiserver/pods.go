package apiserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/placement"
)

// Pod is the little of a pod that placement needs. It is immutable.
type Pod struct {
	Metadata struct {
		UID             types.UID `json:"uid"`
		Namespace       string    `json:"namespace"`
		Name            string    `json:"name"`
		ResourceVersion string    `json:"resourceVersion"`
		Annotations     struct {
			// Mirror is the UID of the static pod that this one stands for.
			Mirror types.UID `json:"kubernetes.io/config.mirror"`
		} `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		InitContainers []container                  `json:"initContainers"`
		Containers     []container                  `json:"containers"`
		Overhead       corev1.ResourceList          `json:"overhead"`
		Resources      *corev1.ResourceRequirements `json:"resources"`
	} `json:"spec"`
	Status struct {
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type container struct {
	Name          string                         `json:"name"`
	Resources     corev1.ResourceRequirements    `json:"resources"`
	RestartPolicy *corev1.ContainerRestartPolicy `json:"restartPolicy"`
}

type condition struct {
	Type   corev1.PodConditionType `json:"type"`
	Status corev1.ConditionStatus  `json:"status"`
	Reason string                  `json:"reason"`
}

// Reported returns the reason of the last Report, or "" if all was well.
func (p *Pod) Reported() string {
	for _, c := range p.Status.Conditions {
		if c.Type == Condition && c.Status == corev1.ConditionFalse {
			return c.Reason
		}
	}
	return ""
}

// UID returns the UID under which the runtime knows the pod.
func (p *Pod) UID() placement.PodUID {
	return placement.PodUID(cmp.Or(p.Metadata.Annotations.Mirror, p.Metadata.UID))
}

// Manifest returns the pod as kube.Request takes it, without annotations.
func (p *Pod) Manifest() *corev1.Pod {
	expand := func(list []container) (containers []corev1.Container) {
		for _, c := range list {
			containers = append(containers, corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return containers
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: expand(p.Spec.InitContainers), Containers: expand(p.Spec.Containers),
		Overhead: p.Spec.Overhead, Resources: p.Spec.Resources,
	}}
	pod.UID, pod.Namespace, pod.Name = types.UID(p.UID()), p.Metadata.Namespace, p.Metadata.Name
	return pod
}

// Pods follows the pods of the client's Kubernetes node. A nil *Pods knows none.
type Pods struct {
	client  *Client
	changed func()

	mu   sync.Mutex
	pods map[placement.PodUID]*Pod
	// away is set from a failure until the next list: nothing is worth waiting for.
	listed, away bool
	// news is closed and replaced at each change.
	news chan struct{}
}

// Pods returns a view that is empty until it is Run. changed must not block.
func (c *Client) Pods(changed func()) *Pods {
	return &Pods{client: c, changed: changed, news: make(chan struct{})}
}

// Get returns a pod, or nil if it has not been seen.
func (p *Pods) Get(uid placement.PodUID) *Pod {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pods[uid]
}

// Await returns once the pod has been seen, the API server is away, or ctx ends.
func (p *Pods) Await(ctx context.Context, uid placement.PodUID) {
	p.await(ctx, func() bool { return p.pods[uid] != nil })
}

// AwaitList is Await for the first list.
func (p *Pods) AwaitList(ctx context.Context) { p.await(ctx, func() bool { return p.listed }) }

func (p *Pods) await(ctx context.Context, arrived func() bool) {
	for p != nil && ctx.Err() == nil {
		p.mu.Lock()
		over, news := p.away || arrived(), p.news
		p.mu.Unlock()
		if over {
			return
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
}

func (p *Pods) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	close(p.news)
	p.news = make(chan struct{})
	p.changed()
}

// Run lists and watches until ctx ends. What it knows outlasts a failure.
func (p *Pods) Run(ctx context.Context, log *slog.Logger) {
	pause := backoff.Pause{Longest: 30 * time.Second}
	for {
		version, err := p.list(ctx)
		for err == nil {
			began := time.Now()
			// Only a watch that lasts shows that the server is well.
			if version, err = p.watch(ctx, version); time.Since(began) > pause.Longest {
				pause.Reset()
			} else if err == nil {
				pause.Wait(ctx)
			}
		}
		if ctx.Err() != nil {
			return
		}
		if !errors.Is(err, errExpired) {
			p.change(func() { p.away = true })
			log.Warn("cannot follow the API server's pods, so new ones are placed a container at a time", "error", err)
		}
		pause.Wait(ctx)
	}
}

var errExpired = errors.New("the watch has expired")

func (p *Pods) query(version string) url.Values {
	return url.Values{"fieldSelector": {"spec.nodeName=" + p.client.Node}, "resourceVersion": {version}}
}

func (p *Pods) list(ctx context.Context) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// Version 0 is served from the API server's cache, which has an index by node.
	body, err := p.client.call(ctx, http.MethodGet, "pods", p.query("0"), nil)
	if err != nil {
		return "", err
	}
	defer body.Close()
	var list struct {
		Metadata struct{ ResourceVersion string }
		Items    []*Pod
	}
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return "", fmt.Errorf("list of pods: %w", err)
	}
	pods := make(map[placement.PodUID]*Pod, len(list.Items))
	for _, pod := range list.Items {
		if pod != nil {
			pods[pod.UID()] = pod
		}
	}
	p.change(func() { p.pods, p.listed, p.away = pods, true, false })
	return list.Metadata.ResourceVersion, nil
}

// watch applies events until the server ends the stream, and returns where to go on.
func (p *Pods) watch(ctx context.Context, version string) (string, error) {
	seconds := 300 + rand.N(300)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+time.Minute)
	defer cancel()
	query := p.query(version)
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("timeoutSeconds", strconv.Itoa(seconds))
	body, err := p.client.call(ctx, http.MethodGet, "pods", query, nil)
	if err != nil {
		return "", err
	}
	defer body.Close()
	for stream := json.NewDecoder(body); ; {
		// An error's object is a Status, whose fields clash with a pod's.
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		err := stream.Decode(&event)
		pod := new(Pod)
		switch {
		case errors.Is(err, io.EOF):
			return version, nil
		case err == nil && event.Type == watch.Error:
			err = watchError(event.Object)
		case err == nil:
			err = json.Unmarshal(event.Object, pod)
		}
		if err != nil {
			return "", fmt.Errorf("watch of pods: %w", err)
		}
		version = pod.Metadata.ResourceVersion
		p.apply(event.Type, pod)
	}
}

func watchError(object []byte) error {
	var status metav1.Status
	if err := json.Unmarshal(object, &status); err != nil {
		return err
	}
	if status.Code == http.StatusGone {
		return errExpired
	}
	return errors.New(status.Message)
}

func (p *Pods) apply(kind watch.EventType, pod *Pod) {
	switch kind {
	case watch.Added, watch.Modified:
		p.change(func() { p.pods[pod.UID()] = pod })
	case watch.Deleted:
		p.change(func() { delete(p.pods, pod.UID()) })
	}
}
