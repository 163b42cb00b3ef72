package daemon_test

import (
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

const kvm = "devices.kubevirt.io/kvm"

func TestCountsNeedNoAnswerFromTheKubelet(t *testing.T) {
	r := newRig(t).withAPI().withKubelet()
	r.configure("topologyManagerPolicy: single-numa-node\n")
	r.Kubelet.SetDown(true)
	r.start()
	r.want(r.app("system", "cpu=2,memory=1Gi,management.workload.openshift.io/cores=250"), "cpus=2-3 mems=0")
}

func TestUnitsOfACountAreNotBooked(t *testing.T) {
	r := newRig(t).withAPI().withKubelet()
	r.Kubelet.Offer(kvm, "kvm0", 0)
	r.Kubelet.Offer("example.com/nic", "far", 1)
	r.start()
	vm := r.Run(pod("vm", "app:cpu=2,memory=1Gi,example.com/nic=1,"+kvm+"=1"))
	r.want(vm.Container("app"), "cpus=8-9 mems=1")
	if held := r.grantOf(vm).Containers[0].Devices; len(held) != 1 || len(held["example.com/nic"]) != 1 {
		t.Errorf("the pod holds %v", held)
	}
}

func TestAListAddsNothingToTheKubeletsResource(t *testing.T) {
	r := newRig(t).withAPI().withKubelet()
	r.options.Devices = []placement.Device{{Resource: "example.com/nic", ID: "mlx5_0", Nodes: idset.Of(1)}, {Resource: "example.com/fpga", ID: "0"}}
	r.Kubelet.Offer("example.com/nic", "far", 1)
	r.start()
	r.awaitMetric(`berth_device_capacity{resource="example.com/nic"}`, 1)
	r.awaitMetric(`berth_device_capacity{resource="example.com/fpga"}`, 1)
}
