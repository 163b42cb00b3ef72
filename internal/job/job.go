// Package job runs commands as jobs: it books a grant, binds the command to
// it, and takes it back once the job's processes have ended.
//
// No daemon is needed. The process that starts a job supervises it, but may be
// killed at any instant, so each step is stored before it is taken and every
// command that changes something begins by finishing what others left undone.
package job

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/proc"
)

// Mode is how the kernel holds a job to its grant.
type Mode string

// The modes.
const (
	ByCgroup Mode = "cgroup"
	// ByScope is a cgroup that systemd owns.
	ByScope Mode = "scope"
	// ByAffinity is CPU affinity and a memory policy, which the job can change.
	ByAffinity Mode = "affinity"
)

// Job is what the ledger keeps beside a job's grant.
type Job struct {
	Tag   Tag        `json:"tag"`
	Realm proc.Realm `json:"realm"`
	// Supervisor is the `berth run` that started the job, if that is known.
	Supervisor proc.ID `json:"supervisor,omitzero"`
	Mode       Mode    `json:"mode"`
	// Cgroup is stored before it is made. Origin is where the job came from.
	Cgroup  cgroup.Group `json:"cgroup,omitzero"`
	Origin  cgroup.Group `json:"origin,omitzero"`
	Isolate bool         `json:"isolate,omitempty"`
	// Nodes are those of the job's CPUs, which sysfs forgets for one that is offline.
	Nodes idset.Set `json:"nodes,omitzero"`
	// Bound is the CPUs that the kernel was last given. Stale is set from a
	// change of the grant until the kernel has followed.
	Bound idset.Set `json:"bound,omitzero"`
	Stale bool      `json:"stale,omitempty"`
}

// jobOf returns the job that a record stands for, or nil if it is a pod's.
func jobOf(record *engine.Record) *Job {
	var job Job
	if record == nil || len(record.Grant.Containers) != 1 || json.Unmarshal(record.Job, &job) != nil {
		return nil
	}
	// Each names the other, so a record that does not is none of this package's.
	if job.Tag.uid() != record.Grant.Request.UID {
		return nil
	}
	return &job
}

func (j *Job) record() engine.JobRecord {
	record, _ := json.Marshal(j) // No field of a Job can fail.
	return record
}

// Alive reports whether the job may still have a process. When in doubt it says yes.
func (j *Job) Alive() bool {
	switch {
	case j.Realm.Boot != proc.Here().Boot:
		return false
	case j.Foreign() || j.Supervised():
		// The supervisor is asked first: once it is gone, no process can start
		// that does not descend from one which the search below would find.
		return true
	}
	pids, err := j.Processes()
	return err != nil || len(pids) > 0
}

// Foreign reports whether the job's processes are out of this process's sight.
func (j *Job) Foreign() bool { return j.Realm != proc.Here() }

// Supervised reports whether the `berth run` that started the job is still there.
func (j *Job) Supervised() bool { return !j.Foreign() && j.Supervisor.PID != 0 && j.Supervisor.Alive() }

// Processes returns the job's processes, sorted: those in its cgroup or, where
// that has none, those that bear its tag.
func (j *Job) Processes() ([]int, error) {
	if j.Foreign() {
		return nil, nil
	}
	pids, err := j.Cgroup.Processes()
	// Only v1 moves processes out of a cgroup, when its last CPU goes offline.
	if err != nil || len(pids) > 0 || j.Cgroup.Version == cgroup.V2 {
		return pids, err
	}
	return j.tagged()
}

func (j *Job) tagged() ([]int, error) {
	var pids []int
	err := proc.Each(func(process proc.Stat) {
		if process.Start >= j.Supervisor.Start && !process.Kernel && j.Tag.carriedBy(process.PID) {
			pids = append(pids, process.PID)
		}
	})
	slices.Sort(pids)
	return pids, err
}

// How says for people what holds the job.
func (j *Job) How() string {
	switch j.Mode {
	case ByCgroup:
		return fmt.Sprintf("a cpuset cgroup (v%d)", j.Cgroup.Version)
	case ByScope:
		return "the systemd scope " + j.Tag.scope()
	}
	return "CPU affinity and a memory policy"
}

func newJob(tag Tag) (*Job, error) {
	self, err := proc.ReadStat(os.Getpid())
	if err != nil {
		return nil, fmt.Errorf("jobs need Linux and its /proc: %w", err)
	}
	return &Job{Tag: tag, Realm: proc.Here(), Supervisor: self.ID, Mode: ByAffinity}, nil
}
