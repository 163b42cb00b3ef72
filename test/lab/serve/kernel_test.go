//go:build lab

package serve_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

var (
	allCPUs = idset.Of(0, 1, 2, 3, 4, 5, 6, 7)
	node0   = idset.Of(0, 1, 2, 3)
	node1   = idset.Of(4, 5, 6, 7)
)

// expect waits for something that berth does. Unlike lab.Eventually it lets the
// test go on, so that one slow boot shows every fault.
func expect(t *testing.T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	lab.Eventually(t, what, func() error {
		err := check()
		if err != nil && time.Now().After(deadline) {
			t.Errorf("%s: %v", what, err)
			return nil
		}
		return err
	})
}

// process is the first one of a container.
type process struct {
	t    *testing.T
	name string
	pid  int
}

func (p process) cpus() idset.Set { return lab.CPUs(p.t, p.pid) }
func (p process) cgroup() string  { return lab.Cgroup(p.t, p.pid, "cpu") }

func (p process) podCgroup() string { return filepath.Dir(cluster.ContainerCgroup(p.t, p.pid)) }

// view is all that berth sets, as the kernel has it.
func (p process) view() string {
	quota := func(dir string) string { return strings.Fields(lab.Read(p.t, dir+"/cpu.max"))[0] }
	// Under crun a container has two cgroups, and either can throttle it.
	own := slices.Compact([]string{quota(cluster.ContainerCgroup(p.t, p.pid)), quota(p.cgroup())})
	return fmt.Sprintf("cpus=%s mems=%s quota=%s podquota=%s", p.cpus(), lab.MemoryNodes(p.t, p.pid), strings.Join(own, "/"), quota(p.podCgroup()))
}

// differs takes the beginning of a view.
func (p process) differs(want string) error {
	if got := p.view(); !strings.HasPrefix(got+" ", want+" ") {
		return fmt.Errorf("%s has %s, want %s", p.name, got, want)
	}
	return nil
}

// want is for what must hold already, and await for what berth does in its own time.
func (p process) want(format string, args ...any) {
	p.t.Helper()
	if err := p.differs(fmt.Sprintf(format, args...)); err != nil {
		p.t.Error(err)
	}
}

func (p process) await(format string, args ...any) {
	p.t.Helper()
	expect(p.t, p.name, func() error { return p.differs(fmt.Sprintf(format, args...)) })
}

// awaitExclusive returns its CPUs once there are so many, and all of those allowed.
func (p process) awaitExclusive(count int, allowed idset.Set) idset.Set {
	p.t.Helper()
	expect(p.t, p.name, func() error {
		if cpus := p.cpus(); cpus.Len() != count || !cpus.SubsetOf(allowed) {
			return fmt.Errorf("it has CPUs %s, want %d of %s", cpus, count, allowed)
		}
		return nil
	})
	return p.cpus()
}
