package daemon_test

import (
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/topology"
)

func TestObservingChangesNothing(t *testing.T) {
	for name, arrange := range map[string]func(*daemon.Options){
		"asked":     func(o *daemon.Options) { o.Observe = true },
		"no config": func(o *daemon.Options) { o.Configs = nil },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).withAPI().checking()
			arrange(&r.options)
			r.options.Steer = func(idset.Set) ([]string, error) { t.Error("interrupts were steered"); return nil, nil }
			early := r.app("early", "cpu=2,memory=1Gi")
			r.start()
			late := r.Run(pod("late", "app:cpu=2,memory=1Gi"))
			r.app("huge", "cpu=12,memory=1Gi", "berth/topology-policy=single-numa-node")
			r.check(late.Container("app").Resize("cpu=3,memory=1Gi"))
			for _, line := range []string{`"would adopt" pod=default/early`, `"would update" pod=default/early`, `"would pin" pod=default/late`, `"would refuse" pod=default/huge`} {
				r.awaitLog(line)
			}
			r.awaitChecks()
			r.want(early, "cpus=0-15 mems=0-1 quota=200000")
			r.want(late.Container("app"), "cpus=0-15 mems=0-1 quota=300000")
			r.awaitMetric("berth_enforcing", 0)
			conditions, events := r.API.Told("huge")
			if _, err := os.Stat(r.options.StateDir); err == nil || r.Counts().Updates+len(conditions)+len(events) > 0 || r.Host.Read(late.Cgroup).Quota != 300000 {
				t.Errorf("something changed: state folder %v, %+v, %v, %v, pod cgroup %v", err, r.Counts(), conditions, events, r.Host.Read(late.Cgroup))
			}
		})
	}
}

func TestReload(t *testing.T) {
	r := newRig(t).checking().start()
	web, db := r.app("web", ""), r.Run(pod("db", "app:cpu=2,memory=1Gi"))

	r.configure("cpuManagerPolicy: statiic\n")
	r.awaitMetric(`berth_config_reloads_total{result="rejected"}`, 1)
	r.awaitLog("statiic")
	next := r.Run(pod("next", "app:cpu=2,memory=1Gi"))
	r.want(next.Container("app"), "cpus=4-5")
	next.Remove()

	r.write(r.options.Configs[0], strings.Replace(testConfig, "0-1", "0-3", 1)+"cpuManagerPolicyOptions: {strict-cpu-reservation: true}\n")
	r.await(web, "cpus=4-15")
	r.awaitLog("a grant conflicts")
	r.awaitMetric("berth_conflicts", 1)
	r.want(db.Container("app"), "cpus=2-3")

	must(r.manager().Mend(t.Context(), kube.Identity(db.Pod).UID))
	r.await(db.Container("app"), "cpus=4-5 mems=0")
	r.await(web, "cpus=6-15")
}

func TestHangupReloads(t *testing.T) {
	r, hangups := newRig(t), make(chan os.Signal)
	r.options.Reload = hangups
	r.start()
	hangups <- syscall.SIGHUP
	r.awaitMetric(`berth_config_reloads_total{result="applied"}`, 1)
}

func TestKubeletConfigIsNoConfigToEnforce(t *testing.T) {
	r := newRig(t)
	r.write(r.options.Configs[0], kubeletHead)
	if err := daemon.Run(t.Context(), r.options); err == nil || !strings.Contains(err.Error(), "a config of its own") {
		t.Errorf("the daemon ended with %v", err)
	}
}

const kubeletHead = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

func TestKubeletConfigIsCompared(t *testing.T) {
	r := newRig(t).withKubelet().checking()
	r.write(r.options.KubeletConfigs[0], kubeletHead+"reservedSystemCPUs: 0-1\ntopologyManagerPolicy: best-effort\nevictionHard: {memory.available: 1Gi}\n")
	r.start().awaitChecks()
	if log := r.log.String(); strings.Contains(log, "kubeletConfig=") || strings.Contains(log, "cannot compare") {
		t.Errorf("berth warns of a kubelet that agrees with it")
	}
	r.write(r.options.KubeletConfigs[0], kubeletHead+"reservedSystemCPUs: \"0\"\n")
	for _, warning := range []string{"berth reserves CPUs", "eviction threshold come to 100Mi", "topologyManagerPolicy is none"} {
		r.awaitLog(warning)
	}
}

// without returns a machine on which a core is offline.
func without(whole *topology.Machine, core idset.Set) *topology.Machine {
	m := *whole
	shrink := func(groups []idset.Set) (rest []idset.Set) {
		for _, group := range groups {
			if group = group.Minus(core); !group.IsZero() {
				rest = append(rest, group)
			}
		}
		return rest
	}
	m.CPUs, m.Cores, m.Sockets, m.L3 = m.CPUs.Minus(core), shrink(m.Cores), shrink(m.Sockets), shrink(m.L3)
	m.Nodes = append([]topology.Node(nil), m.Nodes...)
	for i := range m.Nodes {
		m.Nodes[i].CPUs = m.Nodes[i].CPUs.Minus(core)
	}
	return &m
}

func TestHotplug(t *testing.T) {
	r := newRig(t).checking().start()
	web, db := r.app("web", ""), r.Run(pod("db", "app:cpu=4,memory=1Gi"))
	whole, _, _ := r.Host.Machine()
	// Version 1 takes the CPUs out of every cpuset for good.
	r.check(r.Host.Write(db.Cgroup, runtimetest.Settings{CPUs: "0-1,4-15"}))
	r.Host.SetMachine(without(whole, idset.Of(2, 3)))
	r.await(db.Container("app"), "cpus=4-7 mems=0")
	r.await(web, "cpus=0-1,8-15")
	r.Host.SetMachine(whole)
	r.await(web, "cpus=0-3,8-15")
	r.want(db.Container("app"), "cpus=4-7")
	if cpus := r.Host.Read(db.Cgroup).CPUs; cpus != "0-15" {
		t.Errorf("the pod's cgroup has CPUs %s", cpus)
	}
}

func TestInterruptsFollowTheGrants(t *testing.T) {
	r := newRig(t)
	var steered atomic.Value
	r.options.Steer = func(cpus idset.Set) ([]string, error) { steered.Store(cpus.String()); return []string{"27"}, nil }
	r.start()
	db := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	r.awaitTrue("they keep off db", func() bool { return steered.Load() == "2-3" })
	db.Remove()
	r.awaitTrue("they may go anywhere", func() bool { return steered.Load() == "" })
	if count := strings.Count(r.log.String(), "interrupts=[27]"); count != 1 {
		t.Errorf("an interrupt that stays is logged %d times", count)
	}
}

func TestAnotherProcessSharesTheBooks(t *testing.T) {
	r := newRig(t)
	r.options.PollInterval = often
	r.start()
	web, db := r.app("web", ""), r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	other := r.manager()
	if cpus := must(other.Assignment(kube.Identity(db.Pod).UID, "app")).CPUs; cpus.String() != "2-3" {
		t.Errorf("the books give db CPUs %s", cpus)
	}
	// The daemon is at rest, and has only its glance to notice by.
	request := must(kube.Request(pod("job", "app:cpu=2,memory=1Gi")))
	must(other.Admit(t.Context(), request))
	r.await(web, "cpus=0-1,6-15")

	// Releasing a pod that runs does not hand its CPUs to another.
	r.check(other.Release(kube.Identity(db.Pod).UID))
	if next := r.app("next", "cpu=2,memory=1Gi"); cpusOf(next).Overlaps(idset.Of(2, 3)) {
		t.Errorf("the next pod has %s", view(next))
	}
	r.want(db.Container("app"), "cpus=2-3")
}

func TestGauges(t *testing.T) {
	r := newRig(t).start()
	r.app("db", "cpu=2,memory=1Gi")
	for series, want := range map[string]float64{
		"berth_admissions_total": 1, "berth_create_duration_seconds_count": 1, "berth_shared_cpus": 14, "berth_enforcing": 1,
		"berth_runtime_connected": 1, "berth_misaligned_containers": 0,
		`berth_free{numa_node="0",resource="cpu"}`: 4, `berth_free{numa_node="0",resource="memory"}`: 5632 << 20,
		`berth_largest_free{numa_node="1",resource="cpu"}`: 8,
	} {
		r.awaitMetric(series, want)
	}
}
