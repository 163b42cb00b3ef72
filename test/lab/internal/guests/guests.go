// Package guests lists the lab's virtual machines, and holds what the driver on
// the host and the programs in a guest must agree on.
package guests

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/suggest"
)

// Guest is one virtual machine. All have the same CPUs, nodes and devices.
type Guest struct {
	Name string
	// Kernel is the series, such as "6.12".
	Kernel   string
	CgroupV1 bool
	// Systemd is PID 1, and a system bus runs.
	Systemd bool
	// Isolated is the value of the isolcpus boot parameter.
	Isolated idset.Set
	// Kubernetes guests run the test packages that import package cluster, and no others.
	Kubernetes bool
	// Runtime is the container runtime of a Kubernetes guest.
	Runtime Runtime
}

// Runtime is a container runtime, by the name of its program.
type Runtime string

// containerd runs with runc, and CRI-O with crun.
const (
	Containerd Runtime = "containerd"
	CRIO       Runtime = "crio"
)

// All returns the guests in the order in which they are booted.
func All() []Guest {
	return []Guest{
		{Name: "v2", Kernel: "6.12"},
		// Debian builds 6.12 without the v1 cpuset and memory controllers.
		{Name: "v1", Kernel: "6.1", CgroupV1: true},
		{Name: "v2-6.1", Kernel: "6.1", Isolated: idset.Of(6, 7)},
		{Name: "systemd", Kernel: "6.12", Systemd: true},
		{Name: "kubernetes", Kernel: "6.12", Kubernetes: true, Runtime: Containerd},
		{Name: "kubernetes-systemd", Kernel: "6.1", Systemd: true, Kubernetes: true, Runtime: Containerd},
		{Name: "kubernetes-crio", Kernel: "6.12", Systemd: true, Kubernetes: true, Runtime: CRIO},
	}
}

// Named returns the guest with this name.
func Named(name string) (Guest, error) {
	var names []string
	for _, guest := range All() {
		if guest.Name == name {
			return guest, nil
		}
		names = append(names, guest.Name)
	}
	return Guest{}, suggest.OneOf("guest", name, names...)
}

// The marks of a guest. The driver writes one into the firmware's tables and one
// on the kernel's command line, so no file or variable can fake them on a host.
const (
	Product       = "berth-lab"
	BootParameter = "berth_lab="
)

// Current returns the guest that this program runs in, or an error anywhere else.
func Current() (Guest, error) {
	product, err := os.ReadFile("/sys/class/dmi/id/product_name")
	if err != nil {
		return Guest{}, err
	}
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return Guest{}, err
	}
	return identify(string(product), string(cmdline))
}

func identify(product, cmdline string) (Guest, error) {
	if product = strings.TrimSpace(product); product != Product {
		return Guest{}, fmt.Errorf("the machine is a %q, not a %q", product, Product)
	}
	words := strings.Fields(cmdline)
	i := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, BootParameter) })
	if i < 0 {
		return Guest{}, errors.New("the kernel's command line names no guest")
	}
	return Named(strings.TrimPrefix(words[i], BootParameter))
}

// HugePagesPerNode is the size of each node's pool of 2 MiB pages.
const HugePagesPerNode = 32

// Places in a guest.
const (
	// JobDir holds JobFile, GuideDir, DefinitionDir, bin/ and tests/, all made afresh for each boot.
	JobDir        = "/lab"
	GuideDir      = "guides"
	DefinitionDir = "crds"
	JobFile       = "job.json"
	// KubernetesDir holds bin/ and the images in a Kubernetes guest.
	KubernetesDir = "/opt/kubernetes"
	// LogDir is copied to the host after the tests.
	LogDir = "/var/log/lab"
	// StatusFile, in LogDir, holds StatusPassed if every package passed.
	StatusFile   = "status"
	StatusPassed = "passed"
)

// The release that test/lab/install gets, in the Kubernetes guests with systemd.
const (
	Repository = "localhost/berth"
	Version    = "v0.0.1"
	// ReleaseDir, in JobDir, holds the files below.
	ReleaseDir    = "release"
	DebFile       = "berth_0.0.1_amd64.deb"
	ImageFile     = "image.tar"
	DaemonSetFile = "daemonset.yaml"
)

// Job is what one boot runs.
type Job struct {
	// Packages names the test binaries in tests/. Each runs in tests/NAME.d,
	// which holds its testdata.
	Packages []string
	Flags    []string
}

// TesterID is the user and group id of "tester", who has no privileges.
const TesterID = 2000
