package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/host/systemd"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/job/child"
	"github.com/berth/berth/placement"
)

const grantVariable = "BERTH_GRANT"

// start is one attempt to take a job from its request to a bound, held process.
type start struct {
	*Runner
	spec *Spec
	path string

	job     *Job
	grant   *placement.Grant
	process *child.Process
	policy  child.MemoryPolicy
	// cgroupErr and policyErr say why the job has no cgroup, or no memory policy.
	cgroupErr, policyErr error
	isolation            string
	warnings             []string
	// allocations and deviceEnv are what the sources of its devices answered.
	allocations []ledger.Allocation
	deviceEnv   map[string]string
}

// begin leaves either a held process that the books know of, or no trace.
func (s *start) begin(tx *ledger.Tx) error {
	if err := s.plan(tx, viewOf(tx.Books)); err != nil {
		return err
	}
	return s.launch(tx)
}

// plan decides the job's grant in a view of the books.
func (s *start) plan(tx *ledger.Tx, view *View) (err error) {
	tag := s.folder.fresh()
	for tx.Pod(tag.uid()) != nil {
		tag = tag.fresh()
	}
	if s.grant, err = s.decide(view, s.spec, tag); err != nil {
		return err
	}
	if s.job, err = newJob(tag); err != nil {
		return err
	}
	after := tx.State().Clone()
	if err := after.Apply(placement.Change{Pod: tag.uid(), Grant: s.grant}); err != nil {
		return err
	}
	s.job.Isolate, s.job.Nodes = s.spec.Isolate, after.Machine().NodesOf(s.grant.CPUs())
	if s.job.Bound = runnableCPUs(after, s.grant); s.job.Bound.IsZero() {
		return errors.New("the caller may use no CPU of the shared pool")
	}
	return nil
}

// launch stores the job, and starts its process held.
func (s *start) launch(tx *ledger.Tx) error {
	s.cgroupErr = s.job.site(controllersFor(&s.grant.Request.Containers[0]))
	if err := tx.Commit(s.job.entry(tx.Books, s.grant)); err != nil {
		return err
	}
	s.makeWay(tx)
	if err := s.hold(tx); err != nil {
		if s.process != nil {
			s.process.Close()
		}
		return errors.Join(err, s.retire(tx, s.job))
	}
	return nil
}

// hold starts the process in the best confinement that the host allows.
func (s *start) hold(tx *ledger.Tx) error {
	for {
		err := s.tryHold(tx.State())
		if err == nil {
			break
		}
		if s.job.Mode == ByAffinity || !isUnavailable(err) {
			return err
		}
		if err := s.stepDown(tx, err); err != nil {
			return err
		}
	}
	if s.job.Mode == ByAffinity {
		if err := stamp(s.process.PID, s.job.Tag); err != nil {
			s.warnings = append(s.warnings, fmt.Sprintf("the job's processes are known only by %s in their environment: %v", tagVariable, err))
		}
	}
	if !s.job.Isolate {
		return nil
	}
	var err error
	s.isolation, err = s.job.isolate(s.grant, []int{s.process.PID}, func() error { return nil })
	return err
}

// unavailableError means that the host denies a kind of confinement. Any other
// failure is not cured by a weaker kind.
type unavailableError struct{ error }

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return &unavailableError{err}
}

func isUnavailable(err error) bool {
	_, ok := errors.AsType[*unavailableError](err)
	return ok
}

func (s *start) tryHold(state *placement.State) (err error) {
	job := s.job
	command := &child.Command{Path: s.path, Args: s.spec.Command, Env: environment(state, s.grant, s.deviceEnvironment())}
	switch job.Mode {
	case ByAffinity:
		s.policy, s.policyErr = memoryPolicy(state, s.grant), child.CheckMemoryPolicy()
		command.MemoryPolicy = s.policy
	case ByCgroup:
		if err := job.Cgroup.Create(); err != nil {
			return unavailable(err)
		}
		if err := job.limit(job.limits(state, s.grant)); errors.Is(err, syscall.EINVAL) && job.Cgroup.Has(cgroup.CPU) {
			return unavailable(err) // v1 refuses a quota above the caller's own.
		} else if err != nil {
			return err
		}
		command.Cgroup = job.Cgroup
	}
	if s.process, err = child.Start(command); err != nil {
		return err
	}
	if job.Mode == ByScope {
		slice := scopeSlice
		if job.Cgroup.Parent().IsRoot() {
			slice = "-.slice"
		}
		if err := systemd.StartScope(context.Background(), job.Tag.scope(), slice, s.process.PID); err != nil {
			return unavailable(err)
		}
		if err := job.limit(job.limits(state, s.grant)); err != nil {
			return unavailable(err)
		}
	}
	return unavailable(job.bindHeld(s.process.PID, job.Bound))
}

// stepDown goes from a full cgroup to a cpuset alone, and from that to affinity.
func (s *start) stepDown(tx *ledger.Tx, cause error) error {
	if s.process != nil {
		s.process.Close()
	}
	job := s.job
	if job.Mode == ByCgroup {
		if err := job.Cgroup.Remove(); err != nil {
			return errors.Join(cause, err)
		}
	}
	if s.cgroupErr = cause; job.Mode == ByCgroup && len(job.Cgroup.Dirs) > 1 {
		job.Cgroup, job.Origin = job.Cgroup.Only(cgroup.Cpuset), job.Origin.Only(cgroup.Cpuset)
	} else {
		job.Mode, job.Cgroup, job.Origin = ByAffinity, cgroup.Group{}, cgroup.Group{}
	}
	return tx.Commit(job.entry(tx.Books, s.grant))
}

// memoryPolicy binds pinned memory, and otherwise prefers the job's own node. On
// several nodes the kernel's default, the node of the running CPU, is best.
func memoryPolicy(s *placement.State, g *placement.Grant) child.MemoryPolicy {
	if nodes := g.Containers[0].MemoryNodes; !nodes.IsZero() {
		return child.MemoryPolicy{Nodes: nodes, Bind: true}
	}
	machine, allowed := s.Machine(), g.Request.Intent.AllowedMemoryNodes
	nodes := machine.NodesOf(g.Containers[0].CPUs)
	if i, ok := machine.NodeIndex(nodes.Min()); ok && nodes.Len() == 1 && machine.Nodes[i].HasMemory() &&
		(allowed.IsZero() || nodes.SubsetOf(allowed)) {
		return child.MemoryPolicy{Nodes: nodes}
	}
	return child.MemoryPolicy{}
}

// environment returns this process's, with the job's variables in place of any
// that an outer job has set.
func environment(s *placement.State, g *placement.Grant, deviceEnv []string) []string {
	grant, _ := json.Marshal(g) // No field of a Grant can fail.
	own := []string{
		"BERTH_CPUS=" + g.Containers[0].CPUs.String(),
		"BERTH_MEMORY_NODES=" + g.Containers[0].MemoryNodes.String(),
		"BERTH_SHARED_CPUS=" + sharedCPUs(s, g).String(),
		tagVariable + "=" + string(g.Request.UID),
		grantVariable + "=" + string(grant),
	}
	own = append(own, deviceEnv...)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, devices.VariablePrefix) || slices.ContainsFunc(own, func(ours string) bool { return strings.HasPrefix(ours, name+"=") })
	})
	return append(inherited, own...)
}

// announce says what the job got, and where the kernel does less than it should.
func (s *start) announce() {
	c, job := &s.grant.Containers[0], s.job
	text := fmt.Sprintf("%s has CPUs %s", &s.grant.Request, c.CPUs)
	if c.CPUs.IsZero() {
		text = fmt.Sprintf("%s has the shared pool", &s.grant.Request)
	} else if c.AlsoShared {
		text += " and the shared pool"
	}
	if !c.MemoryNodes.IsZero() {
		text += " and memory on node " + c.MemoryNodes.String()
	}
	if text += describeDevices(c) + ", held by " + job.How(); job.Mode == ByAffinity {
		text += fmt.Sprintf(" (no cgroup: %v)", s.cgroupErr)
	}
	s.options.Inform(text)
	if s.isolation != "" {
		s.options.Inform(s.isolation)
	}
	if job.Mode == ByAffinity && s.policy.Bind && s.policyErr != nil {
		s.warnf("memory is booked but not bound: %v", s.policyErr)
	}
	for _, controller := range controllersFor(&s.grant.Request.Containers[0]) {
		if err := job.Cgroup.Require(controller); err != nil && job.Mode != ByAffinity {
			if s.cgroupErr != nil {
				err = s.cgroupErr
			}
			s.warnf("the job has no %s limit: %v", controller, err)
		}
	}
	for _, warning := range slices.Concat(s.warnings, s.grant.Notes, takenHugePages(c), s.rivals(job)) {
		s.options.Warn(warning)
	}
}
