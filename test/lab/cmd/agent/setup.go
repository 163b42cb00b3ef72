//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/test/lab/internal/guests"
)

const cgroupRoot = "/sys/fs/cgroup"

func setUp(guest guests.Guest) error {
	err := errors.Join(
		os.Chmod("/tmp", os.ModeSticky|0o777),
		os.Chown("/home/tester", guests.TesterID, guests.TesterID),
		mount("hugetlbfs", "/dev/hugepages", "mode=1777"))
	if guest.Systemd {
		return err
	}
	return errors.Join(err,
		mount("tmpfs", "/run", "mode=755"), mount("tmpfs", "/dev/shm", ""), mount("devpts", "/dev/pts", ""),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		mountCgroups(guest), unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
		unix.Sethostname([]byte("lab")), raiseLoopback())
}

// mountCgroups enables no controller on v2: that is berth's job.
func mountCgroups(guest guests.Guest) error {
	if !guest.CgroupV1 {
		return mount("cgroup2", cgroupRoot, "")
	}
	err := mount("tmpfs", cgroupRoot, "mode=755")
	for _, controllers := range []string{"cpuset", "cpu,cpuacct", "memory", "hugetlb", "pids", "freezer", "devices", "blkio"} {
		err = errors.Join(err, mount("cgroup", cgroupRoot+"/"+controllers, controllers))
		if first, second, both := strings.Cut(controllers, ","); both {
			err = errors.Join(err, os.Symlink(controllers, cgroupRoot+"/"+first), os.Symlink(controllers, cgroupRoot+"/"+second))
		}
	}
	return err
}

func mount(kind, dir, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, dir, kind, 0, options); err != nil {
		return fmt.Errorf("mounting %s: %w", dir, err)
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
