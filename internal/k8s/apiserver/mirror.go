package apiserver

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/backoff"
)

const pageSize = 500

// Mirror tells of a whole cluster's objects of one resource, each cut down to a T. Its
// functions are called from one goroutine, in the order of the changes.
type Mirror[Whole runtime.Object, T any] struct {
	Group              *rest.RESTClient
	Resource, Selector string
	Trim               func(Whole) T
	// Listed has all that exist. It comes first, and again after Failed.
	Listed           func([]T)
	Changed, Deleted func(T)
	// Failed says that changes may be missed from now on. The error is nil if the server only wants a fresh start.
	Failed func(error)
}

// Run lists and watches until ctx ends.
func (m Mirror[Whole, T]) Run(ctx context.Context) {
	feed := Feed{Group: m.Group, Resource: m.Resource, Selector: m.Selector, Store: mirrorStore[Whole, T]{m}, Opened: func() {}}
	feed.trim = func(whole runtime.Object) runtime.Object { return &trimmed[T]{m.Trim(whole.(Whole))} }
	for pause := (backoff.Pause{Longest: 10 * time.Second}); ; pause.Wait(ctx) {
		began := time.Now()
		err := feed.Follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if m.Failed(err); time.Since(began) > time.Minute {
			pause.Reset()
		}
	}
}

// listInPages never holds more than a page of whole objects. What it returns is current,
// where a reflector's own first list may come from a server that lags.
func (f Feed) listInPages(ctx context.Context, request func(metav1.ListOptions) *rest.Request) (runtime.Object, error) {
	all := &metav1.List{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := Do(ctx, request(options)).Get()
		if err != nil {
			return nil, err
		}
		place, err := meta.ListAccessor(page)
		if err == nil {
			err = meta.EachListItem(page, func(whole runtime.Object) error {
				all.Items = append(all.Items, runtime.RawExtension{Object: f.trim(whole)})
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
		if all.ResourceVersion, options.Continue = place.GetResourceVersion(), place.GetContinue(); options.Continue == "" {
			return all, nil
		}
	}
}

// trimmed carries a T through a reflector.
type trimmed[T any] struct{ value T }

func (*trimmed[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (t *trimmed[T]) DeepCopyObject() runtime.Object { return t }

type mirrorStore[Whole runtime.Object, T any] struct{ Mirror[Whole, T] }

func (s mirrorStore[Whole, T]) Add(whole any) error { return s.Update(whole) }
func (mirrorStore[Whole, T]) Resync() error         { return nil }

func (s mirrorStore[Whole, T]) Update(whole any) error {
	s.Changed(s.Trim(whole.(Whole)))
	return nil
}

func (s mirrorStore[Whole, T]) Delete(whole any) error {
	s.Deleted(s.Trim(whole.(Whole)))
	return nil
}

func (s mirrorStore[Whole, T]) Replace(items []any, _ string) error {
	all := make([]T, len(items))
	for i, item := range items {
		all[i] = item.(*trimmed[T]).value
	}
	s.Listed(all)
	return nil
}
