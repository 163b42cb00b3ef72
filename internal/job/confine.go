package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/host/systemd"
	"github.com/berth/berth/placement"
)

const scopeSlice = "system.slice"

// chooseCgroup says where the job's cgroup will be, or why it can have none.
func (j *Job) chooseCgroup(wanted []cgroup.Controller) error {
	hierarchy, err := cgroup.Mounted()
	if err != nil {
		return err
	}
	own, err := hierarchy.Of(os.Getpid())
	if err != nil {
		return err
	}
	if err := own.Require(cgroup.Cpuset); err != nil {
		return err
	}
	own = own.Only(wanted...)
	top := hierarchy.Top().Only(wanted...)
	mode, parent := ByCgroup, own
	switch {
	case own.Version == cgroup.V1:
		// A cpuset must lie within its parent's, and a job that starts another gives up CPUs to it.
		if dir := own.Dirs[cgroup.Cpuset]; parseTag(filepath.Base(dir)).folder() == j.Tag.folder() {
			parent = own.Only(wanted...)
			parent.Dirs[cgroup.Cpuset] = filepath.Dir(dir)
		}
	case systemd.Running():
		if os.Geteuid() != 0 {
			return errors.New("systemd gives a cpuset only to root")
		}
		mode = ByScope
		parent = top.Child(scopeSlice)
	case own.IsRoot():
	case own.Parent().Exists():
		// On v2 a group with processes, as ours has, cannot hand controllers down.
		parent = own.Parent()
	default:
		return fmt.Errorf("%s has processes, and no cgroup above it is visible", own)
	}
	if j.Isolate && own.Version == cgroup.V2 && top.IsRoot() {
		parent = top // A partition needs a parent that is one.
	}
	name := j.Tag.scope()
	if mode == ByCgroup {
		name = j.Tag.String()
		if err := checkWritable(parent.Dirs[cgroup.Cpuset]); err != nil {
			return fmt.Errorf("%s: %w", parent.Dirs[cgroup.Cpuset], err)
		}
	}
	j.Mode = mode
	j.Cgroup = parent.Child(name)
	j.Origin = own
	return nil
}

// controllersFor returns those that hold a job to what it asks for.
func controllersFor(c *placement.Container) []cgroup.Controller {
	wanted := []cgroup.Controller{cgroup.Cpuset}
	if c.Pinning == placement.PinNone || c.Pinning == placement.PinMixed {
		wanted = append(wanted, cgroup.CPU)
	}
	if c.Requests[placement.Memory] > 0 {
		wanted = append(wanted, cgroup.Memory)
	}
	for resource := range c.Requests {
		if resource.PageBytes() > 0 {
			return append(wanted, cgroup.HugeTLB)
		}
	}
	return wanted
}

// confineToCaller bounds a request by this process's own cpuset and affinity.
func confineToCaller(view *View, intent *placement.Intent) error {
	machine := view.State.Machine()
	cpus, err := proc.Affinity(os.Getpid())
	if err != nil {
		return err
	}
	if intent.Isolated && !cpus.Overlaps(machine.Isolated) {
		// isolcpus takes these out of the affinity that everyone inherits, but
		// not out of cpusets.
		cpus = cpus.Union(machine.Isolated.Intersect(ownCpuset(machine.CPUs)))
	}
	for uid, job := range view.Jobs {
		// Those of an isolated job are out of everyone's affinity only for the time being.
		if job.Isolate {
			cpus = cpus.Union(view.State.Grant(uid).CPUs())
		}
	}
	if !machine.CPUs.SubsetOf(cpus) {
		intent.AllowedCPUs = cpus
	}
	nodes, err := idset.Parse(proc.Field(os.Getpid(), "status", "Mems_allowed_list:"))
	for i := range machine.Nodes {
		if node := &machine.Nodes[i]; node.HasMemory() && !nodes.Has(node.ID) {
			intent.AllowedMemoryNodes = nodes
		}
	}
	return err
}

// ownCpuset returns the CPUs of this process's cpuset, or all where it has none.
func ownCpuset(all idset.Set) idset.Set {
	own, _ := proc.Cgroup(os.Getpid()) // The zero group has no cpuset either.
	if cpus, _, err := own.Cpuset(); err == nil {
		return cpus
	}
	return all
}
