package daemon_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

const oneNode = "topologyManagerPolicy: single-numa-node\n"

// promised books CPUs, a gibibyte on a node and any NICs for a pod's one container.
func promised(p *corev1.Pod, cpus string, node int, nic ...placement.DeviceID) *corev1.Pod {
	booked := placement.ContainerGrant{
		CPUs: must(idset.Parse(cpus)), MemoryNodes: idset.Of(node), Memory: []placement.Block{{Resource: placement.Memory, Node: node, Bytes: 1 << 30}},
	}
	if len(nic) > 0 {
		booked.Devices = decide.Devices{nics: nic}
	}
	p.Annotations[decide.PromiseKey] = decide.Promise{booked}.String()
	return p
}

// Node 0 has 6 CPUs, and node 1 has 8. The scheduler has put 5 and 3 on node 1, and 6 on node 0.
func TestPromisesLeaveRoomInAnyOrder(t *testing.T) {
	for _, kept := range []bool{false, true} {
		t.Run(fmt.Sprint(kept), func(t *testing.T) {
			r := newRig(t).withAPI()
			r.configure(oneNode)
			r.start()
			first, second, third := promised(wants("a", "app:cpu=5"), "8-12", 1), promised(wants("b", "app:cpu=3"), "13-15", 1), promised(wants("c", "app:cpu=6"), "2-7", 0)
			if !kept {
				first.Annotations, second.Annotations = nil, nil
			}
			a, b := r.Run(first).Container("app"), r.Run(second).Container("app")
			c, err := r.Sandbox(third).Create("app", runtimetest.Creation{})
			if !kept {
				if err == nil {
					t.Error("a free search leaves room too, so the promises show nothing")
				}
				return
			}
			r.check(err)
			c.Start()
			r.want(a, "cpus=8-12 mems=1")
			r.want(b, "cpus=13-15 mems=1")
			r.want(c, "cpus=2-7 mems=0")
		})
	}
}

// The scheduler has promised a deleted pod's room to one pod, and the rest to the next.
func TestAPromiseTakesADeletedPodsRoom(t *testing.T) {
	for name, devices := range map[string][]placement.DeviceID{"at creation": nil, "at admission": {"1-3"}} {
		t.Run(name, func(t *testing.T) {
			r := newChooserRig(t, 34).begin()
			old := r.launch(wants("old", "app:cpu=8"))
			r.API.Delete(old.Pod)
			r.kubelet.Forget(old.Pod)
			first := r.launch(promised(wants("a", "app:cpu=2"+strings.Repeat(",nic=1", len(devices))), "8-9", 1, devices...))
			r.want(first.Container("app"), "cpus=8-9 mems=1")
			r.want(r.launch(promised(wants("b", "app:cpu=6"), "2-7", 0)).Container("app"), "cpus=2-7 mems=0")
		})
	}
}

func TestAForgedPromiseChangesNothing(t *testing.T) {
	r := newRig(t).withAPI()
	r.configure(oneNode)
	other := r.start().Run(promised(wants("other", "app:cpu=2"), "14-15", 1)).Container("app")
	place := func(p *corev1.Pod) string {
		s := r.Run(p)
		defer r.awaitMetric("berth_pods", 1)
		defer s.Remove()
		return view(s.Container("app"))
	}
	want := place(wants("plain", "app:cpu=2"))
	forged := map[string]*corev1.Pod{
		"reserved": promised(wants("", "app:cpu=2"), "0-1", 0), "held": promised(wants("", "app:cpu=2"), "14-15", 1),
		"wide": promised(wants("", "app:cpu=2"), "7-8", 1), "remote-memory": promised(wants("", "app:cpu=2"), "8-9", 0),
		"too-few": promised(wants("", "app:cpu=2"), "8", 1), "absent": promised(wants("", "app:cpu=2"), "100-101", 7),
		"garbled": wants("", "app:cpu=2"), "huge": promised(wants("", "app:cpu=2"), "8-9", 1),
	}
	forged["garbled"].Annotations[decide.PromiseKey] = `[{"cpus": "9-`
	forged["huge"].Annotations[decide.PromiseKey] += strings.Repeat(" ", 1<<16)
	for name, p := range forged {
		if p.Name = name; place(p) != want {
			t.Errorf("the promise %s moved its pod from %s", name, want)
		}
	}
	r.want(other, "cpus=14-15 mems=1")
	if log := r.log.String(); strings.Count(log, "cannot read what the scheduler has booked") != 2 || strings.Contains(log, "settle for less") {
		t.Error("only the garbled and the huge promise are to be logged, and none is a shortfall")
	}
}

func TestPromisesGuideTheChoiceOfDevices(t *testing.T) {
	r := newChooserRig(t, 34).begin()
	pods := []*corev1.Pod{
		promised(wants("a", "app:cpu=5,nic=1"), "8-12", 1, "1-3"), promised(wants("b", "app:cpu=3,nic=1"), "13-15", 1, "1-2"),
		// Its NIC is another's, and lies far from its CPUs.
		promised(wants("forged", "app:cpu=2,nic=1"), "0-1", 0, "1-3"), promised(wants("c", "app:cpu=4,nic=2"), "4-7", 0, "0-2", "0-3"),
	}
	for _, p := range pods {
		r.admit(p)
	}
	var got []string
	for _, p := range slices.Backward(pods) {
		got = append(got, fmt.Sprint(cpusOf(r.run(p).Container("app")), r.kubelet.Given(p, "app", nics)))
	}
	if want := []string{"4-7 [0-2 0-3]", "2-3 [0-0]", "13-15 [1-2]", "8-12 [1-3]"}; !slices.Equal(got, want) {
		t.Errorf("the pods have %q, want %q", got, want)
	}
}
