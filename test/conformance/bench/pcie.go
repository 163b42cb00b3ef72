package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// trainer has 8 GPUs and 8 NICs on two nodes.
var trainer = scene{Nodes: 2, Policy: placement.TopologyBestEffort, Kinds: 2, PerNode: 4}

// pairing is what one side made of the churn.
type pairing struct {
	pairs, underOneSwitch int
	times                 []time.Duration
}

// printPCIe compares how often a pod's GPUs and NICs share a switch. The kubelet's
// plugins can each prefer their lowest ids, which is as much as plugins that do
// not know of each other can do.
func printPCIe(settings) error {
	printHead("GPUs and NICs under each switch", "The kubelet", "The kubelet, plugins prefer low ids", "`joint`", "`joint`'s admission, p99")
	for _, perSwitch := range []int{1, 2} {
		cells := []string{fmt.Sprintf("%d and %d", perSwitch, perSwitch)}
		var result pairing
		for _, start := range []func(int) (side, error){kubeletPreferring(false), kubeletPreferring(true), jointWithSwitches} {
			s, err := start(perSwitch)
			if err != nil {
				return err
			}
			result, err = churn(s, perSwitch)
			if err := errors.Join(err, s.close()); err != nil {
				return err
			}
			cells = append(cells, fmt.Sprintf("%.0f%%", 100*float64(result.underOneSwitch)/float64(result.pairs)))
		}
		slices.Sort(result.times)
		printRow(append(cells, duration(float64(result.times[len(result.times)*99/100])))...)
	}
	return nil
}

func kubeletPreferring(lowest bool) func(int) (side, error) {
	return func(int) (side, error) {
		config := trainer.config()
		config.PreferLowest = lowest
		return startKubelet(config)
	}
}

func jointWithSwitches(perSwitch int) (side, error) {
	config, err := trainer.config().Mirror()
	if err != nil {
		return nil, err
	}
	address := func(bus, slot int) topology.PCIAddress {
		return topology.PCIAddress(fmt.Sprintf("0000:%02x:%02x.0", bus, slot))
	}
	for i := range config.Devices {
		d := &config.Devices[i]
		node, bridge := d.Nodes.Slice()[0], switchOf(d.ID, perSwitch)
		d.PCI = address(64, i)
		config.Machine.PCI = append(config.Machine.PCI, topology.PCIDevice{
			Address: d.PCI, Node: &node, Bridges: []topology.PCIAddress{address(0, bridge), address(1+bridge, 0), address(32, i)}})
	}
	return startBerth(config, berth.Joint)
}

func switchOf(id placement.DeviceID, perSwitch int) int {
	number, _ := strconv.Atoi(string(id)) // A scene numbers its devices.
	return number / perSwitch
}

// churn offers pods with 1, 2 or 4 GPUs, of which a third want no NIC and the
// rest one for each GPU. Pods leave at random to make room.
func churn(s side, perSwitch int) (result pairing, err error) {
	random := rand.New(rand.NewPCG(1, 0))
	var present []*v1.Pod
	gpusOf := func(pod *v1.Pod) int64 { return pod.Spec.Containers[0].Resources.Limits.Name(gpu, "").Value() }
	var wanted int64
	for number := 0; number < 1000 && err == nil; number++ {
		gpus := []int64{1, 1, 1, 2, 2, 4}[random.IntN(6)]
		pod := trainer.pod(number, 2*gpus, 4*gpus, gpus)
		if resources := pod.Spec.Containers[0].Resources; random.IntN(3) == 0 {
			delete(resources.Limits, nic)
			delete(resources.Requests, nic)
		}
		for wanted += gpus; wanted > 8; {
			i := random.IntN(len(present))
			wanted, err = wanted-gpusOf(present[i]), errors.Join(err, s.release(present[i]))
			present = slices.Delete(present, i, i+1)
		}
		present = append(present, pod)
		err = errors.Join(err, result.offer(s, pod, perSwitch))
	}
	return result, err
}

func (p *pairing) offer(s side, pod *v1.Pod, perSwitch int) error {
	start := time.Now()
	if err := s.admit(pod); errors.Is(err, errRefused) {
		return s.release(pod)
	} else if err != nil {
		return err
	}
	p.times = append(p.times, time.Since(start))
	gpus, gpuErr := s.devices(pod, gpu)
	nics, nicErr := s.devices(pod, nic)
	unpaired := map[int]int{}
	for _, id := range gpus {
		unpaired[switchOf(id, perSwitch)]++
	}
	for _, id := range nics {
		p.pairs++
		if bridge := switchOf(id, perSwitch); unpaired[bridge] > 0 {
			unpaired[bridge]--
			p.underOneSwitch++
		}
	}
	return errors.Join(gpuErr, nicErr)
}
