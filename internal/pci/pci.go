// Package pci has the ids of PCI vendors.
package pci

// Vendors, as `lspci -n` shows them.
const (
	Amazon   = "1d0f"
	AMD      = "1002"
	Broadcom = "14e4"
	Google   = "1ae0"
	Habana   = "1da3"
	Intel    = "8086"
	Mellanox = "15b3"
	NVIDIA   = "10de"
)

// Vendors has them by the names that users type.
var Vendors = map[string]string{
	"amazon": Amazon, "amd": AMD, "broadcom": Broadcom, "google": Google, "habana": Habana, "intel": Intel, "mellanox": Mellanox, "nvidia": NVIDIA,
}
