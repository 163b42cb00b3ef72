//go:build linux

// Agent runs in a guest: it sets the system up, runs the job's tests, hands the
// results to the host and turns the guest off.
package main

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/test/lab/internal/guests"
)

const (
	outputPort  = "/dev/ttyS1"
	resultsDisk = "/dev/vdc"
)

func main() {
	guest, err := guests.Current()
	if err != nil {
		log.Fatalf("the agent runs only in a lab guest: %v", err)
	}
	status := guests.StatusPassed
	if err := runJob(guest); err != nil {
		status = err.Error()
	}
	if err := handBack(status); err != nil {
		log.Print(err)
	}
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

func runJob(guest guests.Guest) error {
	if err := setUp(guest); err != nil {
		return fmt.Errorf("setting up: %w", err)
	}
	encoded, err := os.ReadFile(filepath.Join(guests.JobDir, guests.JobFile))
	if err != nil {
		return err
	}
	var job guests.Job
	if err := json.Unmarshal(encoded, &job); err != nil {
		return err
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	defer unix.IoctlSetInt(int(port.Fd()), unix.TCSBRK, 1) //nolint:errcheck // This is tcdrain; at worst the last lines are lost.

	var failed []string
	for _, name := range job.Packages {
		binary := filepath.Join(guests.JobDir, "tests", name)
		test := exec.Command(binary, job.Flags...)
		test.Dir, test.Stdout, test.Stderr = binary+".d", port, port
		test.Env = []string{"HOME=/root", "PATH=" + guests.JobDir + "/bin:" + guests.KubernetesDir + "/bin:/usr/bin:/usr/sbin"}
		if err := test.Run(); err != nil {
			fmt.Fprintf(port, "FAIL %s in %s: %v\n", name, guest.Name, err)
			failed = append(failed, name)
		}
	}
	if len(failed) > 0 {
		return errors.New("tests failed in " + strings.Join(failed, ", "))
	}
	return nil
}

// openPort opens the serial line to the driver's standard output.
func openPort() (*os.File, error) {
	port, err := os.OpenFile(outputPort, os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	settings, err := unix.IoctlGetTermios(int(port.Fd()), unix.TCGETS)
	if err != nil {
		return nil, err
	}
	settings.Oflag &^= unix.OPOST // No carriage returns.
	settings.Cflag = settings.Cflag&^unix.CBAUD | unix.B115200
	return port, unix.IoctlSetTermios(int(port.Fd()), unix.TCSETS, settings)
}

// handBack writes the logs to a raw disk as a tar archive. The status comes
// last, so the host sees one only if it has everything.
func handBack(status string) error {
	disk, err := os.OpenFile(resultsDisk, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	buffer := bufio.NewWriterSize(disk, 1<<20)
	archive := tar.NewWriter(buffer)
	add := func(name string, content []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	entries, err := os.ReadDir(guests.LogDir)
	for _, entry := range entries {
		// Read whole, since a daemon may still be appending.
		content, readErr := os.ReadFile(filepath.Join(guests.LogDir, entry.Name()))
		err = errors.Join(err, readErr, add(entry.Name(), content))
	}
	return errors.Join(err, add(guests.StatusFile, []byte(status)), archive.Close(), buffer.Flush(), disk.Sync())
}
