package roster

import (
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

func TestABookedUnitOfACountIsLetGo(t *testing.T) {
	const kvm = "devices.kubevirt.io/kvm"
	s, sandbox := newScene(t), sandboxOf("s", resources(2, 1))
	app := spec("app", placement.App, 2)
	app.Requests[nic], app.Requests[kvm] = 1, 1
	p := s.AddPod(sandbox, s.terms.Now)
	p.SetManifest(manifest(app))
	p.Devices = podresources.Chosen{"app": {{Resource: nic, ID: "far"}}}
	s.create(sandbox, "app", resources(2, 1))

	earlier := *p.Grant
	earlier.Request = decide.CloneRequest(earlier.Request)
	earlier.Request.Containers[0].FixedDevices[kvm] = []placement.DeviceID{"kvm7"}
	earlier.Containers = []placement.ContainerGrant{earlier.Containers[0]}
	earlier.Containers[0].Devices = earlier.Request.Containers[0].FixedDevices
	if err := s.state.Apply(placement.Change{Pod: p.UID, Grant: &earlier}); err != nil {
		t.Fatal(err)
	}
	change, err := decide.New(decide.Joint, nil).Fill(s.state, p.Order(s.state, s.terms, nil))
	if err != nil || change.Grant == nil {
		t.Fatalf("got %+v, %v", change, err)
	}
	if got := change.Grant.Containers[0]; len(got.Devices[kvm]) != 0 || len(got.Devices[nic]) != 1 || !got.CPUs.Equal(earlier.CPUs()) || change.Grant.Shortfall != nil {
		t.Errorf("got %+v", change.Grant)
	}
}
