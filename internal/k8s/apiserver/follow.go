package apiserver

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
)

var errNoAnswer = errors.New("the API server does not answer")

// Feed is the objects of a resource that a field selector picks.
type Feed struct {
	Group              *rest.RESTClient
	Resource, Selector string
	Store              cache.ReflectorStore
	// WatchOnly starts from nothing, for a role that may not list.
	WatchOnly bool
	// Opened is called whenever a watch has opened.
	Opened func()
	// trim, if set, is applied to each object of a list as it arrives.
	trim func(runtime.Object) runtime.Object
}

// Follow keeps the Store current until ctx ends or the feed must start anew. It
// also returns at the first failure, which a reflector would only log.
func (f Feed) Follow(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(logr.NewContext(ctx, logr.Discard()))
	defer fail(nil)
	request := func(options metav1.ListOptions) *rest.Request {
		options.FieldSelector = f.Selector
		return f.Group.Get().Resource(f.Resource).VersionedParams(&options, metav1.ParameterCodec).MaxRetries(0)
	}
	list := func(options metav1.ListOptions) (runtime.Object, error) {
		if f.WatchOnly {
			return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: "0"}}, nil
		}
		if f.trim != nil {
			return f.listInPages(ctx, request)
		}
		return Do(ctx, request(options)).Get()
	}
	latest := watch.NewEmptyWatch()
	renewals := flowcontrol.NewTokenBucketRateLimiter(1, 3)
	// The server ends each watch in time, but a proxy that has lost the server may not.
	overdue := time.AfterFunc(math.MaxInt64, func() { fail(errNoAnswer) })
	defer overdue.Stop()
	open := func(options metav1.ListOptions) (watch.Interface, error) {
		_ = renewals.Wait(ctx) // If ctx has ended, so does the call.
		overdue.Reset(callTimeout)
		options.Watch = true
		if f.WatchOnly {
			// With bookmarks this would be a streamed list, which fails on an old etcd.
			options.ResourceVersion, options.AllowWatchBookmarks = "0", false
		}
		events, err := request(options).Watch(ctx)
		// client-go turns a timeout or a dropped connection into an empty watch.
		if _, ok := events.(*watch.StreamWatcher); !ok {
			fail(cmp.Or(err, errNoAnswer))
			return nil, context.Cause(ctx)
		}
		overdue.Reset(time.Duration(*options.TimeoutSeconds)*time.Second + callTimeout)
		f.Opened()
		latest = watch.Filter(events, func(e watch.Event) (watch.Event, bool) {
			if e.Type == watch.Error {
				fail(apierrors.FromObject(e.Object))
			}
			return e, true
		})
		return latest, nil
	}
	source := plainList{&cache.ListWatch{ListFunc: list, WatchFunc: open}}
	err := cache.NewReflectorWithOptions(source, nil, f.Store, cache.ReflectorOptions{TypeDescription: f.Resource}).
		ListAndWatchWithContext(ctx)
	err = cmp.Or(context.Cause(ctx), err)
	for range latest.ResultChan() { //nolint:revive // A stopped filter ends only once it is drained.
	}
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return err
}

// plainList declines streamed lists, which not every API server can give.
type plainList struct{ *cache.ListWatch }

func (plainList) IsWatchListSemanticsUnSupported() bool { return true }
