//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/test/lab/internal/guests"
)

// resultsBytes is the most that a guest can hand back.
const resultsBytes = 512 << 20

// virtualMachine is a guest with the files that it boots from.
type virtualMachine struct {
	guests.Guest
	kernelDir             string
	root, job, kubernetes string
}

// assemble finds or builds all but the job's disk.
func assemble(ctx context.Context, guest guests.Guest) (*virtualMachine, error) {
	root, err := rootDisk(ctx, userlandOf(guest))
	if err != nil {
		return nil, err
	}
	busybox := filepath.Join(root, "busybox")
	vm := &virtualMachine{Guest: guest, root: filepath.Join(root, "root.img")}
	if vm.kernelDir, err = kernel(ctx, guest.Kernel, busybox); err != nil {
		return nil, err
	}
	if guest.Kubernetes {
		vm.kubernetes, err = kubernetesDisk(ctx, guest.Runtime, busybox)
	}
	return vm, err
}

// boot runs the job. Only a status that the guest wrote after its last test counts as a pass.
func (vm *virtualMachine) boot(ctx context.Context, work string, o options) error {
	// Guests that compete for the host's CPUs miss their daemons' time-outs.
	unlock, err := lock(ctx, "/tmp/berth-lab-"+class(vm.Guest)+".lock", "another "+class(vm.Guest)+" guest on this host")
	if err != nil {
		return err
	}
	defer unlock()

	logs, results := filepath.Join("bin", "lab", vm.Name), filepath.Join(work, "results.img")
	if err := errors.Join(os.RemoveAll(logs), makeDirs(logs, "."), os.WriteFile(results, nil, 0o644), os.Truncate(results, resultsBytes)); err != nil {
		return err
	}
	log.Printf("%s: booting", vm.Name)
	started := time.Now()
	limited, cancel := context.WithTimeout(ctx, o.limit)
	defer cancel()
	qemu := command(limited, "", "qemu-system-x86_64", append(vm.arguments(filepath.Join(logs, "console.log"), results), "-accel", accelerator(o.parallel))...)
	qemu.Stdout, qemu.Stderr = os.Stdout, os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := qemu.Run(); errors.Is(limited.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("stopped at the limit of %s; see %s", o.limit, logs)
	} else if err != nil {
		return fmt.Errorf("qemu: %w", err)
	}
	log.Printf("%s: took %s", vm.Name, time.Since(started).Round(time.Second))

	if err := execute(ctx, logs, "tar", "-xf", results, "--no-same-owner", "--touch"); err != nil {
		return err
	}
	switch status, err := os.ReadFile(filepath.Join(logs, guests.StatusFile)); {
	case err != nil:
		return fmt.Errorf("the guest ended without a result; see %s/console.log", logs)
	case string(status) != guests.StatusPassed:
		return fmt.Errorf("%s; the logs are in %s", status, logs)
	}
	return nil
}

// accelerator uses one thread unless told otherwise. With several, a CPU can run
// stale code while the kernel patches itself, and the guest dies of "Oops: int3".
func accelerator(parallel bool) string {
	if parallel {
		return "tcg,thread=multi"
	}
	return "tcg,thread=single"
}

func (vm *virtualMachine) arguments(console, results string) []string {
	nodeMiB := 1024
	if vm.Kubernetes {
		nodeMiB = 2048
	}
	args := strings.Fields(fmt.Sprintf(`
		-nodefaults -no-user-config -no-reboot -display none -nic none
		-machine q35,sata=off,smbus=off,i8042=off -cpu Nehalem -smbios type=1,product=%[3]s
		-smp 8,sockets=2,cores=2,threads=2 -m %[2]dM
		-object memory-backend-ram,id=ram0,size=%[1]dM -numa node,nodeid=0,cpus=0-3,memdev=ram0
		-object memory-backend-ram,id=ram1,size=%[1]dM -numa node,nodeid=1,cpus=4-7,memdev=ram1
		-numa dist,src=0,dst=1,val=21
		-device pxb-pcie,id=far,bus=pcie.0,bus_nr=128,numa_node=1
		-device pcie-root-port,id=farport,bus=far,chassis=1 -device virtio-rng-pci,bus=farport`,
		nodeMiB, 2*nodeMiB, guests.Product))
	if !vm.Kubernetes {
		// eth0 is plugged into nothing, of which QEMU warns.
		args = append(args, "-device", "pcie-root-port,id=nicport,bus=far,chassis=2", "-device", "virtio-net-pci,bus=nicport,romfile=")
	}
	// The guest knows the disks by their order, as vda to vdd.
	disks := [][2]string{{vm.root, "snapshot=on"}, {vm.job, "readonly=on"}, {results, "cache=unsafe"}}
	if vm.Kubernetes {
		disks = append(disks, [2]string{vm.kubernetes, "readonly=on"})
	}
	for i, disk := range disks {
		args = append(args,
			"-drive", fmt.Sprintf("id=disk%d,if=none,format=raw,%s,file=%s", i, disk[1], strings.ReplaceAll(disk[0], ",", ",,")),
			"-device", fmt.Sprintf("virtio-blk-pci,bus=pcie.0,num-queues=2,drive=disk%d", i))
	}
	return append(args, "-serial", "file:"+console, "-chardev", "stdio,id=tests,signal=off", "-serial", "chardev:tests",
		"-kernel", filepath.Join(vm.kernelDir, "vmlinux"), "-initrd", filepath.Join(vm.kernelDir, "initrd"), "-append", vm.commandLine())
}

func (vm *virtualMachine) commandLine() string {
	words := []string{
		guests.BootParameter + vm.Name, "console=ttyS0 quiet panic=-1",
		fmt.Sprintf("hugepagesz=2M hugepages=0:%d,1:%[1]d", guests.HugePagesPerNode),
		// Pages stay where a test puts them.
		"numa_balancing=disable transparent_hugepage=never",
		// Work that is slow under emulation and that no test looks at.
		"mitigations=off cryptomgr.notests init_on_alloc=0 audit=0 lsm=capability rcupdate.rcu_expedited=1",
		"initcall_blacklist=tracer_init_tracefs,trace_eval_init,init_kprobe_trace,init_ima",
		// A busy host stalls the guest's CPUs, which is not the guest's fault.
		"no_timer_check tsc=reliable nowatchdog rcupdate.rcu_cpu_stall_suppress=1",
	}
	if !vm.Isolated.IsZero() {
		words = append(words, "isolcpus="+vm.Isolated.String())
	}
	pid1 := []string{"--", "/sbin/lab-init"}
	if vm.Systemd {
		pid1 = []string{"--", "/lib/systemd/systemd", "--unit=lab.service", "--log-target=console"}
	}
	return strings.Join(slices.Concat(words, pid1), " ")
}
