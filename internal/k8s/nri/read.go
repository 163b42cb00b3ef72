package nri

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// Read translates a runtime's listing, less the containers that have exited.
func Read(runtime cri.Identity, sandboxes []*api.PodSandbox, all []*api.Container) (pods []*Pod, containers []*Container) {
	for _, sandbox := range sandboxes {
		pods = append(pods, readPod(sandbox, runtime))
	}
	for _, c := range all {
		if c.GetState() != api.ContainerState_CONTAINER_STOPPED {
			containers = append(containers, readContainer(c))
		}
	}
	return pods, containers
}

func readPod(p *api.PodSandbox, runtime cri.Identity) *Pod {
	pod := &Pod{
		Sandbox: p.GetId(), UID: readUID(p),
		Namespace: p.GetNamespace(), Name: p.GetName(), Virtualized: runtime.Virtualizes(p.GetRuntimeHandler()),
		Annotations: readAnnotations(p.GetAnnotations()),
		Totals:      readResources(p.GetLinux().GetPodResources()),
		QoS:         placement.Burstable,
	}
	parent := expandSlice(p.GetLinux().GetCgroupParent())
	if qos, ok := qosOf(parent); ok {
		pod.QoS, pod.Cgroup = qos, parent
	}
	return pod
}

func readUID(p *api.PodSandbox) placement.PodUID {
	return placement.PodUID(cmp.Or(p.GetUid(), p.GetId()))
}

func readContainer(c *api.Container) *Container {
	return &Container{
		ID: containermap.ID(c.GetId()), Sandbox: c.GetPodSandboxId(), Name: c.GetName(),
		Annotations: readAnnotations(c.GetAnnotations()),
		Cgroup:      containerCgroup(c.GetLinux().GetCgroupsPath()),
		Started:     c.GetState() == api.ContainerState_CONTAINER_RUNNING || c.GetState() == api.ContainerState_CONTAINER_PAUSED,
		Resources:   readResources(c.GetLinux().GetResources()),
	}
}

func readAnnotations(all map[string]string) (kept map[string]string) {
	for key, value := range all {
		if kube.IsAnnotation(key) || key == cri.SourceAnnotation {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

func readResources(r *api.LinuxResources) Resources {
	cpu := r.GetCpu()
	// A list that does not parse counts as unset: no container can start with it.
	cpus, _ := idset.Parse(cpu.GetCpus())
	nodes, _ := idset.Parse(cpu.GetMems())
	read := Resources{
		Settings: Settings{cpus, nodes, max(cpu.GetQuota().GetValue(), NoQuota)},
		Shares:   cpu.GetShares().GetValue(), PeriodMicros: cpu.GetPeriod().GetValue(),
		Limits: placement.Amounts{},
	}
	if bytes := r.GetMemory().GetLimit().GetValue(); bytes > 0 && bytes <= placement.MaxAmount {
		read.Limits[placement.Memory] = bytes
	}
	for _, huge := range r.GetHugepageLimits() {
		if page, bytes := pageBytes(huge.GetPageSize()), huge.GetLimit(); page > 0 && bytes >= page && bytes <= placement.MaxAmount {
			read.Limits[placement.HugePages(int64(page))] = int64(bytes / page * page)
		}
	}
	return read
}

// pageBytes reads a size as the hugetlb controller spells it, or returns 0.
func pageBytes(size string) uint64 {
	for i, unit := range []string{"KB", "MB", "GB"} {
		if digits, ok := strings.CutSuffix(size, unit); ok {
			if number, err := strconv.ParseUint(digits, 10, 16); err == nil {
				return number << (10 * (i + 1))
			}
		}
	}
	return 0
}

// MilliCPU returns the request that the kubelet turned into these shares. Shares
// end at 256 CPUs, and the quota then tells.
func (r *Resources) MilliCPU() int64 {
	switch {
	case r.Shares <= cgroup.MinShares:
		return 0
	case r.Shares >= cgroup.MaxShares && r.QuotaMicros > 0 && r.PeriodMicros > 0:
		return min(r.QuotaMicros, placement.MaxAmount) * 1000 / int64(min(r.PeriodMicros, placement.MaxAmount))
	}
	return (int64(min(r.Shares, cgroup.MaxShares))*1000 + 1023) / 1024
}

// Reflects reports whether the shares are what the kubelet makes of a request.
func (r *Resources) Reflects(milliCPU int64) bool { return r.Shares == SharesOf(milliCPU) }

// SharesOf returns what the kubelet makes of a request.
func SharesOf(milliCPU int64) uint64 {
	return uint64(min(max(milliCPU*1024/1000, cgroup.MinShares), cgroup.MaxShares))
}

// qosOf reads a pod's class from the name that the kubelet gave its cgroup, which
// is kubepods/burstable/podUID, or kubepods-burstable-podUID.slice under systemd.
func qosOf(cgroupPath string) (qos placement.QoS, ok bool) {
	words := strings.FieldsFunc(cgroupPath, func(r rune) bool { return r == '/' || r == '-' })
	// The kubelet's cgroupRoot comes before, and may be called anything.
	words = words[max(slices.Index(words, "kubepods"), 0):]
	pod := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "pod") })
	if pod < 1 || words[0] != "kubepods" {
		return "", false
	}
	switch words[pod-1] {
	case "burstable":
		return placement.Burstable, true
	case "besteffort":
		return placement.BestEffort, true
	}
	return placement.Guaranteed, words[pod-1] == "kubepods"
}

// containerCgroup reads OCI's cgroupsPath, which is "slice:prefix:name" under systemd.
func containerCgroup(oci string) string {
	if parts := strings.Split(oci, ":"); len(parts) == 3 {
		return path.Join(expandSlice(cmp.Or(parts[0], "system.slice")), parts[1]+"-"+parts[2]+".scope")
	}
	return oci
}

// expandSlice turns systemd's a-b.slice into /a.slice/a-b.slice, and leaves a path as it is.
func expandSlice(name string) string {
	stem, isSlice := strings.CutSuffix(name, ".slice")
	if !isSlice || strings.Contains(name, "/") {
		return name
	}
	expanded := ""
	for i, char := range stem {
		if char == '-' && i > 0 {
			expanded += "/" + stem[:i] + ".slice"
		}
	}
	return expanded + "/" + name
}
