//go:build unix

package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

const gpu = "example.com/gpu"

func testOptions(t *testing.T) Options {
	return Options{Dir: plugintest.Dir(t), Timeout: plugintest.Patience, Logger: slog.New(slog.DiscardHandler)}
}

func started(t *testing.T, options Options) *Host {
	t.Helper()
	h, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Stop)
	return h
}

func gpus(ids ...string) *plugintest.Plugin {
	p := &plugintest.Plugin{Resource: gpu}
	for _, id := range ids {
		p.Devices = append(p.Devices, plugintest.Device(id))
	}
	return p
}

// summary writes an offer as "a@0-1 !b", where b is unhealthy.
func summary(offer *Offer) string {
	switch {
	case offer == nil:
		return "unknown"
	case offer.Gone:
		return "gone"
	}
	var words []string
	for _, d := range offer.Devices {
		word := strings.TrimSuffix(fmt.Sprintf("%s@%s", d.ID, d.Nodes), "@")
		if d.Unhealthy {
			word = "!" + word
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func awaitOffer(t *testing.T, h *Host, want string) (offer *Offer) {
	t.Helper()
	plugintest.Eventually(t, func() error {
		if offer = h.Catalog()[gpu]; summary(offer) != want {
			return fmt.Errorf("the offer is %q, want %q", summary(offer), want)
		}
		return nil
	})
	return offer
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestRefusedRegistrations(t *testing.T) {
	options := testOptions(t)
	h := started(t, options)
	gpus("a").Serve(t, filepath.Join(options.Dir, "p.sock"))
	for _, c := range []struct{ version, resource, endpoint, want string }{
		{"v1alpha", gpu, "p.sock", `"v1alpha" is not supported: berth speaks v1beta1`},
		{api.Version, "gpu", "p.sock", "no domain"},
		{api.Version, "", "p.sock", "no domain"},
		{api.Version, "kubernetes.io/gpu", "p.sock", "reserved"},
		{api.Version, "requests.example.com/gpu", "p.sock", "reserved"},
		{api.Version, "hugepages-x.com/gpu", "p.sock", "reserved"},
		{api.Version, "Example.com/gpu", "p.sock", "lower-case domain"},
		{api.Version, "example.com/a/b", "p.sock", "lower-case domain"},
		{api.Version, gpu, "", "not the file name"},
		{api.Version, gpu, "..", "not the file name"},
		{api.Version, gpu, "../p.sock", "not the file name"},
		{api.Version, gpu, filepath.Join(options.Dir, "p.sock"), "not the file name"},
		{api.Version, gpu, SocketName, "not the file name"},
		{api.Version, gpu, "absent.sock", "no device plugin answers on " + options.Dir},
	} {
		wantError(t, plugintest.Register(t.Context(), options.Dir, &api.RegisterRequest{Version: c.version, ResourceName: c.resource, Endpoint: c.endpoint}), c.want)
	}
	if len(h.Catalog()) > 0 {
		t.Errorf("refused plugins left %v", h.Catalog())
	}
}

func TestUntidyLists(t *testing.T) {
	options := testOptions(t)
	h, p := started(t, options), gpus()
	p.Devices = []*api.Device{
		plugintest.Device("b", -1), plugintest.Device("a", 1, 0, 1), plugintest.Device(""), plugintest.Device("c", 1<<40),
		plugintest.Failed("c"), {ID: "d"},
	}
	p.Start(t, options.Dir, "50% of #1?.sock")
	awaitOffer(t, h, "a@0-1 b !c !d")
	p.List()
	awaitOffer(t, h, "")
}

func TestLiveSocketIsNeverTaken(t *testing.T) {
	options := testOptions(t)
	kubelet, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(options.Dir, SocketName)})
	if err != nil {
		t.Fatal(err)
	}
	socket, checkpoint := filepath.Join(options.Dir, "p.sock"), filepath.Join(options.Dir, "checkpoint")
	gpus("a").Serve(t, socket)
	if err := os.WriteFile(checkpoint, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = Start(options)
	wantError(t, err, "a kubelet or another berth")
	if err := errors.Join(unixsock.Probe(kubelet.Addr().String()), unixsock.Probe(socket)); err != nil {
		t.Errorf("the refused start did harm: %v", err)
	}

	kubelet.SetUnlinkOnClose(false)
	kubelet.Close()
	started(t, options)
	if _, err := os.Lstat(socket); err == nil {
		t.Error("the plugin's socket is still there, so it will not register again")
	}
	if _, err := os.Lstat(checkpoint); err != nil {
		t.Error(err)
	}
}

func TestHostYieldsToALaterKubelet(t *testing.T) {
	options := testOptions(t)
	h, socket := started(t, options), filepath.Join(options.Dir, SocketName)
	gpus("a").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "a")
	gpus().Serve(t, socket)
	awaitOffer(t, h, "!a")
	wantError(t, h.Err(), "perhaps a kubelet")
	h.Stop()
	if err := unixsock.Probe(socket); err != nil {
		t.Errorf("the newcomer lost its socket: %v", err)
	}
}

func TestPluginRestartsAndGoes(t *testing.T) {
	options := testOptions(t)
	h := started(t, options)
	p := gpus("a").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "a")
	p.Stop()
	_, err := awaitOffer(t, h, "!a").Allocate(t.Context(), []placement.DeviceID{"a"})
	wantError(t, err, "has been away since")
	gpus("a", "b").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "a b")
	// This one takes the socket while its predecessor's stream is still open.
	p = gpus("c").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "c")
	p.Stop()
	awaitOffer(t, h, "!c")

	options = testOptions(t)
	options.Grace = time.Millisecond
	h = started(t, options)
	p = gpus("a").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "a")
	p.Stop()
	awaitOffer(t, h, "gone")
	gpus("a").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "a")
}

func TestTwoPluginsForOneResource(t *testing.T) {
	options := testOptions(t)
	h := started(t, options)
	serves := func(list, socket string) {
		t.Helper()
		if got, err := awaitOffer(t, h, list).Allocate(t.Context(), []placement.DeviceID{"a"}); err != nil || got.Env["SOCKET"] != socket {
			t.Errorf("Allocate = %v, %v; want the answer of %s", got, err, socket)
		}
	}
	old := gpus("a").Start(t, options.Dir, "old.sock")
	serves("a", "old.sock")
	silent := gpus("x")
	silent.Before = plugintest.HangIn("ListAndWatch")
	silent.Start(t, options.Dir, "silent.sock")
	serves("a", "old.sock")
	newer := gpus("a", "b").Start(t, options.Dir, "new.sock")
	serves("a b", "new.sock")
	old.List(plugintest.Device("a"), plugintest.Failed("z"))
	newer.Stop()
	serves("a !z", "old.sock")
	newer = gpus("a", "c").Start(t, options.Dir, "new.sock")
	serves("a c", "new.sock")
	old.Stop()
	newer.List(plugintest.Device("a"))
	serves("a", "new.sock")
}

func TestEveryCallHasADeadline(t *testing.T) {
	ids := []placement.DeviceID{"a"}
	for method, call := range map[string]func(*Offer) error{
		"Allocate":               func(o *Offer) error { _, err := o.Allocate(t.Context(), ids); return err },
		"GetPreferredAllocation": func(o *Offer) error { _, err := o.Prefer(t.Context(), ids, nil, 1); return err },
		"PreStartContainer":      func(o *Offer) error { return o.PreStart(t.Context(), ids) },
	} {
		socket := filepath.Join(plugintest.Dir(t), "p.sock")
		(&plugintest.Plugin{Before: plugintest.HangIn(method)}).Serve(t, socket)
		err := call(&Offer{Endpoint: socket, PreStarts: true, Timeout: 20 * time.Millisecond})
		if wantError(t, err, method+": no answer within"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%v is no context.DeadlineExceeded", err)
		}
	}
	options := testOptions(t)
	options.Timeout = 20 * time.Millisecond
	started(t, options)
	(&plugintest.Plugin{Before: plugintest.HangIn("GetDevicePluginOptions")}).Serve(t, filepath.Join(options.Dir, "p.sock"))
	wantError(t, plugintest.Register(t.Context(), options.Dir, &api.RegisterRequest{Version: api.Version, ResourceName: gpu, Endpoint: "p.sock"}), "no answer within")
}

func TestAnswersToAllocate(t *testing.T) {
	allocate := func(answers ...*api.ContainerAllocateResponse) (device.RunOptions, error) {
		socket := filepath.Join(plugintest.Dir(t), "p.sock")
		(&plugintest.Plugin{Answer: &api.AllocateResponse{ContainerResponses: answers}}).Serve(t, socket)
		return (&Offer{Endpoint: socket, Timeout: plugintest.Patience}).Allocate(t.Context(), []placement.DeviceID{"a"})
	}
	got, err := allocate(&api.ContainerAllocateResponse{
		Envs: map[string]string{"A": "1"}, Annotations: map[string]string{"b": "2"},
		Mounts:     []*api.Mount{{HostPath: "/h", ContainerPath: "/c", ReadOnly: true}},
		Devices:    []*api.DeviceSpec{{HostPath: "/dev/h", ContainerPath: "/dev/c", Permissions: "rw"}},
		CdiDevices: []*api.CDIDevice{{Name: gpu + "=0"}},
	})
	want := device.RunOptions{
		Env: map[string]string{"A": "1"}, Annotations: map[string]string{"b": "2"},
		Mounts:   []device.Mount{{HostPath: "/h", ContainerPath: "/c", ReadOnly: true}},
		Files:    []device.File{{HostPath: "/dev/h", ContainerPath: "/dev/c", Permissions: "rw"}},
		CDINames: []string{gpu + "=0"},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	got, err = allocate(&api.ContainerAllocateResponse{Annotations: map[string]string{"cdi.k8s.io/vendor_1": gpu + "=0," + gpu + "=1"}})
	if diff := cmp.Diff([]string{gpu + "=0", gpu + "=1"}, got.CDINames); err != nil || diff != "" {
		t.Error(err, diff)
	}
	_, err = allocate()
	wantError(t, err, "for no container")
	_, err = allocate(&api.ContainerAllocateResponse{Envs: map[string]string{"A=B": "1"}})
	wantError(t, err, "no environment can hold")
}

func TestWatchedFolder(t *testing.T) {
	options := testOptions(t)
	options.WatchDir = filepath.Join(plugintest.Dir(t), "made-later")
	h, socket := started(t, options), filepath.Join(options.WatchDir, "vendor", "p.sock")
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		t.Fatal(err)
	}
	serve := func(name string, info *registration.PluginInfo) *plugintest.Plugin {
		return (&plugintest.Plugin{Resource: "example.com/other", Info: info}).Serve(t, filepath.Join(options.WatchDir, name))
	}
	told := func(p *plugintest.Plugin, want string) {
		t.Helper()
		plugintest.Eventually(t, func() error {
			if got := p.Calls("NotifyRegistrationStatus"); len(got) != 1 || !strings.HasPrefix(got[0], want) {
				return fmt.Errorf("the plugin was told %q, want %q", got, want)
			}
			return nil
		})
	}
	hidden, storage := serve(".hidden", nil), serve("csi", &registration.PluginInfo{Type: registration.CSIPlugin})
	outdated := serve("old", &registration.PluginInfo{Type: registration.DevicePlugin, Name: gpu, SupportedVersions: []string{"v1alpha"}})
	(&plugintest.Plugin{Before: plugintest.HangIn("GetInfo")}).Serve(t, filepath.Join(options.WatchDir, "hung"))
	p := gpus("a").Serve(t, socket)
	awaitOffer(t, h, "a")
	told(p, "true,")
	told(outdated, `false,API version "v1alpha"`)

	p.Stop()
	awaitOffer(t, h, "!a")
	elsewhere := filepath.Join(plugintest.Dir(t), "service.sock")
	gpus("b").Serve(t, elsewhere)
	serve("vendor/p.sock", &registration.PluginInfo{Type: registration.DevicePlugin, Name: gpu, Endpoint: elsewhere, SupportedVersions: []string{api.Version}})
	awaitOffer(t, h, "b")
	if err := os.Remove(socket); err != nil {
		t.Fatal(err)
	}
	awaitOffer(t, h, "!b")
	if calls := slices.Concat(hidden.Calls("GetInfo"), storage.Calls("NotifyRegistrationStatus")); len(calls) > 0 || len(h.Catalog()) != 1 {
		t.Errorf("other sockets got the calls %q, and the catalog is %v", calls, h.Catalog())
	}
}

func TestCatalogIsKeptForOthers(t *testing.T) {
	options := testOptions(t)
	options.StateDir = t.TempDir()
	h := started(t, options)
	gpus("a").Start(t, options.Dir, "p.sock")
	awaitOffer(t, h, "a")
	catalog, hosted, err := ReadCatalog(options.StateDir)
	if err != nil || !hosted || summary(catalog[gpu]) != "a" {
		t.Fatalf("ReadCatalog = %v, %t, %v", catalog, hosted, err)
	}
	if got, err := catalog[gpu].Allocate(t.Context(), []placement.DeviceID{"a"}); err != nil || got.Env["VISIBLE"] != "a" {
		t.Errorf("Allocate = %v, %v", got, err)
	}
	// What a killed host leaves is the file as it was while the host ran.
	live, _ := os.ReadFile(CatalogPath(options.StateDir))
	h.Stop()
	for _, data := range [][]byte{live, live[:len(live)/2], []byte(`{"format":1,"offers":[null]}`), []byte(`{"format":2}`)} {
		if err := os.WriteFile(CatalogPath(options.StateDir), data, 0o600); err != nil {
			t.Fatal(err)
		}
		want := map[bool]string{true: "!a", false: "unknown"}[len(data) == len(live)]
		catalog, hosted, err := ReadCatalog(options.StateDir)
		if hosted || summary(catalog[gpu]) != want || (err == nil) != (want == "!a") {
			t.Errorf("from %s: ReadCatalog = %v, %t, %v", data, catalog, hosted, err)
		}
		h := started(t, options)
		awaitOffer(t, h, want)
		h.Stop()
	}
}
