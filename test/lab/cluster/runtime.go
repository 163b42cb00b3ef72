//go:build lab

package cluster

import (
	"fmt"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/internal/guests"
)

var (
	// Runtime is this guest's: Containerd or CRIO.
	Runtime = Component(lab.Guest.Runtime)
	// RuntimeFlag names it to berth.
	RuntimeFlag = "--runtime=" + string(Runtime)

	guestRuntime = runtimes[Runtime]
)

// MetricsFlag tells berth where containerd serves its metrics.
const MetricsFlag = "--containerd-metrics=http://127.0.0.1:1338/v1/metrics"

type runtimeSetup struct {
	socket, configFile string
	// settings end in the section on NRI, whose default time limits of 5 s and 2 s are too short under emulation.
	settings string
	// idPrefix comes before a container's id in a pod's status, and pidFile has a place for the id.
	idPrefix, pidFile string
}

var runtimes = map[Component]runtimeSetup{
	Containerd: {
		socket: "/run/containerd/containerd.sock", configFile: "/etc/containerd/config.toml",
		idPrefix: "containerd://", pidFile: "/run/containerd/io.containerd.runtime.v2.task/k8s.io/%s/init.pid",
		settings: fmt.Sprintf(`version = 3
[metrics]
address = '127.0.0.1:1338'
[timeouts]
'io.containerd.timeout.task.state' = '1m'
'io.containerd.timeout.shim.load' = '1m'
'io.containerd.timeout.shim.cleanup' = '1m'
'io.containerd.timeout.shim.shutdown' = '1m'
[plugins.'io.containerd.cri.v1.images']
pinned_images = {sandbox = 'localhost/pause:lab'}
[plugins.'io.containerd.cri.v1.runtime']
# Otherwise NRI plugins see no hugepages.
disable_hugetlb_controller = false
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
SystemdCgroup = %t
[plugins.'io.containerd.nri.v1.nri']
plugin_registration_timeout = '30s'
plugin_request_timeout = '30s'
`, lab.Guest.Systemd),
	},
	CRIO: {
		socket: "/var/run/crio/crio.sock", configFile: "/etc/crio/crio.conf",
		idPrefix: "cri-o://", pidFile: "/run/containers/storage/overlay-containers/%s/userdata/pidfile",
		settings: `[crio]
storage_driver = 'overlay'
[crio.runtime]
# A guest has neither iptables nor nftables.
disable_hostport_mapping = true
[crio.image]
pause_image = 'localhost/pause:lab'
pause_command = ''
[crio.network]
plugin_dirs = ['/usr/lib/cni']
[crio.nri]
nri_plugin_registration_timeout = '30s'
nri_plugin_request_timeout = '30s'
`,
	},
}

func (c *Cluster) importImages() {
	c.once("imported", func() { c.Import(guests.KubernetesDir+"/images.tar", Image, "localhost/pause:lab") })
}

// Import gives the runtime these images, which are all those in an archive in the form of `docker save`.
func (c *Cluster) Import(archive string, images ...string) {
	c.t.Helper()
	if Runtime == Containerd {
		lab.Must(c.t, "ctr", "--namespace=k8s.io", "images", "import", "--local", archive)
		return
	}
	for _, image := range images {
		lab.Must(c.t, "skopeo", "--tmpdir=/tmp", "copy", "docker-archive:"+archive+":"+image,
			"containers-storage:[overlay@/var/lib/containers/storage+/run/containers/storage]"+image)
	}
}
