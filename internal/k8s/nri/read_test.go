package nri

import (
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/placement"
)

func TestPodCgroups(t *testing.T) {
	for parent, want := range map[string]struct {
		qos    placement.QoS
		cgroup string
	}{
		"/kubepods/pod1-2":                    {placement.Guaranteed, "/kubepods/pod1-2"},
		"/kubepods/besteffort/pod1":           {placement.BestEffort, "/kubepods/besteffort/pod1"},
		"/kubelet/kubepods/burstable/pod1":    {placement.Burstable, "/kubelet/kubepods/burstable/pod1"},
		"/pods/kubepods/pod1":                 {placement.Guaranteed, "/pods/kubepods/pod1"},
		"kubepods-pod1_2.slice":               {placement.Guaranteed, "/kubepods.slice/kubepods-pod1_2.slice"},
		"kubepods-burstable-pod1.slice":       {placement.Burstable, "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice"},
		"/kubepods.slice/kubepods-pod1.slice": {placement.Guaranteed, "/kubepods.slice/kubepods-pod1.slice"},
		"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1.slice": {placement.Guaranteed, "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1.slice"},
		// No kubelet made these, so their quota is not berth's to lift.
		"": {placement.Burstable, ""}, "system.slice": {placement.Burstable, ""}, "/machine/pod1": {placement.Burstable, ""},
		"/kubepods/burstable": {placement.Burstable, ""},
	} {
		pod := readPod(&api.PodSandbox{Linux: &api.LinuxPodSandbox{CgroupParent: parent}}, cri.Identity{})
		if pod.QoS != want.qos || pod.Cgroup != want.cgroup {
			t.Errorf("%q is %s in %q, want %v", parent, pod.QoS, pod.Cgroup, want)
		}
	}
}

func TestContainerCgroups(t *testing.T) {
	for oci, want := range map[string]string{
		"/kubepods/pod1/abc":                     "/kubepods/pod1/abc",
		"kubepods-pod1.slice:cri-containerd:abc": "/kubepods.slice/kubepods-pod1.slice/cri-containerd-abc.scope",
		":crio:abc":                              "/system.slice/crio-abc.scope",
	} {
		if got := containerCgroup(oci); got != want {
			t.Errorf("%q is %q, want %q", oci, got, want)
		}
	}
}

func TestEveryRequestIsRecovered(t *testing.T) {
	for milli := int64(3); milli <= 400_000; milli++ {
		r := Resources{Settings: Settings{QuotaMicros: 100 * milli}, Shares: uint64(min(milli*1024/1000, 262144)), PeriodMicros: 100_000}
		if got := r.MilliCPU(); got != milli || !r.Reflects(milli) {
			t.Fatalf("%dm is read as %dm", milli, got)
		}
	}
}

func TestLimits(t *testing.T) {
	limits := readResources(&api.LinuxResources{
		Memory: &api.LinuxMemory{Limit: api.Int64(-1)},
		HugepageLimits: []*api.HugepageLimit{
			{PageSize: "2MB", Limit: 4 << 20}, {PageSize: "1GB"}, {PageSize: "64KB", Limit: 1<<64 - 1}, {PageSize: "many", Limit: 1 << 30},
		},
	}).Limits
	if len(limits) != 1 || limits[placement.HugePages(2<<20)] != 4<<20 {
		t.Errorf("the limits are %v", limits)
	}
}
