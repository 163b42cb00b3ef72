package cdi

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/topology"
)

// addressOfNode returns the PCI function behind a device node, if sysfs knows one.
func addressOfNode(path string) topology.PCIAddress {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return ""
	}
	class, isDevice := map[uint32]string{unix.S_IFCHR: "char", unix.S_IFBLK: "block"}[stat.Mode&unix.S_IFMT]
	if !isDevice {
		return ""
	}
	number := uint64(stat.Rdev) //nolint:unconvert // It has 32 bits on MIPS.
	// Without the link there is no path to search.
	target, _ := os.Readlink(fmt.Sprintf("/sys/dev/%s/%d:%d", class, unix.Major(number), unix.Minor(number)))
	for _, folder := range slices.Backward(strings.Split(target, "/")) {
		if address, err := topology.ParsePCIAddress(folder); err == nil {
			return address
		}
	}
	return ""
}
