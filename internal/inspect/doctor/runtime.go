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
	upgrade        = "Upgrade to containerd 1.7.26 or CRI-O 1.32, or later."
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
	e.runtime, err = client.Identify(ctx)
	if err == nil {
		err = e.runtime.CheckJoinable()
	}
	switch {
	case errors.Is(err, cri.ErrVersion):
		e.say(Finding, err.Error(), upgrade+` Take "cri" out of disabled_plugins in /etc/containerd/config.toml.`)
	case errors.Is(err, cri.ErrTooOld):
		e.say(Finding, err.Error(), upgrade)
	case err != nil:
		e.say(Finding, err.Error(), "Look at the runtime's log, and check that this is its CRI socket.")
	case !e.runtime.IsContainerd() && !e.runtime.IsCRIO():
		e.say(Note, e.runtime.String()+" is not a runtime that berth knows", "Use containerd or CRI-O, unless this one speaks NRI.")
	default:
		e.say(OK, e.runtime.String()+" at "+e.CRISocket, "")
	}
	if err != nil {
		return
	}
	e.noteRuntimeLimits()
	if e.hasHugePages() && e.runtime.HidesHugePages() {
		e.say(Note, "containerd hides containers' hugepages from NRI, so berth learns of them only from the API server",
			"Set disable_hugetlb_controller = false for the CRI plugin in /etc/containerd/config.toml, and restart containerd.")
	}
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
		e.checkRequiredPlugins()
		e.noteBootRace()
		return
	}
	const (
		containerd = `In /etc/containerd/config.toml, under [plugins."io.containerd.nri.v1.nri"], set disable = false and disable_connections = false, and restart containerd.`
		crio       = "In a file in /etc/crio/crio.conf.d, under [crio.nri], set enable_nri = true and nri_disable_connections = false, and restart CRI-O."
	)
	remedy := containerd + " Or: " + crio
	if e.runtime.IsContainerd() {
		remedy = containerd
	} else if e.runtime.IsCRIO() {
		remedy = crio
	}
	e.say(Finding, err.Error(), remedyFor(err, remedy+" If NRI is on at another socket, give --nri-socket."))
}
