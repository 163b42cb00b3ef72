package topology

// PCIAddress is a PCI function in the kernel's spelling, such as "0000:3b:00.0".
type PCIAddress string

// PCIDevice is one PCI function other than a bridge.
type PCIDevice struct {
	Address PCIAddress `json:"address"`
	// Class is the base class and subclass, such as "0200" for Ethernet.
	Class  string `json:"class,omitempty"`
	Vendor string `json:"vendor,omitempty"`
	Model  string `json:"model,omitempty"`
	// Node is nil when the firmware names none.
	Node *int `json:"node,omitempty"`
	// Bridges leads from the root port down to the device. Two devices with the
	// same first bridge share a root port; with the same first two, a switch.
	Bridges []PCIAddress `json:"bridges,omitempty"`
	// The names under which the kernel offers the device.
	Net   []string `json:"net,omitempty"`
	RDMA  []string `json:"rdma,omitempty"`
	Block []string `json:"block,omitempty"`
}
