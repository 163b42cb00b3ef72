package front_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/devices/front"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

const (
	nic = "example.com/nic"
	// victimVariable makes the test program a front that is there to be killed.
	victimVariable = "BERTH_TEST_KUBELET_DIR"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimVariable); dir != "" {
		ctx, cancel := context.WithTimeout(context.Background(), plugintest.Patience)
		(&front.Front{Kubelet: reach(dir), Resource: nic, Chooser: &highest{}, Log: slog.Default(), Standing: func(bool) {}}).Run(ctx)
		cancel()
		return
	}
	m.Run()
}

func reach(dir string) front.Kubelet {
	client, err := podresources.NewClient(filepath.Join(dir, podresources.KubeletSocket))
	if err != nil {
		panic(err)
	}
	return front.NewKubelet(dir, filepath.Join(dir, "device-plugins"), client.Devices)
}

// highest chooses the highest id.
type highest struct{ confirmed atomic.Int32 }

func (*highest) Choose(_ context.Context, q front.Question) ([]placement.DeviceID, error) {
	return []placement.DeviceID{slices.Max(q.Available)}, nil
}

func (h *highest) Confirm(context.Context, placement.Resource, []placement.DeviceID) error {
	h.confirmed.Add(1)
	return nil
}

type rig struct {
	*runtimetest.DeviceKubelet
	t       *testing.T
	chooser highest
	front   *front.Front
	log     *slog.Logger
	// warnings has the errors that were logged.
	warnings sync.Map
}

func eachVersion(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, minor := range []int{30, 37} {
		t.Run(fmt.Sprint(minor), func(t *testing.T) {
			t.Parallel()
			r := &rig{DeviceKubelet: runtimetest.StartDeviceKubelet(t, plugintest.Dir(t), minor), t: t}
			r.log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
				r.warnings.Store(a.Value.String(), true)
				return a
			}}))
			test(r)
		})
	}
}

func vendor(resource string) *plugintest.Plugin {
	p := &plugintest.Plugin{Resource: resource}
	for i := range 8 {
		p.Devices = append(p.Devices, plugintest.Device(fmt.Sprint(i), 0))
	}
	return p
}

func (r *rig) start(socket string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	f := &front.Front{Kubelet: reach(r.Dir), Resource: nic, Socket: socket, Chooser: &r.chooser, Log: r.log, Standing: func(bool) {}}
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	r.front = f
	return stop
}

// await returns once a pod gets a device from the plugin, with the front asked or not.
func (r *rig) await(p *plugintest.Plugin, throughFront bool) {
	r.t.Helper()
	plugintest.Eventually(r.t, func() error {
		pod, confirmed, allocated := runtimetest.Pod("probe", "app:"+nic+"=1"), r.chooser.confirmed.Load(), len(p.Calls("Allocate"))
		defer r.Forget(pod)
		switch err := r.Admit(pod); {
		case err != nil:
			return err
		case len(p.Calls("Allocate")) == allocated || throughFront != (r.chooser.confirmed.Load() > confirmed):
			return fmt.Errorf("the plugin was not called, or the front was not, as is wanted: %v", throughFront)
		case throughFront && r.Given(pod, "app", nic)[0] != "7":
			return fmt.Errorf("the pod has %s", r.Given(pod, "app", nic))
		}
		return nil
	})
}

func (r *rig) leftovers() []string {
	names, _ := filepath.Glob(filepath.Join(r.PluginDir, "berth*"))
	return names
}

func TestNoPodIsRejectedWhileTheFrontComesAndGoes(t *testing.T) {
	eachVersion(t, func(r *rig) {
		p := vendor(nic).Start(r.t, r.PluginDir, "vendor.sock")
		r.await(p, false)
		for range 2 {
			stop := r.start("")
			r.await(p, true)
			stopped := make(chan struct{})
			go func() { stop(); close(stopped) }()
			for running := true; running; time.Sleep(time.Millisecond) {
				pod := runtimetest.Pod("probe", "app:"+nic+"=1")
				if err := r.Admit(pod); err != nil {
					r.t.Error(err)
				}
				r.Forget(pod)
				select {
				case <-stopped:
					running = false
				default:
				}
			}
			r.await(p, false)
		}
		if r.Outages() > 0 || len(r.leftovers()) > 0 {
			r.t.Errorf("there were %d outages, and %q is left", r.Outages(), r.leftovers())
		}
		// The kubelet must still notice the plugin's end, and take it back.
		p.Stop()
		r.awaitEnd()
		r.await(vendor(nic).Start(r.t, r.PluginDir, "vendor.sock"), false)
	})
}

// awaitEnd returns once the kubelet has seen the end of a plugin, which takes less time than
// a plugin does to start. Before 1.37, the late end of any list would drop its successor.
func (r *rig) awaitEnd() {
	r.t.Helper()
	plugintest.Eventually(r.t, func() error {
		if options, lists := r.Endpoint(nic), r.Lists(nic); options != nil || lists > 0 {
			return fmt.Errorf("the kubelet has %d lists, and the endpoint %v", lists, options)
		}
		return nil
	})
}

func TestRestartsInAnyOrder(t *testing.T) {
	eachVersion(t, func(r *rig) {
		stop := r.start("")
		p := vendor(nic).Start(r.t, r.PluginDir, "vendor.sock")
		// Each pair of kubelet, plugin and berth follows in both orders, and overlaps.
		for i, restarts := range strings.Fields("k p b kp pk kb bk pb bp kpb") {
			r.await(p, true)
			for _, who := range restarts {
				switch who {
				case 'k':
					r.Restart()
				case 'p':
					p.Stop()
				case 'b':
					stop()
					stop = r.start("")
				}
			}
			if restarts != "b" {
				p.Stop()
				r.awaitEnd()
				p = vendor(nic).Start(r.t, r.PluginDir, fmt.Sprintf("vendor-%d.sock", i/2))
			}
		}
		r.await(p, true)
	})
}

func TestAKilledFrontIsHandedBack(t *testing.T) {
	for name, guarded := range map[string]bool{"by the guard": true, "at the next start": false} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *rig) {
				p := vendor(nic).Start(r.t, r.PluginDir, "vendor.sock")
				victim := exec.CommandContext(r.t.Context(), os.Args[0])
				victim.Env = append(os.Environ(), victimVariable+"="+r.Dir)
				if err := victim.Start(); err != nil {
					r.t.Fatal(err)
				}
				ctx, cancel := context.WithCancel(context.Background())
				var guard sync.WaitGroup
				if guarded {
					guard.Go(func() { reach(r.Dir).Guard(ctx, r.log) })
				}
				plugintest.Eventually(r.t, func() error {
					if !r.Endpoint(nic).GetGetPreferredAllocationAvailable() {
						return fmt.Errorf("the front is not there")
					}
					return nil
				})
				_ = victim.Process.Kill()
				_ = victim.Wait()
				// systemd ends the guard as soon as the daemon has died.
				cancel()
				guard.Wait()
				if !guarded {
					reach(r.Dir).Recover(r.t.Context(), r.log)
				}
				r.await(p, false)
				if len(r.leftovers()) > 0 {
					r.t.Errorf("%q is left", r.leftovers())
				}
				p.Stop()
				r.awaitEnd()
				r.await(vendor(nic).Start(r.t, r.PluginDir, "vendor.sock"), false)
			})
		})
	}
}

func TestPluginsWithTheSameIDs(t *testing.T) {
	t.Run("are told apart by name", func(t *testing.T) {
		eachVersion(t, func(r *rig) {
			other := vendor("example.com/gpu").Start(r.t, r.PluginDir, "gpu.sock")
			r.start("")
			r.await(vendor(nic).Start(r.t, r.PluginDir, "nic.sock"), true)
			if lists := len(other.Calls("ListAndWatch")); lists > 1 {
				r.t.Errorf("the other plugin was asked for %d lists", lists)
			}
		})
	})
	t.Run("or else by the config", func(t *testing.T) {
		eachVersion(t, func(r *rig) {
			vendor("example.com/gpu").Start(r.t, r.PluginDir, "a.sock")
			p := vendor(nic).Start(r.t, r.PluginDir, "b.sock")
			stop := r.start("")
			plugintest.Eventually(r.t, func() error {
				for text := range r.warnings.Range {
					if strings.Contains(text.(string), "b.sock list the same ids") {
						return nil
					}
				}
				return fmt.Errorf("there is no warning")
			})
			r.await(p, false)
			stop()
			r.start("b.sock")
			r.await(p, true)
		})
	})
}

func TestAPluginThatTheKubeletFindsByItself(t *testing.T) {
	eachVersion(t, func(r *rig) {
		socket := filepath.Join(r.Dir, "plugins_registry", "vendor.sock")
		if err := os.Mkdir(filepath.Dir(socket), 0o700); err != nil {
			r.t.Fatal(err)
		}
		vendor("example.com/gpu").Start(r.t, r.PluginDir, "nic.sock")
		p := vendor(nic).Serve(r.t, socket)
		stop := r.start("")
		for range 2 {
			r.Restart()
			if err := r.Connect(nic, socket); err != nil {
				r.t.Fatal(err)
			}
			r.await(p, true)
		}
		stop()
		r.await(p, false)
	})
}

func TestHealthAndOptionsPassThrough(t *testing.T) {
	eachVersion(t, func(r *rig) {
		p := vendor(nic)
		p.PreStarts = true
		p.Start(r.t, r.PluginDir, "vendor.sock")
		r.start("")
		r.await(p, true)
		if !r.Endpoint(nic).GetPreStartRequired() {
			r.t.Error("the kubelet would not call PreStartContainer")
		}
		p.List(plugintest.Failed("7", 0))
		plugintest.Eventually(r.t, func() error {
			if r.Endpoint(nic) != nil {
				return fmt.Errorf("the kubelet still has healthy devices")
			}
			return nil
		})
		p.List(plugintest.Device("7", 0))
		r.await(p, true)
	})
}

func TestAFrontThatIsPassedByRegistersAgain(t *testing.T) {
	eachVersion(t, func(r *rig) {
		p := vendor(nic).Start(r.t, r.PluginDir, "vendor.sock")
		r.start("")
		r.await(p, true)
		r.await(vendor(nic).Start(r.t, r.PluginDir, "newer.sock"), false)
		r.front.PassedBy(time.Now())
		r.await(p, true)
	})
}
