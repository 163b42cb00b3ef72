package front

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/host/unixsock"
)

var errNoPlugin = errors.New("it offers no devices")

// plugin is a connection to a vendor's plugin.
type plugin struct {
	api.DevicePluginClient
	socket  string
	file    fs.FileInfo
	conn    *grpc.ClientConn
	options *api.DevicePluginOptions
	// opened is the list by which it was found, until that is passed on to the kubelet.
	opened atomic.Pointer[list]
}

// list is a stream of a plugin's devices, of which first has been read.
type list struct {
	first  *api.ListAndWatchResponse
	stream api.DevicePlugin_ListAndWatchClient
}

func dial(ctx context.Context, socket string) (*plugin, error) {
	file, err := os.Stat(socket)
	if err != nil {
		return nil, err
	}
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	p := &plugin{DevicePluginClient: api.NewDevicePluginClient(conn), socket: socket, file: file, conn: conn}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The list outlasts ctx, so it is the connection that is given the time.
	keep := context.AfterFunc(ctx, p.close)
	var opened *list
	if p.options, err = p.GetDevicePluginOptions(ctx, &api.Empty{}); err == nil {
		opened, err = p.list(context.WithoutCancel(ctx))
	}
	// A plugin may list nothing until it has looked.
	isEmpty := false
	for err == nil && len(opened.first.GetDevices()) == 0 {
		opened.first, err = opened.stream.Recv()
		isEmpty = err != nil
	}
	if keep() && err == nil {
		p.opened.Store(opened)
		return p, nil
	}
	p.close()
	if isEmpty || status.Code(err) == codes.Unimplemented {
		return nil, errNoPlugin
	}
	return nil, fmt.Errorf("%s does not list its devices: %w", socket, errors.Join(ctx.Err(), err))
}

// list lasts until ctx or the connection ends.
func (p *plugin) list(ctx context.Context) (*list, error) {
	if opened := p.opened.Swap(nil); opened != nil {
		return opened, nil
	}
	stream, err := p.ListAndWatch(ctx, &api.Empty{})
	if err != nil {
		return nil, err
	}
	first, err := stream.Recv()
	return &list{first, stream}, err
}

func (p *plugin) lists(ids []string) bool {
	listed := map[string]bool{}
	for _, d := range p.opened.Load().first.GetDevices() {
		listed[d.GetID()] = true
	}
	return !slices.ContainsFunc(ids, func(id string) bool { return !listed[id] })
}

// replaced reports whether another plugin has put its socket in this one's place.
func (p *plugin) replaced() bool {
	now, err := os.Stat(p.socket)
	return err == nil && !unixsock.Same(p.file, now)
}

func (p *plugin) close() { _ = p.conn.Close() } // It fails only the second time.
