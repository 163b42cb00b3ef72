package devices

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func TestFound(t *testing.T) {
	// Each line is a function of one machine, and then what it is found as.
	const functions = `
00:02.0 0300 1234:1111
00:03.0 0300 1002:515e
00:04.0 0302 10de:2330 nvidia.com/gpu=0
00:05.0 0302 10de:2330 nvidia.com/gpu=1
00:06.0 0880 1d0f:7164 aws.amazon.com/neuron=0000:00:06.0
00:07.0 0200 1d0f:efa1 vpc.amazonaws.com/efa=0000:00:07.0
00:08.0 0880 8086:0b25
41:00.0 0302 10de:20b5 nvidia.com/gpu=2
41:00.4 0302 10de:20b5
41:01.0 0302 10de:20b5
42:00.0 0300 10de:2684 nvidia.com/gpu=3
42:00.1 0403 10de:22ba
43:00.0 0380 1002:740f amd.com/gpu=0
44:00.0 1200 1002:74a1 amd.com/gpu=1
45:00.0 1200 1da3:1020 habana.ai/gaudi=0000:45:00.0
46:00.0 1200 10ee:5005 berth/accelerator=0000:46:00.0
47:00.0 0200 8086:1592 berth/nic=0000:47:00.0
47:01.0 0200 8086:1889 intel.com/sriov_netdevice=0000:47:01.0
48:00.0 0207 15b3:1021 rdma/hca=0000:48:00.0`
	m, want := &topology.Machine{}, []string{}
	for line := range strings.Lines(functions[1:]) {
		fields := append(strings.Fields(line), "")
		d := topology.PCIDevice{Address: topology.PCIAddress("0000:" + fields[0]), Class: fields[1], Vendor: fields[2][:4], Model: fields[2][5:]}
		if !strings.HasPrefix(line, "00:") {
			d.Bridges = []topology.PCIAddress{"0000:40:01.0"}
		}
		m.PCI, want = append(m.PCI, d), append(want, fields[3])
	}
	for i, d := range Found(m) {
		if got := fmt.Sprint(d.Resource, "=", d.ID); got != want[i] && (d.Resource != "" || want[i] != "") {
			t.Errorf("%s is found as %s, want %q", d.PCI, got, want[i])
		}
	}
}

func TestOnlyANearNameIsSuggested(t *testing.T) {
	all := []placement.Device{{Resource: "berth/nic"}}
	for resource, want := range map[placement.Resource]string{"berth/nics": `did you mean "berth/nic"`, "nvidia.com/gpu": "there is only berth/nic"} {
		if err := CheckKnown(resource, all); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", resource, err, want)
		}
	}
}
