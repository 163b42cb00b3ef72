//go:build lab

package audit_test

import (
	"path/filepath"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/inspect/audit"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/audit/audittest"
	"github.com/berth/berth/topology"
)

func fileFlag(t *testing.T, flag, content string) string {
	path := filepath.Join(t.TempDir(), "file.yaml")
	lab.Write(t, path, content)
	return flag + "=" + path
}

func TestAuditFindsAChangedMachine(t *testing.T) {
	db := startJob(t, "--cpus=2 --memory=64Mi --hugepages=2Mi=8Mi")
	lab.SetOnline(t, 5, false)
	lab.Set(t, "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", "2")
	db.expect(audit.Kind(placement.OfflineCPUs), audit.Kind(placement.OverbookedMemory))
}

func TestAuditFindsAChangedPolicy(t *testing.T) {
	db := startJob(t, "--cpus=2")
	config := fileFlag(t, "--config", `{apiVersion: berth/v1, kind: Config, reservedSystemCPUs: "0-4,6-7",
  cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}}`)
	audittest.Expect(t, []string{db.stateFlag, config}, audit.Kind(placement.ReservedCPUs), audit.Kind(placement.EmptySharedPool))
}

func TestAuditFindsLostHardware(t *testing.T) {
	// The books are written as if the machine once had a third node, and two devices on it.
	machine, _, err := topology.Load("sockets=3,nodes=3,cores=3,memory=3Gi")
	if err != nil {
		t.Fatal(err)
	}
	const nic = "example.com/nic"
	node := machine.NodesOf(machine.Nodes[2].CPUs)
	dir := filepath.Join(t.TempDir(), "state")
	manager, err := berth.Start(berth.Options{
		Machine: machine, Policy: placement.DefaultPolicy(), StateDir: dir,
		Devices: []placement.Device{{Resource: nic, ID: "gone", Nodes: node}, {Resource: nic, ID: "sick", Nodes: node}},
	}, berth.Inventory{})
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Stop()
	_, err = manager.Admit(t.Context(), placement.Request{UID: "upf", QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: 500, placement.Memory: 1 << 20, nic: 2}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	devices := fileFlag(t, "--devices", "[{resource: "+nic+", id: sick, numaNodes: [0], healthy: false}]")
	audittest.Expect(t, []string{"--state-dir=" + dir, devices},
		audit.Kind(placement.MissingMemory), audit.Kind(placement.MissingDevice), audit.Kind(placement.UnhealthyDevice))
}
