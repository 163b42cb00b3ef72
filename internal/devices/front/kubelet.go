package front

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

const (
	// filePrefix marks berth's files among the plugins' sockets.
	filePrefix = "berth-front-"
	// callTimeout bounds the calls that berth makes of its own accord.
	callTimeout = 5 * time.Second
)

// Kubelet is how to reach one.
type Kubelet struct {
	// Dir holds its registration socket, and WatchDir the sockets that it finds by itself.
	Dir, WatchDir string
	// Devices returns the healthy ones that it has from its plugins, held or not.
	Devices func(context.Context) ([]placement.Device, error)
}

// NewKubelet takes its root folder, and that of its device plugins.
func NewKubelet(root, plugins string, devices func(context.Context) ([]placement.Device, error)) Kubelet {
	return Kubelet{Dir: plugins, WatchDir: filepath.Join(root, "plugins_registry"), Devices: devices}
}

func (k Kubelet) socket() string { return filepath.Join(k.Dir, deviceplugin.SocketName) }

// newPath returns one in Dir that has never been used.
func (k Kubelet) newPath() string {
	return filepath.Join(k.Dir, filePrefix+rand.Text()[:10]+".sock")
}

// healthy returns the ids of a resource.
func (k Kubelet) healthy(ctx context.Context, resource placement.Resource) (ids []placement.DeviceID, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all, err := k.Devices(ctx)
	for _, d := range all {
		if d.Resource == resource {
			ids = append(ids, d.ID)
		}
	}
	return ids, err
}

// register makes a socket the resource's endpoint. It goes by a link of a new name:
// kubelet 1.37 refuses a path that it is connected to, and then never forgets it, so
// that the plugin could not come back after its next restart.
func (k Kubelet) register(ctx context.Context, resource placement.Resource, socket string) error {
	link := k.newPath()
	if filepath.Dir(socket) == filepath.Dir(link) {
		// The kubelet may see the folder under another path.
		socket = filepath.Base(socket)
	}
	if err := os.Symlink(socket, link); err != nil {
		return err
	}
	defer os.Remove(link)
	conn, err := unixsock.Dial(k.socket())
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := &api.RegisterRequest{Version: api.Version, Endpoint: filepath.Base(link), ResourceName: string(resource)}
	if _, err := api.NewRegistrationClient(conn).Register(ctx, request); err != nil {
		return fmt.Errorf("register with %s: %w", k.socket(), err)
	}
	return nil
}

// Given is the devices that a kubelet has given to a pod, by container.
type Given map[string]decide.Devices

// Set notes a container's devices of one resource.
func (g Given) Set(container string, resource placement.Resource, ids []placement.DeviceID) {
	if g[container] == nil {
		g[container] = decide.Devices{}
	}
	g[container][resource] = slices.Compact(slices.Sorted(slices.Values(ids)))
}

// Given reads the checkpoint that the kubelet replaces after each container of an
// admission. Unlike PodResources it has UIDs and init containers, and pods that have
// ended linger in it. Its checksum is passed over, as that depends on the kubelet's version.
func (k Kubelet) Given() (map[placement.PodUID]Given, error) {
	var file struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID        placement.PodUID
				ContainerName string
				ResourceName  placement.Resource
				DeviceIDs     map[int64][]placement.DeviceID
			}
		}
	}
	path := filepath.Join(k.Dir, filepath.Base(checkpoint.DeviceFile))
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	all := map[placement.PodUID]Given{}
	for _, entry := range file.Data.PodDeviceEntries {
		if all[entry.PodUID] == nil {
			all[entry.PodUID] = Given{}
		}
		all[entry.PodUID].Set(entry.ContainerName, entry.ResourceName, slices.Concat(slices.Collect(maps.Values(entry.DeviceIDs))...))
	}
	return all, nil
}
