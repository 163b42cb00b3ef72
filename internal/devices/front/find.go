package front

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

// probeEvery is how often plugins that have not changed are asked again for their devices.
const probeEvery = time.Minute

var errNoDevices = errors.New("the kubelet has no healthy device of the resource")

// unclearError means that no socket, or more than one, may be the plugin's.
type unclearError struct{ error }

// finder tells which socket serves a resource. A plugin says that only to the kubelet,
// unless it is of the kind that the kubelet finds by itself. So berth goes by the ids.
type finder struct {
	kubelet  Kubelet
	resource placement.Resource
	socket   string
	// failed is what the last search had to go by, if it ended in failure.
	failed   string
	failedAt time.Time
	failure  error
}

// find waits for no plugin. One whose devices the kubelet has is one that has
// registered, and so will not register over the front.
func (f *finder) find(ctx context.Context) (*plugin, error) {
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all, err := f.kubelet.Devices(asking)
	if err != nil {
		return nil, err
	}
	ids := map[placement.Resource][]string{}
	for _, d := range all {
		ids[d.Resource] = append(ids[d.Resource], string(d.ID))
	}
	if len(ids[f.resource]) == 0 {
		return nil, errNoDevices
	}
	sockets, err := f.sockets(ctx)
	if err != nil {
		return nil, err
	}
	// Some plugins take the end of any list for the kubelet's, so they are not asked in vain.
	facts := fmt.Sprint(ids)
	for _, socket := range slices.Sorted(maps.Keys(sockets)) {
		facts += socket + sockets[socket].ModTime().String()
	}
	if facts == f.failed && time.Since(f.failedAt) < probeEvery {
		return nil, f.failure
	}
	p, err := f.match(ctx, slices.Sorted(maps.Keys(sockets)), ids)
	if _, unclear := errors.AsType[unclearError](err); unclear {
		f.failed, f.failedAt, f.failure = facts, time.Now(), err
	}
	return p, err
}

// sockets returns those that may be the plugin's.
func (f *finder) sockets(ctx context.Context) (map[string]fs.FileInfo, error) {
	if declared := f.declared(ctx); len(declared) > 0 {
		return declared, nil
	}
	found, err := deviceplugin.FindSockets(f.kubelet.Dir, "")
	maps.DeleteFunc(found, func(socket string, _ fs.FileInfo) bool {
		name := filepath.Base(socket)
		return name == deviceplugin.SocketName || strings.HasPrefix(name, filePrefix) || f.socket != "" && name != f.socket
	})
	return found, err
}

// declared returns the endpoints of the plugins in the watched folder that name the resource.
func (f *finder) declared(ctx context.Context) map[string]fs.FileInfo {
	endpoints := map[string]fs.FileInfo{}
	// What cannot be read or asked there is as likely a storage driver.
	watched, _ := deviceplugin.FindSockets(f.kubelet.WatchDir, f.kubelet.Dir)
	for socket := range watched {
		info := infoOf(ctx, socket)
		if info.GetType() != registration.DevicePlugin || info.GetName() != string(f.resource) {
			continue
		}
		endpoint := cmp.Or(info.GetEndpoint(), socket)
		if file, err := os.Stat(endpoint); err == nil {
			endpoints[endpoint] = file
		}
	}
	return endpoints
}

func infoOf(ctx context.Context, socket string) *registration.PluginInfo {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	info, _ := registration.NewRegistrationClient(conn).GetInfo(ctx, &registration.InfoRequest{})
	return info
}

// match looks first among the sockets that are named after the resource. Two resources
// can have the same ids, and a wrong plugin would give containers wrong devices.
func (f *finder) match(ctx context.Context, sockets []string, ids map[placement.Resource][]string) (*plugin, error) {
	var named, others []string
	for _, socket := range sockets {
		if f.isNamedIn(socket, ids) {
			named = append(named, socket)
		} else {
			others = append(others, socket)
		}
	}
	matches, fault := dialAll(ctx, named, ids[f.resource])
	if len(matches) == 0 {
		var another error
		matches, another = dialAll(ctx, others, ids[f.resource])
		fault = cmp.Or(fault, another)
		// The plugin that did not answer may be the right one.
		if fault != nil {
			closeAll(matches)
			return nil, unclearError{fault}
		}
	}
	if len(matches) == 1 {
		return matches[0], nil
	}
	if len(matches) == 0 {
		return nil, unclearError{fmt.Errorf("no socket %s lists the devices that the kubelet has", filepath.Join(f.kubelet.Dir, cmp.Or(f.socket, "*")))}
	}
	closeAll(matches)
	return nil, unclearError{fmt.Errorf("%s and %s list the same ids; name the right one in the config, as chooseDevices: [{resource: %s, socket: FILE}]",
		matches[0].socket, matches[1].socket, f.resource)}
}

// isNamedIn reports whether a socket's name has the resource's, and that of no other with its ids.
func (f *finder) isNamedIn(socket string, ids map[placement.Resource][]string) bool {
	has := func(resource placement.Resource) bool {
		return strings.Contains(filepath.Base(socket), path.Base(string(resource)))
	}
	for other := range ids {
		if other != f.resource && has(other) && slices.Contains(ids[other], ids[f.resource][0]) {
			return false
		}
	}
	return has(f.resource)
}

// dialAll returns the plugins that list all the ids, and the first failure of one that listens.
func dialAll(ctx context.Context, sockets, ids []string) (matches []*plugin, fault error) {
	for _, socket := range sockets {
		if unixsock.Probe(socket) != nil {
			continue
		}
		p, err := dial(ctx, socket)
		switch {
		case errors.Is(err, errNoPlugin):
		case err != nil:
			fault = cmp.Or(fault, err)
		case p.lists(ids):
			matches = append(matches, p)
		default:
			p.close()
		}
	}
	return matches, fault
}

func closeAll(plugins []*plugin) {
	for _, p := range plugins {
		p.close()
	}
}
