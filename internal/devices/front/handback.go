package front

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc/connectivity"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

const (
	// settleTime is what a kubelet is given for something that it does at once and does not tell.
	settleTime  = 250 * time.Millisecond
	maxAttempts = 3
	noteSuffix  = ".json"
)

// note lies beside a front's socket, and lets another process hand its resource back.
type note struct {
	socket   string
	Resource placement.Resource `json:"resource"`
	Plugin   string             `json:"plugin"`
}

func (n note) store() error {
	text, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return os.WriteFile(n.socket+noteSuffix, text, 0o600)
}

// remove takes the socket with it, and a link that a registration has left.
func (n note) remove() error {
	entries, _ := os.ReadDir(filepath.Dir(n.socket)) // The removal meets the same fault.
	paths := []string{n.socket, n.socket + noteSuffix}
	for _, entry := range entries {
		link := filepath.Join(filepath.Dir(n.socket), entry.Name())
		if target, _ := os.Readlink(link); target == filepath.Base(n.socket) {
			paths = append(paths, link)
		}
	}
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// notes leaves out one that is still being written. A folder that is missing has none.
func (k Kubelet) notes() (notes []note) {
	entries, _ := os.ReadDir(k.Dir)
	for _, entry := range entries {
		name, isNote := strings.CutSuffix(entry.Name(), noteSuffix)
		if !isNote || !strings.HasPrefix(name, filePrefix) {
			continue
		}
		n := note{socket: filepath.Join(k.Dir, name)}
		if text, err := os.ReadFile(n.socket + noteSuffix); err == nil && json.Unmarshal(text, &n) == nil {
			notes = append(notes, n)
		}
	}
	return notes
}

// handBack registers the plugin of a front whose lists have ended. A plugin or a kubelet
// that has gone too needs nothing: plugins register anew after either's restart.
func (k Kubelet) handBack(ctx context.Context, n note) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	bothRun := func() bool { return unixsock.Probe(n.Plugin) == nil && unixsock.Probe(k.socket()) == nil }
	// Or the kubelet might take the end of the front's list for the end of the plugin.
	for pause := time.Millisecond; pause < settleTime && bothRun() && !k.lacks(ctx, n.Resource); pause *= 2 {
		sleep(ctx, pause)
	}
	for range maxAttempts {
		if !bothRun() {
			return n.remove()
		}
		err = k.register(ctx, n.Resource, n.Plugin)
		sleep(ctx, settleTime)
		if err == nil && !k.lacks(ctx, n.Resource) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("hand %s back to its plugin: %w", n.Resource, err)
	}
	return n.remove()
}

func (k Kubelet) lacks(ctx context.Context, resource placement.Resource) bool {
	ids, err := k.healthy(ctx, resource)
	return err == nil && len(ids) == 0
}

// recover hands back the resource of a front that has been killed, and reports whether it was.
func (k Kubelet) recover(ctx context.Context, n note) (killed bool, err error) {
	switch err := unixsock.Probe(n.socket); {
	case errors.Is(err, syscall.ECONNREFUSED):
		return true, k.handBack(ctx, n)
	case errors.Is(err, fs.ErrNotExist):
		// A kubelet that starts removes every socket.
		return false, n.remove()
	default:
		return false, err
	}
}

// Recover hands back the resources of the fronts that have been killed.
func (k Kubelet) Recover(ctx context.Context, log *slog.Logger) {
	var all sync.WaitGroup
	for _, n := range k.notes() {
		all.Go(func() { k.recoverAloud(ctx, n, log) })
	}
	all.Wait()
}

func (k Kubelet) recoverAloud(ctx context.Context, n note, log *slog.Logger) {
	if killed, err := k.recover(ctx, n); err != nil {
		log.Warn("the kubelet may have lost a resource; if so, restart its device plugin", "resource", n.Resource, "error", err)
	} else if killed {
		log.Info("berth was killed, and a resource is back with its plugin", "resource", n.Resource)
	}
}

// Guard is Recover at the moment that a front dies, for a process that outlives it. What
// ends the front may end ctx too, so it goes on a little longer.
func (k Kubelet) Guard(ctx context.Context, log *slog.Logger) {
	lasting := context.WithoutCancel(ctx)
	watching, stop := context.WithCancel(lasting)
	var all sync.WaitGroup
	var watched sync.Map
	for last := false; !last; sleep(ctx, slowTick) {
		last = ctx.Err() != nil
		for _, n := range k.notes() {
			if _, known := watched.LoadOrStore(n, true); known {
				continue
			}
			all.Go(func() {
				defer watched.Delete(n)
				awaitEnd(watching, n.socket)
				k.recoverAloud(lasting, n, log)
			})
		}
	}
	time.Sleep(settleTime)
	stop()
	all.Wait()
}

// awaitEnd returns when a front no longer answers, or has dropped the connection.
func awaitEnd(ctx context.Context, socket string) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return
	}
	defer conn.Close()
	// It only makes the connection, whose state tells of a failure.
	_, _ = api.NewDevicePluginClient(conn).GetDevicePluginOptions(ctx, &api.Empty{})
	conn.WaitForStateChange(ctx, connectivity.Ready)
	// A dying process may close its connections before its socket.
	for pause := time.Millisecond; pause < settleTime && ctx.Err() == nil && unixsock.Probe(socket) == nil; pause *= 2 {
		sleep(ctx, pause)
	}
}
