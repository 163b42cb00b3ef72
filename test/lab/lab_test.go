//go:build lab

package lab_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/test/lab"
)

func TestGuestHardware(t *testing.T) {
	const nodes = "/sys/devices/system/node/"
	pool := strconv.Itoa(lab.HugePagesPerNode)
	for path, want := range map[string]string{
		nodes + "node0/cpulist":                                      "0-3",
		nodes + "node1/cpulist":                                      "4-7",
		nodes + "node0/distance":                                     "10 21",
		nodes + "node0/hugepages/hugepages-2048kB/nr_hugepages":      pool,
		nodes + "node1/hugepages/hugepages-2048kB/nr_hugepages":      pool,
		"/sys/devices/system/cpu/cpu4/topology/thread_siblings_list": "4-5",
		"/sys/class/net/eth0/device/../numa_node":                    "1",
		"/sys/devices/system/cpu/isolated":                           lab.Guest.Isolated.String(),
		"/sys/bus/pci/devices/" + lab.FarDevice + "/numa_node":       "1",
	} {
		if got := lab.Read(t, path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
	if interfaces := lab.Must(t, "ls", "/sys/class/net"); interfaces != "eth0\nlo" {
		t.Errorf("network interfaces: %q, want only eth0 and lo", interfaces)
	}
}

func TestGuestSystem(t *testing.T) {
	if release := lab.Read(t, "/proc/sys/kernel/osrelease"); !strings.HasPrefix(release, lab.Guest.Kernel+".") {
		t.Errorf("kernel %s, want series %s", release, lab.Guest.Kernel)
	}
	if _, err := os.Stat("/sys/fs/cgroup/cpuset/cpuset.cpus"); (err == nil) != lab.Guest.CgroupV1 {
		t.Errorf("looking for the v1 cpuset controller: %v", err)
	}
	if user := lab.Run(t, lab.Unprivileged(exec.Command("whoami"))).Stdout; user != "tester" {
		t.Errorf("the unprivileged user is %q", user)
	}
	if help := lab.Must(t, "berth", "--help"); !strings.Contains(help, "exclusive CPUs") {
		t.Errorf("berth --help printed %q", help)
	}
	if lab.Guest.Systemd {
		if owner := lab.Must(t, "busctl", "call", "org.freedesktop.DBus", "/", "org.freedesktop.DBus",
			"GetConnectionUnixProcessID", "s", "org.freedesktop.systemd1"); owner != "u 1" {
			t.Errorf("systemd's name on the bus belongs to %q, want PID 1", owner)
		}
	}
}

func TestGuestPlacesPages(t *testing.T) {
	for node := range 2 {
		pid := lab.Start(t, exec.Command("numactl", fmt.Sprint("--membind=", node), "workload", "-memory=8", "-hugepages=2")).Ready()
		ordinary, huge := lab.Pages(t, pid)
		if ordinary[node] < 8<<8 || huge[node] != 2 || huge[1-node] != 0 {
			t.Errorf("bound to node %d: pages %v, hugepages %v", node, ordinary, huge)
		}
	}
}
