// Package front stands between a kubelet and a vendor's device plugin, so that berth
// is asked which devices a container gets. Everything else passes through unchanged.
//
// A kubelet calls the endpoint that last registered a resource. So the front registers
// after the plugin, and registers the plugin again when it leaves.
package front

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
)

const (
	// tick is how soon a plugin's registration is noticed.
	tick = 250 * time.Millisecond
	// slowTick is for the looks that go on while all is well.
	slowTick = time.Second
	// lookEvery is the time between looks for a plugin while the folder shows no change.
	lookEvery = 30 * time.Second
)

// Chooser has the say in a kubelet's allocations. An error makes the kubelet reject the pod.
type Chooser interface {
	// Choose returns none to leave the choice to the plugin and the kubelet.
	Choose(context.Context, Question) ([]placement.DeviceID, error)
	// Confirm hears which devices a container is about to get, asked or not.
	Confirm(context.Context, placement.Resource, []placement.DeviceID) error
}

// Question asks for Size devices out of Available, among them those of Include, for a
// container that it does not name.
type Question struct {
	Resource           placement.Resource
	Available, Include []placement.DeviceID
	Size               int
	// Prefer asks the plugin, and is nil if that has no preferences.
	Prefer devices.PreferFunc
}

// Front stands before the plugin of one resource. Set its fields before Run.
type Front struct {
	Kubelet  Kubelet
	Resource placement.Resource
	// Socket, if set, is the file name of the plugin's socket.
	Socket  string
	Chooser Chooser
	Log     *slog.Logger
	// Standing hears when the front has registered, and when it has left.
	Standing func(bool)

	current atomic.Pointer[endpoint]
}

// Run stands before the plugin whenever there is one, and hands the resource back when ctx ends.
func (f *Front) Run(ctx context.Context) {
	finder := finder{kubelet: f.Kubelet, resource: f.Resource, socket: f.Socket}
	for pause := new(backoff.Pause); ctx.Err() == nil; pause.Wait(ctx) {
		began, changed := time.Now(), f.Kubelet.lastChange()
		p, err := finder.find(ctx)
		if err == nil {
			err = f.stand(ctx, p)
		}
		_, unclear := errors.AsType[unclearError](err)
		if err != nil && !errors.Is(err, errNoDevices) && ctx.Err() == nil {
			f.Log.Warn("cannot stand before a device plugin, so the kubelet chooses its devices", "resource", f.Resource, "error", err)
		}
		if unclear || errors.Is(err, errNoDevices) {
			f.awaitChange(ctx, changed)
			pause.Reset()
		}
		if time.Since(began) > lookEvery {
			pause.Reset()
		}
	}
}

// awaitChange relies on the checkpoint that the kubelet writes at each list of devices.
func (f *Front) awaitChange(ctx context.Context, last time.Time) {
	ctx, cancel := context.WithTimeout(ctx, lookEvery)
	defer cancel()
	for ctx.Err() == nil && f.Kubelet.lastChange().Equal(last) {
		sleep(ctx, tick)
	}
}

// stand serves the kubelet until ctx ends, or the kubelet or the plugin does.
func (f *Front) stand(ctx context.Context, p *plugin) (err error) {
	defer p.close()
	e, err := f.listen(p)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.leave(context.WithoutCancel(ctx))) }()
	if err := e.register(ctx); err != nil {
		return err
	}
	f.Log.Info("choosing devices", "resource", f.Resource, "plugin", p.socket)
	f.current.Store(e)
	f.Standing(true)
	defer f.Standing(false)
	defer f.current.Store(nil)

	ticker := time.NewTicker(slowTick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-e.life.Done():
			f.Log.Info("the kubelet or a device plugin has gone", "resource", f.Resource)
			return nil
		case <-e.passedBy:
			if err := e.register(ctx); err != nil {
				return fmt.Errorf("another endpoint has taken the resource: %w", err)
			}
		case <-ticker.C:
			if e.listener.Displaced() || p.replaced() {
				return nil
			}
		}
	}
}

// PassedBy says that a pod of this age got devices without a call to the front. If the
// front stood by then, another endpoint has registered since, which no kubelet tells.
func (f *Front) PassedBy(created time.Time) {
	if e := f.current.Load(); e != nil && !created.Before(e.registered.Load().Truncate(time.Second)) {
		select {
		case e.passedBy <- struct{}{}:
		default:
		}
	}
}

func (k Kubelet) lastChange() time.Time {
	info, err := os.Stat(k.Dir)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func sleep(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
