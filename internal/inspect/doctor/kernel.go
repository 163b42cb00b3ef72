package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/topology"
)

// cgroupRoot is where the kubelet and the runtimes need cgroups to be.
const cgroupRoot = "/sys/fs/cgroup"

func (e *exam) checkMachine() {
	source := e.path("/sys")
	if e.Root == "/" {
		source = ""
	}
	machine, warnings, err := topology.Options{SkipPCI: true}.Load(source)
	if err != nil {
		e.say(Finding, err.Error(), "Mount sysfs at /sys. In a container, mount the machine's / and name it with --root.")
		return
	}
	e.machine = machine
	e.say(OK, fmt.Sprintf("CPUs %s on %s", machine.CPUs, phrase.Count(len(machine.Nodes), "node")), "")
	for _, warning := range warnings {
		e.say(Note, warning, "Check that `berth topology` shows the machine as it is; if not, look at the firmware's NUMA settings.")
	}
	if machine.CPUs.Len() == 1 {
		e.say(Finding, "the only CPU must stay in the shared pool, so none can be granted", "Give the machine another CPU.")
	}
}

func (e *exam) hasHugePages() bool {
	return e.machine != nil && slices.ContainsFunc(e.machine.Nodes, func(node topology.Node) bool {
		return slices.ContainsFunc(node.HugePages, func(pages topology.HugePages) bool { return pages.Count > 0 })
	})
}

// controllers returns the version that has cpusets, if either does, and the folder of each of its controllers.
func (e *exam) controllers() (cgroup.Version, map[cgroup.Controller]string) {
	listed, err := os.ReadFile(e.path(cgroupRoot + "/cgroup.controllers"))
	folders := map[cgroup.Controller]string{}
	for _, c := range []cgroup.Controller{cgroup.Cpuset, cgroup.CPU, cgroup.Memory, cgroup.HugeTLB} {
		if own := path.Join(cgroupRoot, string(c)); err != nil && e.mayExist(own+"/cgroup.procs") {
			folders[c] = own
		} else if slices.Contains(strings.Fields(string(listed)), string(c)) {
			folders[c] = cgroupRoot
		}
	}
	if err == nil {
		return cgroup.V2, folders
	}
	return cgroup.V1, folders
}

func (e *exam) checkCgroups() {
	version, folders := e.controllers()
	if len(folders) == 0 {
		e.say(Finding, "no cgroup controller is mounted at "+cgroupRoot,
			"Mount cgroups there: mount -t cgroup2 none "+cgroupRoot+". In a container, mount the machine's.")
		return
	}
	needed := map[bool]Result{true: Finding, false: Note}
	var present []string
	for _, c := range []struct {
		cgroup.Controller
		result  Result
		without string
	}{
		{cgroup.Cpuset, Finding, "containers cannot be pinned, and jobs only by an affinity that they can undo"},
		{cgroup.CPU, needed[e.serving()], "quotas cannot be lifted from pods with exclusive CPUs"},
		{cgroup.Memory, needed[e.serving()], "nothing is held to the memory that it booked"},
		{cgroup.HugeTLB, Note, "nothing is held to the hugepages that it booked"},
	} {
		switch {
		case folders[c.Controller] != "":
			present = append(present, string(c.Controller))
		case c.Controller != cgroup.HugeTLB || e.hasHugePages():
			e.say(c.result, fmt.Sprintf("cgroup v%d has no %s controller, so %s", version, c.Controller, c.without), enabling(version, c.Controller))
		}
	}
	e.say(OK, fmt.Sprintf("v%d, with %s", version, strings.Join(present, ", ")), "")
	if version == cgroup.V1 {
		e.say(Note, "cgroup v1 has no partitions, so other processes can come back to the CPUs of `berth run --isolate`",
			"For that, boot with "+bootWithV2+".")
		return
	}
	for _, pods := range []string{"kubepods", "kubepods.slice"} {
		text, _ := os.ReadFile(e.path(path.Join(cgroupRoot, pods, "cpuset.cpus"))) // At most one exists.
		if cpus := strings.TrimSpace(string(text)); cpus != "" {
			e.say(Note, pods+" names CPUs "+cpus+", so `berth run --isolate` gets no partition there, and other processes can come back to its CPUs",
				"Run such jobs on a machine without a kubelet, or as pods.")
		}
	}
}

const bootWithV2 = "systemd.unified_cgroup_hierarchy=1"

func enabling(version cgroup.Version, c cgroup.Controller) string {
	if version == cgroup.V1 {
		return fmt.Sprintf("Mount it at %s/%s. If the kernel has it only for v2, boot with %s.", cgroupRoot, c, bootWithV2)
	}
	return fmt.Sprintf("Take %s out of the boot parameter cgroup_disable, and unmount it from cgroup v1. In a container, have it delegated.", c)
}

func (e *exam) checkPermissions() {
	good := true
	if _, folders := e.controllers(); folders[cgroup.Cpuset] != "" {
		folder := folders[cgroup.Cpuset]
		err := e.writable(e.path(folder))
		switch good = err == nil; {
		case good:
		case e.serving():
			e.say(Finding, fmt.Sprintf("cannot write to %s: %v", folder, err), remedyFor(err, "Mount it for writing."))
		default:
			e.say(Note, fmt.Sprintf("cannot write to %s (%v), so a job may be held only by an affinity that it can undo", folder, err),
				"For a cpuset, use berth run as root, or from a cgroup that is delegated with the cpuset controller.")
		}
	}
	if err := e.checkStateDir(); err != nil {
		e.say(Finding, fmt.Sprintf("cannot keep a ledger in %s: %v", e.StateDir, err),
			"Make it a folder that the user who runs berth owns and alone can write to, or give another with --state-dir.")
	} else if good {
		e.say(OK, "can keep a ledger in "+e.StateDir, "")
	}
}

// checkStateDir judges a folder that is yet to be made by the nearest one above it.
func (e *exam) checkStateDir() error {
	dir := e.StateDir
	if err := engine.CheckFolder(e.path(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for !e.mayExist(dir) && dir != path.Dir(dir) {
		dir = path.Dir(dir)
	}
	if err := e.writable(e.path(dir)); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}
