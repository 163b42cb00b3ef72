package job

import (
	"fmt"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/host/isolation"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// isolate clears the job's CPUs of the rest of the host. bind, which gives the
// job those CPUs, runs once the host's present settings are recorded.
func (j *Job) isolate(g *placement.Grant, own []int, bind func() error) (summary string, err error) {
	partition := "no cpuset partition, which needs a v2 cgroup"
	report, err := isolation.Apply(isolation.Claim{
		Owner: j.Tag.String(), CPUs: g.CPUs(), Spare: own,
		Meanwhile: func() error {
			if err := bind(); err != nil || j.Cgroup.Version != cgroup.V2 {
				return err
			}
			if err := j.Cgroup.SetPartition(cgroup.Root); err != nil {
				partition = fmt.Sprintf("no cpuset partition (%v)", err)
			} else {
				partition = "a cpuset partition"
			}
			return nil
		},
	})
	return fmt.Sprintf("isolated CPUs %s with %s; %s", g.CPUs(), partition, describeIsolation(&report)), err
}

func describeIsolation(r *isolation.Report) string {
	const mostNames = 12
	text := fmt.Sprintf("tasks moved: %d, interrupts moved: %d", r.MovedTasks, r.MovedInterrupts)
	var stuck []string
	if r.KernelThreads > 0 {
		stuck = append(stuck, fmt.Sprintf("%d per-CPU kernel threads", r.KernelThreads))
	}
	if len(r.StuckTasks) > 0 {
		stuck = append(stuck, "tasks "+phrase.Some(r.StuckTasks, mostNames))
	}
	if len(r.StuckInterrupts) > 0 {
		stuck = append(stuck, "interrupts "+phrase.Some(r.StuckInterrupts, mostNames))
	}
	if len(stuck) > 0 {
		text += "; could not move " + strings.Join(stuck, "; ")
	}
	return text
}

// endIsolation gives the host back the job's CPUs.
func (j *Job) endIsolation() error {
	own, err := j.Processes()
	if err != nil {
		return err
	}
	_, err = isolation.Apply(isolation.Claim{Owner: j.Tag.String(), Spare: own, Meanwhile: func() error {
		// Removing the cgroup would end its partition too, but only some time later.
		err := j.Cgroup.SetPartition(cgroup.Member)
		if j.Cgroup.Exists() {
			return err
		}
		return nil
	}})
	return err
}
