package devices

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// wantFound takes a line for each function of one machine: address, class, ids, interface or "-", and what it is found as.
func wantFound(t *testing.T, functions string) {
	t.Helper()
	m, want := &topology.Machine{}, []string{}
	for line := range strings.Lines(functions[1:]) {
		fields := append(strings.Fields(line), "")
		d := topology.PCIDevice{Address: topology.PCIAddress("0000:" + fields[0]), Class: fields[1], Vendor: fields[2][:4], Model: fields[2][5:]}
		if !strings.HasPrefix(line, "00:") {
			d.Bridges = []topology.PCIAddress{"0000:40:01.0"}
		}
		if name, isRDMA := strings.CutPrefix(fields[3], "rdma:"); isRDMA {
			d.RDMA = []string{name}
		} else if name != "-" {
			d.Net = []string{name}
		}
		if fields[4] != "" && !strings.Contains(fields[4], "=") {
			fields[4] += "=" + string(d.Address)
		}
		m.PCI, want = append(m.PCI, d), append(want, fields[4])
	}
	for i, d := range Found(m) {
		if got := fmt.Sprint(d.Resource, "=", d.ID); got != want[i] && (d.Resource != "" || want[i] != "") {
			t.Errorf("%s is found as %s, want %q", d.PCI, got, want[i])
		}
	}
}

func TestGPUsAndAcceleratorsAreFound(t *testing.T) {
	wantFound(t, `
00:01.0 0300 1234:1111 -
00:02.0 0300 8086:4680 - gpu.intel.com/i915=0
00:02.1 0300 8086:4680 -
00:03.0 0300 1002:515e -
00:04.0 0302 10de:2330 - nvidia.com/gpu=0
00:05.0 0302 10de:2330 - nvidia.com/gpu=1
00:06.0 0880 1d0f:7164 - aws.amazon.com/neuron
00:07.0 0880 1d0f:7564 - aws.amazon.com/neuron
00:08.0 0880 8086:6420 -
00:09.0 ff00 1ae0:0076 - google.com/tpu
00:0a.0 0880 1d0f:7fff - berth/accelerator
41:00.0 0302 10de:20b5 - nvidia.com/gpu=2
41:00.4 0302 10de:20b5 -
41:01.0 0302 10de:20b5 -
42:00.0 0300 10de:2684 - nvidia.com/gpu=3
42:00.1 0403 10de:22ba -
43:00.0 0380 1002:740f - amd.com/gpu=0
44:00.0 1200 1002:74a1 - amd.com/gpu=1
44:02.0 1200 1002:74b5 -
45:00.0 1200 1da3:1020 enp69s0d8 habana.ai/gaudi
46:00.0 1200 10ee:5005 - berth/accelerator
47:00.0 0300 8086:e20b - gpu.intel.com/xe=1
48:01.0 0302 10de:2330 - nvidia.com/gpu=4
48:02.0 0302 10de:20b5 - nvidia.com/gpu=5`)
}

func TestTheHostsOwnNICsAreNotFound(t *testing.T) {
	wantFound(t, `
00:14.0 0c03 8086:a1af usb0
01:00.0 0200 8086:1563 eno1
02:00.0 0200 15b3:101f eno12399np0
03:00.0 0200 8086:1592 ens1f0 berth/nic`)
}

func TestNICsAreFound(t *testing.T) {
	wantFound(t, `
00:07.0 0200 1d0f:efa4 - vpc.amazonaws.com/efa
01:10.0 0200 8086:1565 eno1v0 intel.com/sriov_netdevice
02:00.0 0200 14e4:1760 rdma:bnxt_re0 berth/nic
03:00.0 0207 15b3:1021 rdma:mlx5_0 berth/rdma
04:00.0 0207 15b3:101e rdma:mlx5_ib0 berth/rdma
05:00.2 0200 15b3:101e ens5v0 intel.com/sriov_netdevice`)
}

func TestACardIsTheSameWithoutItsName(t *testing.T) {
	for _, function := range []string{
		"0200 8086:1889 ens1f0v0 intel.com/sriov_netdevice", "0200 15b3:1021 rdma:mlx5_0 berth/rdma", "0200 8086:1592 rdma:irdma0 berth/nic",
	} {
		wantFound(t, "\n02:00.0 "+function)
		wantFound(t, "\n02:00.0 "+strings.Replace(function, strings.Fields(function)[2], "-", 1))
	}
}

func TestACardThatIsHeldUnderAnotherResourceIsLeftOut(t *testing.T) {
	const a, b = "0000:01:00.0", "0000:02:00.0"
	listed := []placement.Device{{Resource: "berth/rdma", ID: a, PCI: a}, {Resource: "berth/rdma", ID: b, PCI: b}, {Resource: "amd.com/gpu", ID: "0"}}
	held := map[placement.Resource][]placement.DeviceID{"rdma/ib": {a}, "berth/rdma": {b}, "nvidia.com/gpu": {"0"}}
	if got := NotHeldOtherwise(listed, []*placement.Grant{{Containers: []placement.ContainerGrant{{Devices: held}}}}); !Equal(got, listed[1:]) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyANearNameIsSuggested(t *testing.T) {
	all := []placement.Device{{Resource: "berth/nic"}}
	for resource, want := range map[placement.Resource]string{"berth/nics": `did you mean "berth/nic"`, "nvidia.com/gpu": "there is only berth/nic", "a.io/licence": "only as a count"} {
		if err := CheckKnown(resource, all, placement.Amounts{"a.io/licence": 1}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", resource, err, want)
		}
	}
}
