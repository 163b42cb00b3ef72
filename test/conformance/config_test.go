package conformance

import (
	"fmt"

	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/test/conformance/managers"
)

// node draws a machine, its devices and a configuration. A few in a hundred are
// configurations that the kubelet refuses.
func (d dice) node() managers.Config {
	machine := d.machine()
	k := &v1beta1.KubeletConfiguration{
		FeatureGates:          map[string]bool{"CPUManagerPolicyAlphaOptions": true},
		CPUManagerPolicy:      oneOf(d, "static", "static", "static", "static", "static", "static", "none"),
		MemoryManagerPolicy:   oneOf(d, "Static", "Static", "None"),
		TopologyManagerPolicy: oneOf(d, "none", "best-effort", "best-effort", "restricted", "restricted", "single-numa-node"),
		TopologyManagerScope:  oneOf(d, "container", "container", "pod"),
		KubeReserved:          map[string]string{"memory": "924Mi"},
	}
	k.APIVersion, k.Kind = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
	if len(machine.Topology) > 5 && (k.TopologyManagerPolicy == "best-effort" || k.TopologyManagerPolicy == "restricted") && d.chance(97) {
		// With CPUs and several kinds of memory the real merge takes seconds a pod.
		k.MemoryManagerPolicy = "None"
	}
	if d.chance(30) {
		k.TopologyManagerPolicyOptions = map[string]string{"prefer-closest-numa-nodes": "true"}
	} else if d.chance(15) {
		spreadIDs(machine)
	}
	if d.chance(4) {
		k.MaxPods = int32(d.between(2, 5))
	}
	d.addCPUSettings(k, machine)
	d.addReservedMemory(k, machine)
	return managers.Config{Machine: machine, Kubelet: k, Devices: d.devices(machine), PreferLowest: d.chance(70)}
}

func (d dice) addCPUSettings(k *v1beta1.KubeletConfiguration, m *cadvisor.MachineInfo) {
	options := map[string]string{}
	set := func(name string, percent int) bool {
		if k.CPUManagerPolicy == "static" && d.chance(percent) {
			options[name] = "true"
		}
		return options[name] != ""
	}
	ways := []string{"distribute-cpus-across-numa", "distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache", "distribute-cpus-across-cores"}
	set(oneOf(d, ways...), 60)
	set(oneOf(d, ways...), 2)
	set("strict-cpu-reservation", 20)
	if k.TopologyManagerPolicy != "single-numa-node" && m.NumSockets <= len(m.Topology) || d.chance(5) {
		set("align-by-socket", 20)
	}
	wholeCores := (options["distribute-cpus-across-cores"] == "" || d.chance(5)) && set("full-pcpus-only", 25)
	k.CPUManagerPolicyOptions = options

	// With both of these options the kubelet can loop for ever over nodes that
	// have part of a core free.
	keepCoresWhole := wholeCores && options["distribute-cpus-across-numa"] != ""
	if !keepCoresWhole && d.chance(40) {
		k.KubeReserved["cpu"] = oneOf(d, "100m", "1", "1500m", "2", "3", "1", "2", "500m")
		return
	}
	var reserved []int
	for range d.between(1, 3) {
		if cores := oneOf(d, m.Topology...).Cores; len(cores) > 0 {
			threads := oneOf(d, cores...).Threads
			if !keepCoresWhole && d.chance(50) {
				threads = []int{oneOf(d, threads...)}
			}
			reserved = append(reserved, threads...)
		}
	}
	k.ReservedSystemCPUs = cpuset.New(reserved...).String()
}

func (d dice) addReservedMemory(k *v1beta1.KubeletConfiguration, m *cadvisor.MachineInfo) {
	if k.MemoryManagerPolicy != "Static" {
		return
	}
	nodes := d.Perm(len(m.Topology))[:d.between(1, min(len(m.Topology), 2))]
	each := 1024 / len(nodes)
	if d.chance(1) {
		each++
	}
	for _, i := range nodes {
		k.ReservedMemory = append(k.ReservedMemory, v1beta1.MemoryReservation{
			NumaNode: int32(m.Topology[i].Id),
			Limits:   v1.ResourceList{v1.ResourceMemory: resource.MustParse(fmt.Sprint(each, "Mi"))},
		})
	}
}
