package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// gpuHost has a console, two models of GPU, the audio function of one, and more.
func gpuHost(tb testing.TB) *topology.Machine {
	m, _, err := topology.Read(strings.NewReader(`{"cpus": "0-1", "sockets": ["0", "1"], "cores": ["0", "1"],
"numaNodes": [{"id": 0, "cpus": "0"}, {"id": 1, "cpus": "1"}], "pci": [
{"address": "0000:01:00.0", "class": "0300", "vendor": "1a03", "model": "2000", "node": 0},
{"address": "0000:02:00.0", "class": "0300", "vendor": "10de", "model": "1e04", "node": 0},
{"address": "0000:02:00.1", "class": "0403", "vendor": "10de", "model": "10f7", "node": 0},
{"address": "0000:03:00.0", "class": "0200", "vendor": "8086", "model": "1521", "node": 0, "net": ["eno1"]},
{"address": "0000:81:00.0", "class": "0302", "vendor": "10de", "model": "2330", "node": 1},
{"address": "0000:82:00.0", "class": "0207", "vendor": "15b3", "model": "1021", "node": 1, "net": ["ib0"], "rdma": ["mlx5_0"]},
{"address": "0000:83:00.0", "class": "0108", "vendor": "144d", "model": "a80a", "node": 1, "block": ["nvme0n1"]},
{"address": "0000:84:00.0", "class": "1200", "vendor": "1002", "model": "74a1"}]}`))
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func slice(node, driver string, devices ...string) string {
	return fmt.Sprintf("---\n{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: s}, spec: {driver: %s, nodeName: %s, "+
		"pool: {name: %[2]s, generation: 1, resourceSliceCount: 1}, devices: [%s]}}\n", driver, node, strings.Join(devices, ", "))
}

const (
	h100        = `{name: gpu-0, attributes: {type: {string: gpu}, resource.kubernetes.io/pciBusID: {string: "0000:81:00.0"}}}`
	allocatable = `{"devices": [{"resource_name": "a.io/gpu", "device_ids": ["u"], "topology": {"nodes": [{}]}},
{"resource_name": "a.io/gpu", "device_ids": ["u"], "topology": {"nodes": [{"ID": 1}]}},
{"resource_name": "a.io/vf", "device_ids": ["0000:82:00.0"], "topology": {"nodes": [{"ID": -1}]}},
{"resource_name": "devices.kubevirt.io/kvm", "device_ids": ["kvm0", "kvm1"]}], "cpu_ids": [1]}`
	heldPod = `{"name": "p", "containers": [{"devices": [{"resourceName": "a.io/gpu", "deviceIds": ["u"], "topology": {"nodes": [{"ID": "1"}]}}]}]}`
)

// deviceLists has what each file comes to: RESOURCE=ID@NODES for a device, RESOURCE*N for a count, and part of a warning.
var deviceLists = []struct{ text, want, warning string }{
	{text: "- auto", want: "nvidia.com/gpu=0@0 nvidia.com/gpu=1@1 berth/rdma=0000:82:00.0@1 amd.com/gpu=0@ rdma/hca*1000"},
	{text: "- {resource: a.io/h100, model: 2330}\n- {resource: none, vendor: amd}\n- {resource: rdma/hca, name: 'mlx5_*'}\n- {resource: a.io/nic, name: eno1}\n- auto",
		want: "nvidia.com/gpu=0@0 a.io/nic=0000:03:00.0@0 a.io/h100=1@1 rdma/hca=0000:82:00.0@1"},
	{text: "- {resource: a.io/gpu, vendor: NVIDIA}", want: "a.io/gpu=0@0 a.io/gpu=1@1"},
	{text: "- {resource: a.io/old, vendor: 0x10DE, model: 1e04}\n- {resource: a.io/gpu, class: gpu}", want: "a.io/old=0@0 a.io/gpu=1@1 a.io/gpu=0@"},
	{text: "- {resource: a.io/gpu, class: GPU}", want: "a.io/gpu=0@0 a.io/gpu=1@1 a.io/gpu=0000:84:00.0@"},
	{text: "- {resource: a.io/ib, class: 0207}\n- {resource: a.io/disk, class: 0108}", want: "a.io/ib=0000:82:00.0@1 a.io/disk=0000:83:00.0@1"},
	{text: "- {resource: a.io/ib, class: nic, name: ib0}\n- {resource: a.io/x, model: ffff}", want: "a.io/ib=0000:82:00.0@1", warning: "d.yaml:2: the rule applies to no device"},
	{text: "- {resource: a.io/gpu, vendor: 10de}\n- {resource: a.io/gpu, id: bad, pci: '02:00.0', healthy: false}", want: "a.io/gpu=bad@0! a.io/gpu=1@1"},
	{text: "- {resource: a.io/gpu, vendor: 10de}\n- {resource: a.io/gpu, id: uuid}", want: "a.io/gpu=uuid@"},
	{text: "- {resource: a.io/dongle, count: 1k}\n- {resource: a.io/gpu, id: a}", want: "a.io/gpu=a@ a.io/dongle*1000"},
	{text: allocatable, want: "a.io/gpu=u@0-1 a.io/vf=0000:82:00.0@1 devices.kubevirt.io/kvm*2"},
	{text: `{"podResources": [` + heldPod + `]}`, want: "a.io/gpu=u@1", warning: "only the devices that are held"},
	{text: `{"pod_resources": ` + heldPod + `}` + "\n" + `{"cpuIds": ["1"]}`, want: "a.io/gpu=u@1"},
	{text: slice("a", "gpu.nvidia.com", h100, "{name: mig, attributes: {type: {string: mig}}}",
		"{name: gpu-1, attributes: {numaNode: {int: 0}}, taints: [{key: k, effect: NoSchedule}]}"),
		want: "nvidia.com/gpu=a/gpu-0@1 nvidia.com/gpu=a/gpu-1@0!", warning: "1 of the devices of gpu.nvidia.com are left out"},
	{text: slice("a", "gpu.nvidia.com", `{name: g, attributes: {resource.kubernetes.io/pcieRoot: {string: "pci0000:81"}}}`), want: "nvidia.com/gpu=a/g@1"},
	{text: slice("a", "gpu.nvidia.com", `{name: g, attributes: {resource.kubernetes.io/pcieRoot: {string: "pci0000:99"}}}`),
		want: "nvidia.com/gpu=a/g@", warning: "nothing is aligned with a/g of gpu.nvidia.com"},
	{text: slice("a", "gpu.nvidia.com", strings.Replace(h100, ":81:", ":99:", 1)), want: "nvidia.com/gpu=a/gpu-0@", warning: "nothing is aligned with a/gpu-0"},
	{text: slice("a", "gpu.intel.com", "{name: a, attributes: {numaNode: {int: 0}}}", "{name: b, attributes: {numaNode: {int: 0}, pciId: {string: '0xE20B'}}}"),
		want: "gpu.intel.com/i915=a/a@0 gpu.intel.com/xe=a/b@0"},
	{text: slice("a", "dra.net", "{name: eth}"), warning: "driver: dra.net}"},
	{text: slice("a", "dra.net", "{name: eth}", "{name: half, consumesCounters: [{counterSet: c}]}") + "---\n- {resource: a.io/nic, driver: dra.net}",
		want: "a.io/nic=a/eth@", warning: "parts or other forms"},
	{text: slice("a", "gpu.nvidia.com", h100) + "---\n- {resource: nvidia.com/gpu, vendor: nvidia}", want: "nvidia.com/gpu=a/gpu-0@1 nvidia.com/gpu=0@0"},
}

func describe(list kube.DeviceList) string {
	var words []string
	for _, d := range list.Devices {
		words = append(words, fmt.Sprintf("%s=%s@%s%s", d.Resource, d.ID, d.Nodes, map[bool]string{true: "!"}[d.Unhealthy]))
	}
	for resource, count := range list.Counts {
		words = append(words, fmt.Sprint(resource, "*", count))
	}
	return strings.Join(words, " ")
}

func TestDeviceLists(t *testing.T) {
	for _, c := range deviceLists {
		list, err := kube.LoadDeviceList(write(t, t.TempDir(), "d.yaml", c.text), gpuHost(t), "")
		warned := strings.Join(list.Warnings, "\n")
		if got := describe(list); err != nil || got != c.want || !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
			t.Errorf("%s\n got %s, %q, %v\nwant %s, %q", c.text, got, warned, err, c.want, c.warning)
		}
	}
}

func TestSlicesOfSeveralKubernetesNodes(t *testing.T) {
	path := write(t, t.TempDir(), "d.yaml", slice("a", "gpu.nvidia.com", h100)+slice("b", "gpu.nvidia.com", h100))
	if list, err := kube.LoadDeviceList(path, gpuHost(t), "b"); err != nil || describe(list) != "nvidia.com/gpu=b/gpu-0@1" {
		t.Errorf("for b: %+v, %v", list, err)
	}
	if list, err := kube.LoadDeviceList(path, gpuHost(t), "c"); err != nil || len(list.Devices) != 0 || len(list.Warnings) != 1 {
		t.Errorf("for c: %+v, %v", list, err)
	}
	_, err := kube.LoadDeviceList(path, gpuHost(t), "")
	wantError(t, "for none", err, "several Kubernetes nodes (a and b)")
}

func TestLoadDevicesDropsNothingInSilence(t *testing.T) {
	for _, text := range []string{"- {resource: a.io/x, count: 1}", "- {resource: a.io/x, model: ffff}", slice("a", "dra.net", "{name: eth}")} {
		_, err := kube.LoadDevices(write(t, t.TempDir(), "d.yaml", text), gpuHost(t))
		wantError(t, text, err, "unknown field")
	}
}

func TestBadDeviceLists(t *testing.T) {
	for _, c := range [][2]string{
		{"- {resource: a.io/gpu, model: H100}", "d.yaml:1: [0].model: want four hex digits"},
		{"- {resource: a.io/gpu, class: gpus}", "or gpu"},
		{"- {resource: a.io/gpu, vendr: 10de}", `did you mean "vendor"`},
		{"- {resource: a.io/gpu, vendor: ''}", "from 1 to the limit"},
		{"- {resource: a.io/gpu, name: '['}", "syntax error in pattern"},
		{"- Auto", `want auto, or an object`},
		{"- {vendor: 10de}", "not an extended resource"},
		{"- {resource: a.io/gpu, vendor: 10de, driver: x}", "not for both"},
		{"- {resource: a.io/gpu, vendor: 10de, id: a}", "unknown field"},
		{strings.Repeat("- {resource: a.io/gpu, vendor: 10de}\n", 257), "limit of 256 rules"},
		{"- {resource: a.io/x, count: 1.5}", "want a whole number"},
		{"- {resource: a.io/x, count: -1}", "want a whole number"},
		{"- {resource: a.io/x, count: 2, numaNodes: [0]}", "unknown field"},
		{"- {resource: a.io/x, count: 1}\n- {resource: a.io/x, count: 1}", "two counts"},
		{"- {resource: a.io/x, count: 1}\n- {resource: a.io/x, id: a}", "both a count and devices"},
		{"devices: [{resource: a.io/gpu, id: a}]", "has no `devices:` above it"},
		{strings.Replace(allocatable, `"ID": 1`, `"ID": 5`, 1), "d.yaml:2: devices[1]: the machine has no node 5"},
		{strings.Replace(allocatable, `"ID": 1`, `"ID": 1.5`, 1), "1.5 is not a node"},
		{strings.Replace(allocatable, `"kvm0"`, strings.Repeat(`"k",`, 100_000)+`"k"`, 1), "limit of 100000 devices"},
		{"{apiVersion: resource.k8s.io/v1, kind: DeviceClass}", "pods and claims go to -f"},
	} {
		_, err := kube.LoadDeviceList(write(t, t.TempDir(), "d.yaml", c[0]), gpuHost(t), "")
		wantError(t, c[0][:min(len(c[0]), 100)], err, c[1])
	}
}

func FuzzDeviceList(f *testing.F) {
	for _, c := range deviceLists {
		f.Add(c.text)
	}
	m, folder := gpuHost(f), f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path, policy := write(t, folder, "input", text), placement.DefaultPolicy()
		list, err := kube.LoadDeviceList(path, m, "")
		if err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("the error does not name the file: %v", err)
		}
		policy.Counts = list.Counts
		if _, err := placement.NewState(m, policy, list.Devices); err != nil {
			t.Errorf("the state refuses what was read: %v", err)
		}
	})
}
