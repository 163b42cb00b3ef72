package job

import (
	"encoding/json"
	"maps"
	"strconv"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// sighting is what the processes of one lost job show.
type sighting struct {
	job   *Job
	first proc.Stat
	// cpus is where its threads may run.
	cpus idset.Set
	// grant is the one that it started with, if a process still has that.
	grant *placement.Grant
}

func (s *sighting) add(process proc.Stat, job *Job) {
	if s.first.PID == 0 || process.Start < s.first.Start {
		s.first = process
	}
	if s.job.Mode == ByAffinity {
		s.job = job
	}
	for _, tid := range proc.Threads(process.PID) {
		cpus, _ := proc.Affinity(tid) // One that has ended adds nothing.
		s.cpus = s.cpus.Union(cpus)
	}
	var grant placement.Grant
	if s.grant == nil && json.Unmarshal([]byte(proc.Getenv(process.PID, grantVariable)), &grant) == nil &&
		grant.Request.UID == job.Tag.uid() && len(grant.Containers) == 1 && len(grant.Request.Containers) == 1 {
		s.grant = &grant
	}
}

func (s *sighting) shares() bool {
	return s.grant != nil && (s.grant.Containers[0].AlsoShared || s.grant.Containers[0].CPUs.IsZero())
}

// everywhere reports CPUs that cannot be a grant, which leaves some to the shared pool.
func (s *sighting) everywhere(m *topology.Machine) bool {
	return m.CPUs.Minus(m.Isolated).SubsetOf(s.cpus)
}

// released reports a job that holds nothing any more, such as one whose scope has
// outlasted its grant.
func (s *sighting) released(m *topology.Machine) bool {
	return s.everywhere(m) && !s.shares() && (s.job.Mode != ByAffinity || s.grant == nil)
}

// adopt books the job by the kernel's word, and by its first grant where the
// kernel has none: the job may have been resized since.
func (s *sighting) adopt(state *placement.State) (placement.Change, error) {
	request := NewRequest(s.first.Name+"-"+strconv.Itoa(s.first.PID), placement.Amounts{}, "", placement.Intent{})
	var first placement.ContainerGrant
	if s.grant != nil {
		request, first = s.grant.Request, s.grant.Containers[0]
	}
	request.UID = s.job.Tag.uid()
	holding := decide.Holding{CPUs: first.CPUs, IdleCPUs: first.IdleCPUs, MemoryNodes: first.MemoryNodes, Devices: first.Devices}
	amounts := placement.Amounts{}
	maps.Copy(amounts, request.Containers[0].Requests)
	request.Containers[0].Requests = amounts

	s.job.Bound = s.cpus
	if cpus, nodes, err := s.job.Cgroup.Cpuset(); err == nil {
		s.job.Bound = cpus
		limit, _ := s.job.Cgroup.MemoryLimit() // Without the controller there is none.
		if bytes, bounded := limit.Bound(); bounded {
			amounts[placement.Memory], holding.MemoryNodes = bytes, nodes
		}
	}
	pinnedItself := s.job.Mode == ByAffinity && (s.job.Bound.SubsetOf(first.CPUs) || s.everywhere(state.Machine()))
	if pinnedItself && !s.shares() {
		s.job.Bound = first.CPUs
	}
	if !s.shares() && !s.job.Bound.Equal(first.CPUs) {
		holding.CPUs, holding.IdleCPUs = s.job.Bound, first.IdleCPUs.Minus(s.job.Bound)
		amounts[placement.CPU] = 1000 * int64(holding.CPUs.Len())
	}
	s.job.Nodes = state.Machine().NodesOf(holding.CPUs)
	if s.job.Cgroup.Version == cgroup.V2 {
		s.job.Cgroup = s.job.Cgroup.Only(controllersFor(&request.Containers[0])...)
	}
	return decide.Book(state, request, []decide.Holding{holding})
}
