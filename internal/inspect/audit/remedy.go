package audit

import (
	"cmp"

	"github.com/berth/berth/placement"
)

// remedies says what to do about each kind of finding, worst kind first. The
// advice for a job, or for a kubelet's pod, replaces the usual where there is one.
var remedies = []struct {
	kind                 Kind
	usual, job, kubelets string
}{
	{
		kind:     WrongCPUs,
		usual:    "Check that berth serve runs, as it restores cpusets, and that the kubelet's cpuManagerPolicy is none.",
		job:      "Stop whatever rewrites its cpuset or affinity, then start the job again.",
		kubelets: "Stop whatever else writes cpusets, such as an NRI plugin, then restart the kubelet, which writes them all again.",
	},
	{
		kind:  WrongMemoryNodes,
		usual: "Stop whatever else writes cpuset.mems, then restart the container.",
		job:   "Stop whatever rewrites its cpuset.mems, then start the job again.",
	},
	{
		kind:     Overlap,
		usual:    "Check that berth serve runs, as it restores cpusets; or restart the others.",
		job:      "Start the others again, so that they get CPUs of their own or the present shared pool.",
		kubelets: "The kubelet narrows the shared pool some seconds late. If this stays, restart the kubelet, which writes every cpuset again.",
	},
	{
		kind:  ForeignTask,
		usual: "Move them with taskset -acp CPUS PID, and keep the host's services on the reserved CPUs with CPUAffinity= in systemd's system.conf.",
		job:   "Move them with taskset -acp CPUS PID, or start the job again with --isolate.",
	},
	{
		kind:  Interrupt,
		usual: "Write other CPUs to /proc/irq/N/smp_affinity_list, and name these in irqbalance's IRQBALANCE_BANNED_CPULIST.",
		job:   "Write other CPUs to /proc/irq/N/smp_affinity_list, or start the job again with --isolate; name these CPUs in irqbalance's IRQBALANCE_BANNED_CPULIST.",
	},
	{
		kind:     Throttled,
		usual:    "Lift that quota: write max to its cpu.max, or -1 to its cpu.cfs_quota_us on cgroup v1.",
		kubelets: "Use a kubelet of 1.33 or later, which sets no quota on exclusive CPUs, or set cpuCFSQuota: false; then create the pod again.",
	},
	{
		kind:  MisplacedPages,
		usual: "Move the pages with migratepages PID FROM TO, or restart the workload. Shared memory stays where it was first touched until it is removed.",
	},
	{
		kind:  Shortfall,
		usual: "Missing CPUs follow once there is room. For memory and width, run berth mend then, or restart the container.",
	},
	{
		kind:  HugePagesTaken,
		usual: "Stop their user, delete unused files on hugetlbfs, or set the pages aside under reservedMemory.",
	},
	{
		kind:     UnusedGrant,
		usual:    "Unless the container is about to start, check that berth serve runs, as it frees what is gone.",
		job:      "Its berth run is stopped or stuck: resume or end that, or free the grant with berth release.",
		kubelets: "The kubelet keeps the CPUs of an ended init container until the pod is deleted: ask for no more CPUs there than the app containers reuse. A container that is about to start needs nothing.",
	},
	{
		kind:     Kind(placement.OfflineCPUs),
		usual:    "Bring the CPUs back online, or give it others with berth mend.",
		kubelets: "Bring the CPUs back online, or create the pod again so that it gets others.",
	},
	{
		kind:     Kind(placement.ReservedCPUs),
		usual:    "Move it with berth mend, or take these CPUs out of reservedSystemCPUs.",
		kubelets: "Create the pod again so that it gets other CPUs, or take these out of reservedSystemCPUs.",
	},
	{
		kind:  Kind(placement.MissingMemory),
		usual: "Start the workload again, so that it gets memory that exists.",
	},
	{
		kind:  Kind(placement.MissingDevice),
		usual: "Check the device's plugin or the list of devices; if the device is gone, start the workload again.",
	},
	{
		kind:  Kind(placement.UnhealthyDevice),
		usual: "Repair the device, or start the workload again so that it gets another.",
	},
	{
		kind:  Kind(placement.OverbookedMemory),
		usual: "End a workload on that node, reserve less of it, or enlarge its pool of hugepages.",
	},
	{
		kind:  Kind(placement.EmptySharedPool),
		usual: "End a workload that holds CPUs, or bring offline CPUs back.",
	},
}

func (a *auditor) remedy(kind Kind, h *holder) string {
	for _, remedy := range remedies {
		switch {
		case remedy.kind != kind:
		case h != nil && h.job != nil:
			return cmp.Or(remedy.job, remedy.usual)
		case a.Keeper == Kubelet:
			return cmp.Or(remedy.kubelets, remedy.usual)
		default:
			return remedy.usual
		}
	}
	return "Start the workload again, so that it is placed anew."
}
