package managers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// outerNamespace tells the second run of the program which mount namespace the
// first was in.
const outerNamespace = "BERTH_OUTER_MOUNT_NAMESPACE"

// errNotIsolated is nil once the kubelet's folder is this process's own.
var errNotIsolated = errors.New("managers.Isolate has not run")

// Isolate runs the program again in a mount namespace of its own, with a tmpfs
// over /var/lib, and exits with its status. The device manager's folder there
// cannot be configured. Call it first in main or TestMain.
//
// It returns nil in that second run, and an error where it cannot be had.
func Isolate() error { return IsolateOn("") }

// IsolateOn is Isolate with a folder in place of the tmpfs, if one is named.
func IsolateOn(folder string) error {
	errNotIsolated = isolate(folder)
	return errNotIsolated
}

func isolate(folder string) error {
	namespace, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return err
	}
	switch os.Getenv(outerNamespace) {
	case "":
		return runAgain(namespace)
	case namespace:
		return fmt.Errorf("%s names this process's own mount namespace", outerNamespace)
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	source, flags := "tmpfs", uintptr(0)
	if folder != "" {
		source, flags = folder, syscall.MS_BIND
	}
	if err := syscall.Mount(source, "/var/lib", "tmpfs", flags, ""); err != nil {
		return fmt.Errorf("mounting %s on /var/lib: %w", source, err)
	}
	return nil
}

func runAgain(namespace string) error {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), outerNamespace+"="+namespace)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("entering a private mount namespace: %w", err)
	}
	if err := cmd.Wait(); err != nil {
		os.Exit(max(cmd.ProcessState.ExitCode(), 1))
	}
	os.Exit(0)
	return nil
}
