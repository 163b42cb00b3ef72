package managers

import (
	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubelet/config/v1beta1"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/cpuset"
)

// reservation works out what the kubelet keeps from pods, as its own code for
// that is not exported. Thresholds in percent are not supported.
func reservation(config *v1beta1.KubeletConfiguration) (cpuset.CPUSet, v1.ResourceList, error) {
	cpus, err := cpuset.Parse(config.ReservedSystemCPUs)
	if err != nil {
		return cpus, nil, err
	}
	eviction := config.EvictionHard["memory.available"]
	if config.EvictionHard == nil {
		eviction = "100Mi"
	}
	reserved := v1.ResourceList{}
	for name, amounts := range map[v1.ResourceName][]string{
		v1.ResourceCPU:    {config.KubeReserved["cpu"], config.SystemReserved["cpu"]},
		v1.ResourceMemory: {config.KubeReserved["memory"], config.SystemReserved["memory"], eviction},
	} {
		var total resource.Quantity
		for _, text := range amounts {
			if text == "" {
				continue
			}
			amount, err := resource.ParseQuantity(text)
			if err != nil {
				return cpus, nil, err
			}
			total.Add(amount)
		}
		reserved[name] = total
	}
	if !cpus.IsEmpty() {
		reserved[v1.ResourceCPU] = *resource.NewQuantity(int64(cpus.Size()), resource.DecimalSI)
	}
	return cpus, reserved, nil
}

// addAllocatable adds the pods, CPU, memory and hugepages of a Kubernetes node.
func addAllocatable(list v1.ResourceList, machine *cadvisor.MachineInfo, reserved v1.ResourceList, maxPods int32) {
	memory := int64(machine.MemoryCapacity) - reserved.Memory().Value()
	for _, pages := range machine.HugePages {
		size := int64(pages.PageSize) << 10
		list[corehelper.HugePageResourceName(*resource.NewQuantity(size, resource.BinarySI))] = *resource.NewQuantity(size*int64(pages.NumPages), resource.BinarySI)
		memory -= size * int64(pages.NumPages)
	}
	list[v1.ResourceMemory] = *resource.NewQuantity(max(memory, 0), resource.BinarySI)
	list[v1.ResourceCPU] = *resource.NewMilliQuantity(1000*int64(machine.NumCores)-reserved.Cpu().MilliValue(), resource.DecimalSI)
	list[v1.ResourcePods] = *resource.NewQuantity(int64(maxPods), resource.DecimalSI)
}
