//go:build lab

package serve_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
	"github.com/berth/berth/test/lab/internal/guests"
)

const guide = "switch-a-node.md"

// TestSwitchGuide runs the guide's commands, there and back. The same processes
// are read throughout, so none was restarted.
func TestSwitchGuide(t *testing.T) {
	cluster.SkipUnlessFull(t)
	c := cluster.Up(t, cluster.Config{Kubelet: cluster.StaticPolicies})
	_, config, _ := strings.Cut(lab.Read(t, filepath.Join(guests.JobDir, guests.GuideDir, guide)), "```yaml\n")
	config, _, _ = strings.Cut(config, "```")
	r := &reader{t: t, c: c, berth: newDaemon(t, config), commands: lab.GuideCommands(t, guide)}

	pod := cluster.Pod("db", cluster.Container("app", "cpu=2,memory=64Mi"))
	pod.Spec.InitContainers = []corev1.Container{cluster.Init("setup", "cpu=3,memory=32Mi")}
	c.Run(pod, cluster.Pod("web", cluster.Container("app", "cpu=100m")))
	db, web := process{t, "db", c.PID("db", "app")}, process{t, "web", c.PID("web", "app")}
	cpus, pinned := db.cpus(), db.view()
	if cpus.String() != "2-3" {
		t.Fatalf("the kubelet gave db %s, but the guide is to reserve one of its CPUs", pinned)
	}
	// The kubelet keeps the init container's third CPU out of its pool.
	web.await("cpus=0,4-7")

	r.follow("berth import --dry-run")
	r.berth.awaitLog("berth stands by")
	db.want("%s", pinned)
	web.want("cpus=0,4-7")

	r.follow("berth status")
	web.await("cpus=%s", allCPUs.Minus(cpus))
	db.want("%s", pinned)
	if held := books(t)["db/app"]; held != cpus.String() {
		t.Errorf("after the switch the books give db CPUs %q, want %s", held, cpus)
	}
	c.Run(cluster.Pod("new", cluster.Container("app", "cpu=2,memory=32Mi")))
	if later := (process{t, "new", c.PID("new", "app")}).cpus(); later.Len() != 2 || !later.SubsetOf(node1) {
		t.Errorf("a pod that came after the switch has CPUs %s", later)
	}
	c.Delete("new")

	if status := r.follow("berth status"); !strings.Contains(status, "Conflicts") {
		t.Error("status shows no conflict with the reserved CPUs")
	}
	r.berth.awaitLog("a grant conflicts")
	db.want("%s", pinned)
	r.follow("berth mend")
	cpus = db.awaitExclusive(2, allCPUs.Minus(idset.Of(0, 2)))
	web.await("cpus=%s", allCPUs.Minus(cpus))

	r.follow("berth reset")
	db.want("cpus=0-7 mems=0-1")
	web.want("cpus=0-7")
	r.follow("systemctl start kubelet")
	cpus = db.awaitExclusive(2, allCPUs.Minus(idset.Of(0, 2)))
	expect(t, "the kubelet's pool", func() error {
		if pool := web.cpus(); pool.Overlaps(cpus) {
			return fmt.Errorf("web has CPUs %s, and db %s", pool, cpus)
		}
		return nil
	})
	if len(r.commands) > 0 {
		t.Errorf("the guide goes on with %q", r.commands)
	}
}

// reader follows the guide. The lab's daemons are no units, so it stands in for systemctl.
type reader struct {
	t        *testing.T
	c        *cluster.Cluster
	berth    *daemon
	commands []string
}

// follow runs commands up to the next that begins with last, and returns its output.
func (r *reader) follow(last string) (output string) {
	r.t.Helper()
	for command := ""; !strings.HasPrefix(command, last); {
		if len(r.commands) == 0 {
			r.t.Fatalf("the guide lacks %q", last)
		}
		command, r.commands = strings.TrimPrefix(r.commands[0], "sudo "), r.commands[1:]
		if words := strings.Fields(command); words[0] == "systemctl" {
			output = ""
			for _, unit := range words[2:] {
				r.systemctl(words[1], unit)
			}
		} else {
			output = lab.Must(r.t, "sh", "-c", command)
		}
		r.t.Logf("$ %s\n%s", command, output)
	}
	return output
}

func (r *reader) systemctl(verb, unit string) {
	r.t.Helper()
	switch verb + " " + unit {
	case "restart berth":
		r.berth.start(withAPI...)
	case "stop berth":
		r.berth.end(syscall.SIGTERM)
	case "stop kubelet":
		r.c.Stop(cluster.Kubelet)
	case "restart kubelet":
		r.c.Stop(cluster.Kubelet)
		fallthrough
	case "start kubelet":
		r.c.Start(cluster.Kubelet)
	default:
		r.t.Fatalf("the test does not know systemctl %s %s", verb, unit)
	}
}
