package enforce

import (
	"os"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// Recall replaces what a runtime that forgets updates says of a running container with
// what its cgroup has. What cannot be read stays. bookedMilliCPU is 0 if there is none.
func (e *Enforcer) Recall(c *nri.Container, bookedMilliCPU int64) {
	if !c.Started || c.Cgroup == "" {
		return
	}
	outer := e.options.Cgroups.Cgroup(c.Cgroup)
	group, _ := workplace(outer)
	if limit, err := group.MemoryLimit(); err == nil {
		page := int64(os.Getpagesize())
		if bytes, bounded := limit.Bound(); bounded && bytes <= placement.MaxAmount && bytes/page != c.Limits[placement.Memory]/page {
			c.Limits[placement.Memory] = bytes
		}
	}
	if quota, err := quotaOf(group); err == nil {
		c.QuotaMicros = quota
	}
	cpus, nodes, err := group.Cpuset()
	podCPUs, podNodes, podErr := outer.Parent().Cpuset()
	// What it only inherits stays unset.
	if err == nil && podErr == nil && (!c.CPUs.IsZero() || !cpus.Equal(podCPUs)) {
		c.CPUs = cpus
	}
	if err == nil && podErr == nil && (!c.MemoryNodes.IsZero() || !nodes.Equal(podNodes)) {
		c.MemoryNodes = nodes
	}
	recallShares(c, group, bookedMilliCPU)
}

// recallShares takes the first likely request that explains the cgroup's weight. On
// version 2 that is too coarse to give the request by itself.
func recallShares(c *nri.Container, group cgroup.Group, bookedMilliCPU int64) {
	weight, err := group.Weight()
	if err != nil {
		return
	}
	if group.Version == cgroup.V1 {
		c.Shares = weight
		return
	}
	byQuota := c.QuotaMicros * 1000 / int64(max(c.PeriodMicros, 1))
	for _, shares := range []uint64{c.Shares, nri.SharesOf(bookedMilliCPU), nri.SharesOf(byQuota), nri.SharesOf(1000 * int64(c.CPUs.Len()))} {
		if weight == cgroup.CurveWeight(shares) || weight == cgroup.LinearWeight(shares) {
			c.Shares = shares
			return
		}
	}
}
