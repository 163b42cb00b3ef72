// Package doctor checks whether a machine is ready for berth, and says how to
// mend what is not. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Options says where things are. Paths are as the machine spells them, and are
// looked up below Root.
type Options struct {
	// Root is where the machine's / is mounted.
	Root string
	// CRISocket and KubeletDir are where the user says, and KubeletConfigs too. Where
	// they are empty, the running kubelet's flags decide, and then Usual.
	CRISocket, KubeletDir string
	KubeletConfigs        []string
	NoKubelet             bool
	NRISocket, StateDir   string
	Usual                 Usual
	// Configs are berth's. They need not be installed yet, so they are not below Root.
	Configs []string
	Ignore  []Name
}

// Usual is where things are if nothing says otherwise.
type Usual struct {
	CRISockets         []string
	KubeletDir, Config string
}

// exam is one run of the checks.
type exam struct {
	Options
	writable  func(path string) error
	processes []process
	// processFault is why there may be more processes than those.
	processFault error
	kubelet      kubeletPlaces
	// machine is nil if it cannot be read, and ours without a valid config of berth's.
	machine *topology.Machine
	ours    *placement.State
	// choose is that config's chooseDevices.
	choose map[placement.Resource]string
	// runtime is zero unless it has answered.
	runtime cri.Identity

	name   Name
	report Report
}

// Run makes every check.
func Run(ctx context.Context, options Options) *Report { return run(ctx, options, writable) }

func run(ctx context.Context, options Options, writable func(string) error) *Report {
	e := &exam{Options: options, writable: writable, report: Report{Checks: []Check{}}}
	e.processes, e.processFault = readProcesses(e.path("/proc"))
	e.findKubelet()
	e.findRuntime()
	checks := map[Name]func(){
		Machine: func() { e.checkMachine(); e.noteMIGNames() }, Cgroups: e.checkCgroups, Permissions: e.checkPermissions, Config: e.checkConfig,
		Runtime: func() { e.checkRuntime(ctx) }, NRI: e.checkNRI, Kubelet: func() { e.checkKubelet(ctx) }, Rivals: e.checkRivals,
	}
	for _, e.name = range Names() {
		// Later checks build on what an ignored one has learnt.
		checks[e.name]()
	}
	return &e.report
}

func (e *exam) say(result Result, message, remedy string) {
	if slices.Contains(e.Ignore, e.name) {
		return
	}
	e.report.Checks = append(e.report.Checks, Check{e.name, result, message, remedy})
	if result == Finding {
		e.report.Findings++
	}
}

// serving reports whether the machine is one for `berth serve`, and not only for `berth run`.
func (e *exam) serving() bool { return e.CRISocket != "" || e.kubelet.present }

// path returns where a file of the machine is. Links such as /var/run stay below the root.
func (e *exam) path(name string) string {
	if e.Root == "/" {
		return name
	}
	path, err := securejoin.SecureJoin(e.Root, name)
	if err != nil {
		// Using it meets the same fault, which is reported then.
		return e.Root + "/" + name
	}
	return path
}

// mayExist also says yes where it cannot look.
func (e *exam) mayExist(name string) bool {
	_, err := os.Stat(e.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

const asRoot = "Run berth doctor as root, as berth serve will run."

// remedyFor replaces a remedy if the fault is only that this user may not look.
func remedyFor(err error, remedy string) string {
	if errors.Is(err, fs.ErrPermission) {
		return asRoot
	}
	return remedy
}
