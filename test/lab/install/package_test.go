//go:build lab

package install_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
	"github.com/berth/berth/test/lab/internal/guests"
)

const (
	installed = "/usr/bin/berth"
	unitLog   = lab.LogDir + "/berth.service.log"
	dropIns   = "/run/systemd/system/berth.service.d"
	// interruptFile is of ACPI's interrupt, which every guest has.
	interruptFile = "/proc/irq/9/smp_affinity_list"
)

// dpkg does without ldconfig, which a guest lacks.
func dpkg(t *testing.T, args ...string) {
	t.Helper()
	lab.Must(t, "dpkg", append([]string{"--force-bad-path"}, args...)...)
}

func unitProperty(t *testing.T, name string) string {
	t.Helper()
	return lab.Must(t, "systemctl", "show", "--value", "--property="+name, "berth")
}

// awaitDaemon returns the unit's process once that is ready, and is not the former one.
func awaitDaemon(t *testing.T, former string) (pid string) {
	t.Helper()
	lab.Eventually(t, "the unit's daemon", func() error {
		if pid = unitProperty(t, "MainPID"); pid == former || pid == "0" {
			return fmt.Errorf("its process is %s", pid)
		}
		reply, err := http.Get("http://127.0.0.1:9477/readyz")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return errors.New(reply.Status)
		}
		return nil
	})
	return pid
}

// TestPackagesUnitPins follows docs/install.md from the deb's installation to its removal.
func TestPackagesUnitPins(t *testing.T) {
	c := cluster.Up(t, cluster.Config{})
	lab.Set(t, interruptFile, "0-7")
	early := runGuaranteed(c, "early")
	// A guest has no journal.
	lab.Must(t, "mkdir", "-p", dropIns)
	lab.Write(t, dropIns+"/log.conf", "[Service]\nStandardOutput=append:"+unitLog+"\n")
	t.Cleanup(func() {
		lab.Run(t, exec.Command("systemctl", "stop", "berth"))
		lab.Must(t, "rm", "-rf", stateDir, "/etc/berth", dropIns)
		t.Log(lab.Read(t, unitLog))
	})

	dpkg(t, "--install", released(guests.DebFile))
	if state := unitProperty(t, "ActiveState") + " " + unitProperty(t, "UnitFileState"); state != "inactive disabled" {
		t.Errorf("once installed, the unit is %s", state)
	}
	lab.Write(t, "/etc/berth/config.yaml", config)
	flags := fmt.Sprintf("%s --kubeconfig=%s --steer-interrupts", cluster.RuntimeFlag, cluster.Kubeconfig)
	lab.Write(t, "/etc/default/berth", strings.Replace(lab.Read(t, "/etc/default/berth"), "--runtime=containerd", flags, 1)+"\n")
	lab.Must(t, installed, "doctor", cluster.RuntimeFlag)
	lab.Must(t, "systemctl", "enable", "--now", "berth")
	daemon := awaitDaemon(t, "")
	adopted := awaitPinned(t, early)

	lab.Must(t, "systemctl", "reload", "berth")
	lab.Must(t, "kill", "-KILL", daemon)
	daemon = awaitDaemon(t, daemon)
	if restarts := unitProperty(t, "NRestarts"); restarts != "1" {
		t.Errorf("after a reload and a kill, systemd has restarted it %s times", restarts)
	}

	// An upgrade replaces the daemon, and moves nothing.
	dpkg(t, "--install", released(guests.DebFile))
	awaitDaemon(t, daemon)
	db := runGuaranteed(c, "db")
	cpus := awaitPinned(t, db)
	if nodes, now := lab.MemoryNodes(t, db), awaitPinned(t, early); nodes.Len() != 1 || cpus.Overlaps(now) || !now.Equal(adopted) {
		t.Errorf("db has CPUs %s and memory nodes %s; the earlier pod had CPUs %s and has %s", cpus, nodes, adopted, now)
	}
	lab.Eventually(t, "the interrupt to move", func() error {
		if got, want := lab.Read(t, interruptFile), lab.CPUs(t, 1).Minus(cpus).Minus(adopted).String(); got != want {
			return fmt.Errorf("it has CPUs %s, want %s", got, want)
		}
		return nil
	})
	wantNoComplaint(t, lab.Read(t, unitLog))

	lab.Must(t, "systemctl", "disable", "--now", "berth")
	lab.Must(t, installed, "reset", cluster.RuntimeFlag)
	dpkg(t, "--purge", "berth")
	for _, pid := range []int{early, db} {
		if cpus := lab.CPUs(t, pid); cpus.Len() != 8 || cluster.Unthrottled(t, pid) == nil {
			t.Errorf("after the reset, process %d has CPUs %s, or no quota", pid, cpus)
		}
	}
	if _, err := os.Stat(installed); !errors.Is(err, fs.ErrNotExist) || unitProperty(t, "LoadState") != "not-found" {
		t.Error("the binary or the unit is still there")
	}
}
