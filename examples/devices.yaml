# What the device plugins of machine.json would report. Each GPU shares a PCIe
# switch with the NIC of the same number.
- {resource: example.com/gpu, id: gpu-0, numaNodes: [0], pci: "0000:19:00.0"}
- {resource: example.com/gpu, id: gpu-1, numaNodes: [0], pci: "0000:3a:00.0"}
- {resource: example.com/gpu, id: gpu-2, numaNodes: [1], pci: "0000:9a:00.0"}
- {resource: example.com/gpu, id: gpu-3, numaNodes: [1], pci: "0000:ba:00.0"}
- {resource: example.com/nic, id: nic-0, numaNodes: [0], pci: "0000:1a:00.0"}
- {resource: example.com/nic, id: nic-1, numaNodes: [0], pci: "0000:3b:00.0"}
- {resource: example.com/nic, id: nic-2, numaNodes: [1], pci: "0000:9b:00.0"}
- {resource: example.com/nic, id: nic-3, numaNodes: [1], pci: "0000:bb:00.0"}
