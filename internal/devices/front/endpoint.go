package front

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// endpoint is what the kubelet calls, for as long as both it and the plugin last.
type endpoint struct {
	api.UnimplementedDevicePluginServer
	front    *Front
	plugin   *plugin
	note     note
	listener *unixsock.Listener
	server   *grpc.Server
	// life ends with any list, at either side, and ends them all.
	life       context.Context
	end        context.CancelFunc
	registered atomic.Pointer[time.Time]
	leaving    atomic.Bool
	passedBy   chan struct{}
}

func (f *Front) listen(p *plugin) (*endpoint, error) {
	e := &endpoint{front: f, plugin: p, server: grpc.NewServer(), passedBy: make(chan struct{}, 1)}
	e.note = note{socket: f.Kubelet.newPath(), Resource: f.Resource, Plugin: p.socket}
	var err error
	if e.listener, err = unixsock.Listen(e.note.socket); err != nil {
		return nil, err
	}
	if err := e.note.store(); err != nil {
		return nil, errors.Join(err, e.listener.Close())
	}
	e.life, e.end = context.WithCancel(context.Background())
	api.RegisterDevicePluginServer(e.server, e)
	go func() {
		defer e.end()
		_ = e.server.Serve(e.listener) // The front starts anew, whatever the cause.
	}()
	return e, nil
}

func (e *endpoint) register(ctx context.Context) error {
	e.registered.Store(new(time.Now()))
	return e.front.Kubelet.register(ctx, e.note.Resource, e.note.socket)
}

// leave gives the resource back to the plugin, with no moment at which the kubelet lacks it.
//
// Up to 1.36 the end of any list makes a kubelet drop the resource's latest client, and
// its devices. After a registration that has failed there is no such client, and the
// calls go on to the last endpoint that succeeded. So the plugin is registered, then the
// front fails on purpose, and only then do its lists end.
func (e *endpoint) leave(ctx context.Context) error {
	k := e.front.Kubelet
	e.leaving.Store(true)
	if e.life.Err() == nil && unixsock.Probe(e.note.Plugin) == nil && k.register(ctx, e.note.Resource, e.note.Plugin) == nil {
		_ = e.register(ctx)
	}
	// It lets a call that the kubelet has begun arrive.
	sleep(e.life, settleTime)
	e.end()
	impatience := time.AfterFunc(callTimeout, e.server.Stop)
	defer impatience.Stop()
	e.server.GracefulStop()
	return k.handBack(ctx, e.note)
}

func (e *endpoint) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	if e.leaving.Load() {
		return nil, status.Error(codes.Unavailable, "berth is handing the resource back to its plugin; this is no fault")
	}
	return &api.DevicePluginOptions{PreStartRequired: e.plugin.options.GetPreStartRequired(), GetPreferredAllocationAvailable: true}, nil
}

func (e *endpoint) ListAndWatch(_ *api.Empty, kubelet api.DevicePlugin_ListAndWatchServer) error {
	defer e.end()
	lists := make(chan *api.ListAndWatchResponse)
	go e.follow(lists)
	for {
		select {
		case <-e.life.Done():
			return nil
		case <-kubelet.Context().Done():
			return nil
		case next := <-lists:
			if err := kubelet.Send(next); err != nil {
				return err
			}
		}
	}
}

func (e *endpoint) follow(lists chan<- *api.ListAndWatchResponse) {
	defer e.end()
	l, err := e.plugin.list(e.life)
	if err != nil {
		return
	}
	for next := l.first; err == nil; next, err = l.stream.Recv() {
		select {
		case lists <- next:
		case <-e.life.Done():
			return
		}
	}
}

func (e *endpoint) GetPreferredAllocation(ctx context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	var response api.PreferredAllocationResponse
	for _, asked := range request.GetContainerRequests() {
		q := Question{
			Resource: e.note.Resource, Size: int(asked.GetAllocationSize()),
			Available: phrase.Strings[placement.DeviceID](asked.GetAvailableDeviceIDs()),
			Include:   phrase.Strings[placement.DeviceID](asked.GetMustIncludeDeviceIDs()),
		}
		if e.plugin.options.GetGetPreferredAllocationAvailable() {
			q.Prefer = e.prefer
		}
		ids, err := e.front.Chooser.Choose(ctx, q)
		if ids == nil && err == nil && q.Prefer != nil {
			ids, err = q.Prefer(ctx, q.Available, q.Include, q.Size)
		}
		if err != nil {
			return nil, err
		}
		response.ContainerResponses = append(response.ContainerResponses, &api.ContainerPreferredAllocationResponse{DeviceIDs: phrase.Strings[string](ids)})
	}
	return &response, nil
}

func (e *endpoint) prefer(ctx context.Context, available, include []placement.DeviceID, size int) ([]placement.DeviceID, error) {
	return deviceplugin.Prefer(ctx, e.plugin, available, include, size)
}

func (e *endpoint) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	for _, asked := range request.GetContainerRequests() {
		if err := e.front.Chooser.Confirm(ctx, e.note.Resource, phrase.Strings[placement.DeviceID](asked.GetDevicesIds())); err != nil {
			return nil, err
		}
	}
	return e.plugin.Allocate(ctx, request)
}

func (e *endpoint) PreStartContainer(ctx context.Context, request *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	return e.plugin.PreStartContainer(ctx, request)
}
