//go:build lab

package cluster

import (
	"errors"
	"strings"

	"github.com/berth/berth/test/lab"
)

const podsCgroup = "/sys/fs/cgroup/kubepods"

// CutPower kills the kubelet, the runtime and every pod's processes, and keeps all files.
// The control plane stands for another machine, and stays up. It needs the cgroupfs driver.
func (c *Cluster) CutPower() {
	c.t.Helper()
	c.Kill(Kubelet)
	c.Kill(Containerd)
	lab.Write(c.t, podsCgroup+"/cgroup.kill", "1")
	lab.Eventually(c.t, "the end of all containers", func() error {
		if !strings.Contains(lab.Read(c.t, podsCgroup+"/cgroup.events"), "populated 0") {
			return errors.New("some still run")
		}
		return nil
	})
}
