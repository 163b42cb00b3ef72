package daemon_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/topology"
)

// serveClaims has a device "far" on node 1, "vf" at a PCI address, and "racked" on node 1 in a slice of several machines.
// Each claim is allocated the device that it is named after, unless gate has answered. No slice is listed while wiped is set.
func (r *rig) serveClaims(version string, gate func(http.ResponseWriter, *http.Request) (answered bool)) (wiped *atomic.Bool) {
	wiped = new(atomic.Bool)
	layout := `{"name": %q, "attributes": {"resource.kubernetes.io/%s}}`
	if version == "v1beta1" {
		layout = `{"name": %q, "basic": {"attributes": {"resource.kubernetes.io/%s}}}`
	}
	here := fmt.Sprintf(`"nodeName": %q`, runtimetest.NodeName)
	devices := fmt.Sprintf(layout, "far", `numaNode": {"int": 1}`) + "," + fmt.Sprintf(layout, "vf", `pciBusID": {"string": "0000:81:00.1"}`)
	r.API.Mux.HandleFunc("GET /apis/resource.k8s.io/"+version+"/resourceslices", func(w http.ResponseWriter, request *http.Request) {
		const slice = `{"metadata": {"name": "s", "uid": "u"}, "spec": {"driver": "example.com", %s, "pool": {"name": "p"}, "novel": 1, "devices": [%s]}}`
		items, known := map[string]string{
			"spec.nodeName=" + runtimetest.NodeName: fmt.Sprintf(slice, here, devices),
			"spec.driver=example.com,spec.nodeName=": fmt.Sprintf(slice, `"perDeviceNodeSelection": true`,
				strings.Replace(fmt.Sprintf(layout, "racked", `numaNode": {"int": 1}`), `"attributes"`, here+`, "attributes"`, 1)),
		}[request.URL.Query().Get("fieldSelector")]
		if !known {
			r.t.Errorf("berth asks for %s", request.URL)
		} else if wiped.Load() {
			items = ""
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "resource.k8s.io/%s", "kind": "ResourceSliceList", "metadata": {}, "items": [%s]}`, version, items)
	})
	r.API.Mux.HandleFunc("GET /apis/resource.k8s.io/"+version+"/namespaces/default/resourceclaims/{name}", func(w http.ResponseWriter, request *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); gate == nil || !gate(w, request) {
			fmt.Fprintf(w, `{"status": {"allocation": {"devices": {"results": [{"request": "r", "driver": "example.com", "pool": "p", "device": %q}]}}}}`,
				request.PathValue("name"))
		}
	})
	return wiped
}

func claiming(p *corev1.Pod, claim string) *corev1.Pod {
	p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: &claim}}
	p.Spec.Containers[0].Resources.Claims = []corev1.ResourceClaim{{Name: "device"}}
	return p
}

// runClaiming returns once the daemon has had its say on the claim, however slow the test's machine is.
func (r *rig) runClaiming(name, amounts, claim, logged string) *runtimetest.Container {
	r.t.Helper()
	p := claiming(wants(name, "app:"+amounts), claim)
	r.API.Put(p)
	r.awaitLog(logged)
	return r.Run(p).Container("app")
}

func TestPodsLieBesideTheirClaims(t *testing.T) {
	for _, version := range []string{"v1", "v1beta2", "v1beta1"} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t).withAPI()
			r.serveClaims(version, nil)
			r.configure(oneNode)
			r.start()
			r.want(r.runClaiming("a", "cpu=2", "far", "default/a container=app"), "cpus=8-9 mems=1")
			r.want(r.runClaiming("b", "cpu=2", "vf", "default/b container=app"), "cpus=2-3 mems=0")
			r.awaitLog("no slice gives a node for some claimed devices")

			machine, _, _ := r.Host.Machine()
			grown := *machine
			grown.PCI = []topology.PCIDevice{{Address: "0000:81:00.1", Node: new(1)}}
			r.Host.SetMachine(&grown)
			r.want(r.runClaiming("c", "cpu=4", "vf", "default/c container=app"), "cpus=10-13 mems=1")

			// Even a strict policy does not refuse a pod for its claim.
			r.want(r.runClaiming("d", "cpu=4", "far", "default/d container=app"), "cpus=4-7 mems=0")
			r.awaitTrue("the pod is told", func() bool {
				conditions, _ := r.API.Told("d")
				return len(conditions) == 1 && conditions[0].Reason == string(decide.AwayFromClaim)
			})
		})
	}
}

func TestADeviceInASliceOfSeveralMachines(t *testing.T) {
	r := newRig(t).withAPI()
	r.serveClaims("v1", nil)
	r.want(r.start().runClaiming("a", "cpu=2", "racked", "found claimed devices"), "cpus=8-9 mems=1")
}

func TestADeviceThatIsNotListedIsLookedForAgain(t *testing.T) {
	r := newRig(t).withAPI()
	wiped := r.serveClaims("v1", nil)
	wiped.Store(true)
	p := claiming(wants("a", "app:cpu=2"), "far")
	r.start().API.Put(p)
	r.awaitLog("no ResourceSlice lists example.com p/far")
	wiped.Store(false)
	r.want(r.Run(p).Container("app"), "cpus=8-9 mems=1")

	r.runClaiming("b", "cpu=2", "unlisted", "no ResourceSlice lists example.com p/unlisted")
	r.awaitLog("cannot tell where a pod's claimed devices lie")
}

func TestRightsThatComeLateAreUsed(t *testing.T) {
	r := newRig(t).withAPI()
	var granted atomic.Bool
	r.serveClaims("v1", func(w http.ResponseWriter, _ *http.Request) bool {
		denied := !granted.Load()
		if denied {
			w.WriteHeader(http.StatusForbidden)
		}
		return denied
	})
	p := claiming(wants("a", "app:cpu=2"), "far")
	r.start().API.Put(p)
	r.awaitLog("cannot read resource claims")
	granted.Store(true)
	r.want(r.Run(p).Container("app"), "cpus=8-9 mems=1")
}

func TestClaimsGuideTheChoiceOfDevices(t *testing.T) {
	r := newChooserRig(t, 34)
	r.serveClaims("v1", nil)
	p := claiming(wants("a", "app:cpu=2,nic=1"), "far")
	r.begin().API.Put(p)
	r.awaitLog("found claimed devices")
	r.admit(p)
	if got := fmt.Sprint(cpusOf(r.run(p).Container("app")), r.kubelet.Given(p, "app", nics)); got != "8-9 [1-0]" {
		t.Errorf("the pod has %s", got)
	}
}

func TestAClaimThatIsAllocatedLate(t *testing.T) {
	r := newRig(t).withAPI()
	var asked atomic.Int32
	r.serveClaims("v1", func(w http.ResponseWriter, _ *http.Request) bool {
		early := asked.Add(1) < 3
		if early {
			fmt.Fprint(w, "{}")
		}
		return early
	})
	r.want(r.start().runClaiming("a", "cpu=2", "far", "found claimed devices"), "cpus=8-9 mems=1")
}

func TestClaimsThatCannotBeReadStopNothing(t *testing.T) {
	const once, each = "cannot read resource claims", "cannot tell where a pod's claimed devices lie"
	failWith := func(status int) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, _ *http.Request) bool {
			http.Error(w, http.StatusText(status), status)
			return true
		}
	}
	for name, c := range map[string]struct {
		version string
		gate    func(http.ResponseWriter, *http.Request) bool
		warning string
		times   int
	}{
		"no such API": {"v9", nil, once, 1},
		"no rights":   {"v1", failWith(http.StatusForbidden), once, 1},
		"a failure":   {"v1", failWith(http.StatusInternalServerError), each, 2},
		"no answer": {"v1", func(_ http.ResponseWriter, request *http.Request) bool {
			<-request.Context().Done()
			return true
		}, each, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).withAPI()
			r.serveClaims(c.version, c.gate)
			r.configure(oneNode)
			r.start()
			r.want(r.Run(claiming(wants("a", "app:cpu=2"), "far")).Container("app"), "cpus=2-3 mems=0")
			r.want(r.Run(claiming(wants("b", "app:cpu=2"), "far")).Container("app"), "cpus=4-5 mems=0")
			if r.awaitLog(c.warning); strings.Count(r.log.String(), c.warning) != c.times {
				t.Errorf("want %q logged %d times", c.warning, c.times)
			}
		})
	}
}
