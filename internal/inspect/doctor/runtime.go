package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/k8s/cri"
)

const (
	runtimeTimeout = 10 * time.Second
	upgrade        = "Upgrade to containerd 1.7 or CRI-O 1.26, or later."
)

// findRuntime looks only beside a kubelet: a containerd without one is usually Docker's.
func (e *exam) findRuntime() {
	e.CRISocket = cmp.Or(e.CRISocket, strings.TrimPrefix(e.kubelet.process.flag("container-runtime-endpoint"), "unix://"))
	if i := slices.IndexFunc(e.Usual.CRISockets, e.mayExist); e.CRISocket == "" && e.kubelet.present && i >= 0 {
		e.CRISocket = e.Usual.CRISockets[i]
	}
}

func (e *exam) checkRuntime(ctx context.Context) {
	switch {
	case !e.serving():
		e.say(Skipped, "no kubelet is here, so this is checked for `berth run` alone; for `berth serve`, give --runtime", "")
		return
	case e.CRISocket == "":
		e.say(Finding, "no runtime is at "+strings.Join(e.Usual.CRISockets, " or "), "Start containerd or CRI-O, or name its socket with --cri-socket.")
		return
	}
	if err := e.probe(e.CRISocket); err != nil {
		e.say(Finding, err.Error(), remedyFor(err, "Start the runtime, or name its socket with --cri-socket."))
		return
	}
	client, err := cri.New(e.path(e.CRISocket))
	if err != nil {
		e.say(Finding, err.Error(), "Name the runtime's socket with --cri-socket.")
		return
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	e.runtimeName, err = client.Version(ctx)
	switch {
	case errors.Is(err, cri.ErrVersion):
		e.say(Finding, err.Error(), upgrade+` Take "cri" out of disabled_plugins in /etc/containerd/config.toml.`)
	case err != nil:
		e.say(Finding, err.Error(), "Look at the runtime's log, and check that this is its CRI socket.")
	case lacksNRI(e.runtimeName):
		e.say(Finding, e.runtimeName+" is too old for berth to join it through NRI", upgrade)
	case !isContainerd(e.runtimeName) && !isCRIO(e.runtimeName):
		e.say(Note, e.runtimeName+" is not a runtime that berth knows", "Use containerd or CRI-O, unless this one speaks NRI.")
	default:
		e.say(OK, e.runtimeName+" at "+e.CRISocket, "")
	}
	if err == nil && e.hasHugePages() && client.HidesHugePages(ctx) {
		e.say(Note, "containerd hides containers' hugepages from NRI, so berth learns of them only from the API server",
			"Set disable_hugetlb_controller = false for the CRI plugin in /etc/containerd/config.toml, and restart containerd.")
	}
}

func isContainerd(runtime string) bool { return strings.HasPrefix(runtime, "containerd ") }
func isCRIO(runtime string) bool       { return strings.HasPrefix(runtime, "cri-o ") }

// lacksNRI is false for a version that cannot be read: the socket then decides.
func lacksNRI(runtime string) bool {
	_, version, _ := strings.Cut(runtime, " ")
	var major, minor int
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &major, &minor); err != nil || major != 1 {
		return false
	}
	return isContainerd(runtime) && minor < 7 || isCRIO(runtime) && minor < 26
}

// probe connects and hangs up. It does not register, as a runtime holds up new
// containers while a plugin joins.
func (e *exam) probe(socket string) error {
	err := unixsock.Probe(e.path(socket))
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no socket %s", socket)
	}
	return fmt.Errorf("cannot connect to %s: %w", socket, errors.Unwrap(err))
}

func (e *exam) checkNRI() {
	if !e.serving() {
		return
	}
	err := e.probe(e.NRISocket)
	if err == nil {
		e.say(OK, "the runtime takes plugins at "+e.NRISocket, "")
		return
	}
	const (
		containerd = `In /etc/containerd/config.toml, under [plugins."io.containerd.nri.v1.nri"], set disable = false and disable_connections = false, and restart containerd.`
		crio       = "In a file in /etc/crio/crio.conf.d, under [crio.nri], set enable_nri = true and nri_disable_connections = false, and restart CRI-O."
	)
	remedy := containerd + " Or: " + crio
	if isContainerd(e.runtimeName) {
		remedy = containerd
	} else if isCRIO(e.runtimeName) {
		remedy = crio
	}
	e.say(Finding, err.Error(), remedyFor(err, remedy+" If NRI is on at another socket, give --nri-socket."))
}
