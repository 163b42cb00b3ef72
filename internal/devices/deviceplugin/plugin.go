package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/validate/content"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

// plugin is one connection to a plugin.
type plugin struct {
	// blank is its offer without devices.
	blank Offer
	// offer is nil until the first list has come. Host.mu guards it.
	offer      *Offer
	disconnect context.CancelFunc
	done       <-chan struct{}
}

// registrar serves the registration socket.
type registrar struct {
	api.UnimplementedRegistrationServer
	host *Host
}

func (r *registrar) Register(ctx context.Context, request *api.RegisterRequest) (*api.Empty, error) {
	h, name, endpoint := r.host, request.GetResourceName(), request.GetEndpoint()
	code, err := codes.InvalidArgument, errors.Join(checkVersions(request.GetVersion()), CheckResource(name), checkEndpoint(endpoint))
	if err == nil {
		code = codes.FailedPrecondition
		_, err = h.connect(ctx, placement.Resource(name), filepath.Join(h.options.Dir, endpoint))
	}
	if err != nil {
		h.options.Logger.Warn("a device plugin is refused", "resource", name, "endpoint", endpoint, "error", err)
		return nil, status.Error(code, err.Error())
	}
	return &api.Empty{}, nil
}

func checkVersions(versions ...string) error {
	if !slices.Contains(versions, api.Version) {
		return fmt.Errorf("API version %.80q is not supported: berth speaks %s", strings.Join(versions, ", "), api.Version)
	}
	return nil
}

// CheckResource returns an error unless name is that of an extended resource.
func CheckResource(name string) error {
	const quotaPrefix = "requests."
	var fault string
	switch {
	case !strings.Contains(name, "/"):
		fault = "it has no domain"
	case strings.Contains(name, "kubernetes.io/") || strings.HasPrefix(name, quotaPrefix) || !placement.Resource(name).IsDevice():
		fault = "such names are reserved"
	case strings.HasPrefix(name, "/") || len(content.IsLabelKey(quotaPrefix+name)) > 0:
		fault = "it must be a lower-case domain, a slash, and up to 63 letters, digits, '-', '_' or '.'"
	default:
		return nil
	}
	return fmt.Errorf("%.80q is not a resource name such as example.com/gpu: %s", name, fault)
}

func checkEndpoint(endpoint string) error {
	if !filepath.IsLocal(endpoint) || filepath.Base(endpoint) != endpoint || endpoint == "." || endpoint == SocketName {
		return fmt.Errorf("endpoint %.80q is not the file name of the plugin's own socket, beside %s", endpoint, SocketName)
	}
	return nil
}

// connect calls a plugin back, and follows its devices until it leaves.
func (h *Host) connect(ctx context.Context, resource placement.Resource, endpoint string) (*plugin, error) {
	conn, err := unixsock.Dial(endpoint)
	if err != nil {
		return nil, err
	}
	var options *api.DevicePluginOptions
	err = within(ctx, h.options.Timeout, func(ctx context.Context) (err error) {
		options, err = api.NewDevicePluginClient(conn).GetDevicePluginOptions(ctx, &api.Empty{})
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("no device plugin answers on %s: %w", endpoint, err), conn.Close())
	}
	life, disconnect := context.WithCancel(h.ctx)
	p := &plugin{disconnect: disconnect, done: life.Done(), blank: Offer{
		Resource: resource, Endpoint: endpoint, Timeout: h.options.Timeout, conn: conn,
		Prefers: options.GetGetPreferredAllocationAvailable(), PreStarts: options.GetPreStartRequired(),
	}}
	if err := h.add(p); err != nil {
		disconnect()
		return nil, errors.Join(err, conn.Close())
	}
	h.tasks.Go(func() {
		defer conn.Close()
		defer disconnect()
		log := h.options.Logger.With("resource", resource, "endpoint", endpoint)
		log.Info("a device plugin has registered")
		if err := h.follow(life, p); life.Err() == nil {
			log.Warn("a device plugin has left", "cause", status.Convert(err).Message())
		}
		h.remove(p)
	})
	return p, nil
}

// follow takes a plugin's lists until its stream ends. The stream has no
// deadline: a plugin may be slow to find its devices, and would not come back.
func (h *Host) follow(ctx context.Context, p *plugin) error {
	resource := p.blank.Resource
	silent := time.AfterFunc(h.options.Timeout, func() {
		h.options.Logger.Warn("a device plugin has not listed its devices yet", "resource", resource)
	})
	defer silent.Stop()
	stream, err := api.NewDevicePluginClient(p.blank.conn).ListAndWatch(ctx, &api.Empty{})
	if err != nil {
		return err
	}
	var last []placement.Device
	for first := true; ; first = false {
		list, err := stream.Recv()
		if err != nil {
			return err
		}
		silent.Stop()
		listed, dropped := readDevices(resource, list.GetDevices())
		// Many plugins repeat their list every few seconds.
		if !first && devices.Equal(listed, last) {
			continue
		}
		if last = listed; dropped > 0 {
			h.options.Logger.Warn("a device plugin lists devices without an id, or twice", "resource", resource, "ignored", dropped)
		}
		h.update(p, listed)
	}
}

// add drops an earlier connection to the same socket: its plugin has restarted.
func (h *Host) add(p *plugin) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.Err(); err != nil {
		return err
	}
	resource := p.blank.Resource
	for _, earlier := range h.plugins[resource] {
		if earlier.blank.Endpoint == p.blank.Endpoint {
			earlier.disconnect()
		}
	}
	h.plugins[resource] = append(h.plugins[resource], p)
	return nil
}

func (h *Host) update(p *plugin, listed []placement.Device) {
	offer := p.blank
	offer.Devices = listed
	h.mu.Lock()
	defer h.mu.Unlock()
	p.offer = &offer
	h.elect(offer.Resource)
}

func (h *Host) remove(p *plugin) {
	h.mu.Lock()
	defer h.mu.Unlock()
	resource := p.blank.Resource
	h.plugins[resource] = slices.DeleteFunc(h.plugins[resource], func(other *plugin) bool { return other == p })
	h.elect(resource)
}

// elect gives a resource to the newest plugin that has listed its devices. The
// others stand by, so that an upgrade or a failed one leaves no gap.
func (h *Host) elect(resource placement.Resource) {
	current := h.offers[resource]
	for _, p := range slices.Backward(h.plugins[resource]) {
		if p.offer != nil {
			if p.offer != current {
				h.set(p.offer)
			}
			return
		}
	}
	if current != nil && current.Present() {
		h.set(current.left(time.Now()))
	}
}
