package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/device"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const cdiAnnotationPrefix = "cdi.k8s.io/"

// Offer is what one plugin last said of its resource. It is immutable.
type Offer struct {
	Resource placement.Resource `json:"resource"`
	// Devices are sorted by id, and all unhealthy while the plugin is away.
	Devices  []placement.Device `json:"devices"`
	Endpoint string             `json:"endpoint"`
	// Prefers and PreStarts say which of the optional calls the plugin wants.
	Prefers   bool          `json:"prefers,omitempty"`
	PreStarts bool          `json:"preStarts,omitempty"`
	Timeout   time.Duration `json:"timeoutNanoseconds"`
	// Away is when the plugin left, and zero while it is there.
	Away time.Time `json:"away,omitzero"`
	// Gone means that it has been away for the grace period. There are no Devices then.
	Gone bool `json:"gone,omitempty"`

	// conn is nil outside the process of the host.
	conn *grpc.ClientConn
}

// Present reports whether the plugin is there to be called.
func (o *Offer) Present() bool { return o.Away.IsZero() }

// left returns the offer of a plugin that has gone away.
func (o Offer) left(when time.Time) *Offer {
	o.Away, o.conn, o.Devices = when, nil, slices.Clone(o.Devices)
	for i := range o.Devices {
		o.Devices[i].Unhealthy = true
	}
	return &o
}

// Prefer asks which size devices the plugin would take out of available, given
// that it must take include. The answer is advice, and may name anything.
func (o *Offer) Prefer(ctx context.Context, available, include []placement.DeviceID, size int) (ids []placement.DeviceID, err error) {
	err = o.call(ctx, "GetPreferredAllocation", o.Timeout, func(ctx context.Context, client api.DevicePluginClient) (err error) {
		ids, err = Prefer(ctx, client, available, include, size)
		return err
	})
	return ids, err
}

// Prefer is Offer.Prefer for a plugin that another hosts.
func Prefer(ctx context.Context, client api.DevicePluginClient, available, include []placement.DeviceID, size int) ([]placement.DeviceID, error) {
	reply, err := client.GetPreferredAllocation(ctx, &api.PreferredAllocationRequest{ContainerRequests: []*api.ContainerPreferredAllocationRequest{{
		AvailableDeviceIDs: phrase.Strings[string](available), MustIncludeDeviceIDs: phrase.Strings[string](include), AllocationSize: int32(size),
	}}})
	if answers := reply.GetContainerResponses(); len(answers) > 0 {
		return phrase.Strings[placement.DeviceID](answers[0].GetDeviceIDs()), err
	}
	return nil, err
}

// Allocate has the plugin prepare devices for one container.
func (o *Offer) Allocate(ctx context.Context, ids []placement.DeviceID) (options device.RunOptions, err error) {
	request := &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: phrase.Strings[string](ids)}}}
	err = o.call(ctx, "Allocate", o.Timeout, func(ctx context.Context, client api.DevicePluginClient) error {
		reply, err := client.Allocate(ctx, request)
		if err != nil {
			return err
		}
		if len(reply.GetContainerResponses()) == 0 {
			return errors.New("the answer is for no container")
		}
		options, err = runOptions(reply.GetContainerResponses()[0])
		return err
	})
	return options, err
}

// PreStart tells the plugin, if it wants to know, that a container is about to start.
func (o *Offer) PreStart(ctx context.Context, ids []placement.DeviceID) error {
	if !o.PreStarts {
		return nil
	}
	// Plugins reset devices here, and the API promises them this long.
	timeout := o.Timeout * preStartFactor
	return o.call(ctx, "PreStartContainer", timeout, func(ctx context.Context, client api.DevicePluginClient) error {
		_, err := client.PreStartContainer(ctx, &api.PreStartContainerRequest{DevicesIds: phrase.Strings[string](ids)})
		return err
	})
}

// Absence says for people why the plugin cannot be called.
func (o *Offer) Absence() string {
	return fmt.Sprintf("the device plugin of %s has been away since %s", o.Resource, o.Away.Format(time.RFC3339))
}

func (o *Offer) call(ctx context.Context, method string, timeout time.Duration, do func(context.Context, api.DevicePluginClient) error) (err error) {
	if !o.Present() {
		return errors.New(o.Absence())
	}
	conn := o.conn
	if conn == nil {
		if conn, err = unixsock.Dial(o.Endpoint); err != nil {
			return err
		}
		defer conn.Close()
	}
	err = within(ctx, timeout, func(ctx context.Context) error { return do(ctx, api.NewDevicePluginClient(conn)) })
	if err != nil {
		return fmt.Errorf("device plugin %s: %s: %w", o.Endpoint, method, err)
	}
	return nil
}

// within gives a call a deadline, and words its failure without gRPC's codes.
func within(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(ctx)
	if err == nil {
		return nil
	}
	// The plugin is told the deadline, and may report it before ctx does.
	if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
		return fmt.Errorf("no answer within %s: %w", max(deadline.Sub(began), 0).Round(10*time.Millisecond), context.DeadlineExceeded)
	}
	return cmp.Or(ctx.Err(), errors.New(status.Convert(err).Message()))
}

func runOptions(answer *api.ContainerAllocateResponse) (device.RunOptions, error) {
	options := device.RunOptions{Env: answer.GetEnvs(), Annotations: answer.GetAnnotations()}
	for name, value := range options.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return device.RunOptions{}, fmt.Errorf("the answer sets %.80q to %.80q, which no environment can hold", name, value)
		}
	}
	for _, m := range answer.GetMounts() {
		options.Mounts = append(options.Mounts, device.Mount{HostPath: m.GetHostPath(), ContainerPath: m.GetContainerPath(), ReadOnly: m.GetReadOnly()})
	}
	for _, d := range answer.GetDevices() {
		options.Files = append(options.Files, device.File{HostPath: d.GetHostPath(), ContainerPath: d.GetContainerPath(), Permissions: d.GetPermissions()})
	}
	for _, d := range answer.GetCdiDevices() {
		options.CDINames = append(options.CDINames, d.GetName())
	}
	// Older plugins name them in annotations, which a runtime reads only from a kubelet.
	for _, key := range slices.Sorted(maps.Keys(options.Annotations)) {
		if strings.HasPrefix(key, cdiAnnotationPrefix) {
			options.Merge(device.RunOptions{CDINames: strings.Split(options.Annotations[key], ",")})
		}
	}
	return options, nil
}

// readDevices sorts a plugin's list. It leaves out a device without an id, and
// takes one that is listed twice for unhealthy if either entry says so.
func readDevices(resource placement.Resource, listed []*api.Device) (devices []placement.Device, dropped int) {
	for _, d := range listed {
		if d.GetID() == "" {
			continue
		}
		var nodes []int
		for _, node := range d.GetTopology().GetNodes() {
			// Plugins pass on the -1 that sysfs has for no node.
			if id := node.GetID(); id >= 0 && id < topology.MaxNodes {
				nodes = append(nodes, int(id))
			}
		}
		devices = append(devices, placement.Device{
			Resource: resource, ID: placement.DeviceID(d.GetID()), Nodes: idset.Of(nodes...), Unhealthy: d.GetHealth() != api.Healthy,
		})
	}
	slices.SortStableFunc(devices, func(a, b placement.Device) int { return cmp.Compare(a.ID, b.ID) })
	unique := devices[:0]
	for _, d := range devices {
		if last := len(unique) - 1; last >= 0 && unique[last].ID == d.ID {
			unique[last].Unhealthy = unique[last].Unhealthy || d.Unhealthy
		} else {
			unique = append(unique, d)
		}
	}
	return unique, len(listed) - len(unique)
}
