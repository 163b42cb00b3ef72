//go:build release && linux

package release

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
)

const resourceAPI = "apis/resource.k8s.io/v1/"

// TestClusterClaims runs the chart's scheduler, with and without allocateClaims, under the chart's account.
func TestClusterClaims(t *testing.T) {
	c := &schedulers{controlPlane: startControlPlane(t, "--feature-gates=DRADeviceBindingConditions=true")}
	c.kubelets = startKubelets(c.controlPlane)
	c.StartControllers("resourceclaim-controller", "garbagecollector")
	c.AddNamespace(namespace)
	c.InstallCRDs()
	for _, class := range []string{"gpu", "nic"} {
		c.Admin.Create(resourceAPI+"deviceclasses", fmt.Sprintf(`{metadata: {name: %s}, spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s.example.com"'}}],
  config: [{opaque: {driver: %[1]s.example.com, parameters: {from: class}}}]}}`, class))
	}
	// That gate is on by default from Kubernetes 1.36, and makes kube-scheduler write a time into allocations.
	const gate = `scheduler.kubeSchedulerArgs=["--leader-elect=false", "--feature-gates=DRADeviceBindingConditions=true"]`
	allocating := c.startReplica(c.installScheduler("allocating", "--set=scheduler.allocateClaims=true", "--set-json", gate,
		"--set-json", `scheduler.config={"clientConnection": {"qps": 1000}}`))
	c.site(t, "burst", "allocating", kinds["joint"], func(s *site) { testClaimBurst(s, allocating) })
	c.site(t, "shared", "allocating", kinds["joint"], testSharedClaim)
	c.site(t, "kubelet", "allocating", kinds["kubelet"], testClaimBesideKubelet)
	c.startReplica(c.installScheduler("following"))
	c.site(t, "followed", "following", kinds["joint"], testFollowedClaims)
}

// addGPUMachines adds machines with four GPUs, and two NICs, on each of two nodes. Each node gives 10 CPUs, and a pod takes 6 of node 0.
// Every other machine's slices give only PCI addresses.
func (s *site) addGPUMachines(count int) {
	config := s.Write(s.name+".yaml", `{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cpuManagerPolicy: static, reservedSystemCPUs: "0,11",
  topologyManagerPolicy: single-numa-node, memoryManagerPolicy: Static, reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}`)
	object, idle := s.Publish("any", "--placement", string(s.kind.placement), "--config", config, "--machine", "sockets=2,cores=22,memory=64Gi,gpus=8,nics=4")
	for i := range count {
		object.Name = s.nextName()
		node := s.kubelets.add(object)
		s.kubelets.with(node.Name, func(m *host) {
			m.kept = true
			check(s.T, m.publish())
		})
		s.addNode(node)
		for driver, class := range map[string]string{"gpu": "03", "nic": "02"} {
			var devices []string
			for _, d := range idle.Machine().PCI {
				place := []string{fmt.Sprintf("resource.kubernetes.io/numaNode: {int: %d}", *d.Node), fmt.Sprintf("resource.kubernetes.io/pciBusID: {string: %q}", d.Address)}[i%2]
				if strings.HasPrefix(d.Class, class) {
					devices = append(devices, fmt.Sprintf("{name: n%d-%d, attributes: {%s, example.com/rail: {int: %d}}}", *d.Node, len(devices), place, len(devices)%2))
				}
			}
			s.Admin.Create(resourceAPI+"resourceslices", fmt.Sprintf("{metadata: {name: %s-%s}, spec: {driver: %[2]s.example.com, nodeName: %[1]s, pool: {name: %[1]s, resourceSliceCount: 1}, devices: [%[3]s]}}",
				node.Name, driver, strings.Join(devices, ", ")))
		}
		s.submit("first-"+node.Name, "6", on(node.Name))
	}
	for _, machine := range s.machines {
		s.awaitRunning("first-" + machine)
	}
	s.Admin.Create(s.draPath("resourceclaimtemplates"), "{metadata: {name: gpu}, spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}}")
}

func (s *site) draPath(resource string) string {
	return resourceAPI + "namespaces/" + s.name + "/" + resource
}

func claiming(claim corev1.PodResourceClaim) option {
	claim.Name = "devices"
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims, pod.Spec.Containers[0].Resources.Claims = []corev1.PodResourceClaim{claim}, []corev1.ResourceClaim{{Name: claim.Name}}
	}
}

var withGPU = claiming(corev1.PodResourceClaim{ResourceClaimTemplateName: new("gpu")})

func hasClaims(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 }

// awaitClaiming waits until so many pods with claims run, and so many are held back.
func (s *site) awaitClaiming(running, held int) (names []string) {
	s.T.Helper()
	eventually(s.T, fmt.Sprint(running, " pods with claims run"), func() error {
		names = s.names(func(pod *corev1.Pod) bool { return isRunning(pod) && hasClaims(pod) })
		if waiting := s.names(isHeldBack); len(names) != running || len(waiting) != held {
			return fmt.Errorf("%d run, and %d are held back", len(names), len(waiting))
		}
		return nil
	})
	return names
}

// away fails if a device is in two claims, or on another machine than its pod. It returns the pods whose CPUs are not on the node of each of their devices.
func (s *site) away(byBerth bool) (names []string) {
	s.T.Helper()
	pods, holders := controlplane.Get[corev1.PodList](s.Admin, s.podsPath()).Items, map[string]string{}
	for _, claim := range controlplane.Get[resourceapi.ResourceClaimList](s.Admin, s.draPath("resourceclaims")).Items {
		a := claim.Status.Allocation
		if a == nil {
			continue
		}
		if (claim.Annotations[allocate.AllocatedKey] != "") != byBerth || !slices.Contains(claim.Finalizers, resourceapi.Finalizer) || len(a.Devices.Config) == 0 {
			s.T.Errorf("not as it should be: %s", toJSON(claim))
		}
		for _, result := range a.Devices.Results {
			device := result.Driver + "/" + result.Pool + "/" + result.Device
			if holders[device] != "" {
				s.T.Errorf("%s is in the claims %s and %s", device, holders[device], claim.Name)
			}
			holders[device] = claim.Name
			for _, user := range claim.Status.ReservedFor {
				i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.UID == user.UID })
				if i < 0 || pods[i].Spec.NodeName != result.Pool {
					s.T.Fatalf("%s has %s, and is not there", user.Name, device)
				}
				s.kubelets.with(result.Pool, func(m *host) {
					if nodes := m.state.Machine().NodesOf(m.state.Grant(placement.PodUID(user.UID)).CPUs()); !strings.HasPrefix(result.Device, fmt.Sprintf("n%s-", nodes)) {
						names = append(names, user.Name)
					}
				})
			}
		}
	}
	return names
}

func (s *site) wantBeside() {
	s.T.Helper()
	if away := s.away(true); len(away) > 0 {
		s.T.Errorf("these are not beside their devices: %q", away)
	}
	s.wantNoRefusal()
}

// testClaimBurst has room for six pods on each machine. With the first free GPU, two of those would lie away from it, and so would a seventh.
func testClaimBurst(s *site, r *replica) {
	const machines, room, pods = 34, 204, 208
	s.addGPUMachines(machines)
	for i := range pods {
		s.submit(fmt.Sprint("pod-", i), "2", withGPU)
	}
	// The extender ends while it has allocated claims whose pods are not bound yet.
	eventually(s.T, "claims are being allocated", func() error {
		if !slices.ContainsFunc(controlplane.Get[resourceapi.ResourceClaimList](s.Admin, s.draPath("resourceclaims")).Items, func(claim resourceapi.ResourceClaim) bool {
			return claim.Status.Allocation != nil
		}) {
			return errors.New("none is")
		}
		return nil
	})
	r.extender.Restart()
	s.T.Logf("%d pods were not bound at the restart", len(s.names(func(pod *corev1.Pod) bool { return !isBound(pod) })))
	running := s.awaitClaiming(room, pods-room)
	s.wantBeside()

	plan, err := s.Command(controlplane.Program(s.T, "kubectl-berth"), "plan", "-n", s.name, "-f", s.Write("one.json", `{"kind": "Pod", `+toJSON(s.pod("one", "100m", withGPU))[1:])).CombinedOutput()
	if want := fmt.Sprint(" ", 8*machines-room, " would fit now"); err != nil && !errors.As(err, new(*exec.ExitError)) || !strings.Contains(string(plan), want) {
		s.T.Errorf("kubectl berth plan, which should say%s: %v\n%s", want, err, plan)
	}

	for _, name := range running[:pods-room] {
		s.remove(name)
	}
	s.awaitClaiming(room, 0)
	eventually(s.T, "the claims of the deleted pods go", func() error {
		if claims := controlplane.Get[resourceapi.ResourceClaimList](s.Admin, s.draPath("resourceclaims")).Items; len(claims) != room {
			return fmt.Errorf("there are %d", len(claims))
		}
		return nil
	})
	s.wantBeside()
}

func testSharedClaim(s *site) {
	s.addGPUMachines(2)
	s.Admin.Create(s.draPath("resourceclaims"), `{metadata: {name: pair}, spec: {devices: {constraints: [{matchAttribute: example.com/rail}],
  requests: [{name: gpu, exactly: {deviceClassName: gpu}}, {name: nic, firstAvailable: [{name: many, deviceClassName: nic, count: 3}, {name: one, deviceClassName: nic}]}]}}}`)
	for _, name := range []string{"a", "b"} {
		s.submit(name, "2", claiming(corev1.PodResourceClaim{ResourceClaimName: new("pair")}))
	}
	s.awaitClaiming(2, 0)
	s.wantBeside()
	s.remove("a")
	s.remove("b")
	eventually(s.T, "the claim is freed", func() error {
		if claim := controlplane.Get[resourceapi.ResourceClaim](s.Admin, s.draPath("resourceclaims/pair")); claim.Status.Allocation != nil {
			return errors.New("it is not")
		}
		return nil
	})
	check(s.T, s.Admin.Call(http.MethodDelete, s.draPath("resourceclaims/pair"), "", nil))
}

func testClaimBesideKubelet(s *site) {
	s.addGPUMachines(1)
	s.run("wide", "6", withGPU)
	s.run("narrow", "4", withGPU)
	s.wantBeside()
}

// testFollowedClaims has kube-scheduler give out the four GPUs of node 0 first, where only two pods fit.
func testFollowedClaims(s *site) {
	s.addGPUMachines(1)
	for i := range 6 {
		s.run(fmt.Sprint("pod-", i), "2", withGPU)
	}
	if away := s.away(false); !slices.Equal(away, []string{"pod-2", "pod-3"}) {
		s.T.Errorf("these are not beside their devices: %q", away)
	}
	s.wantNoRefusal()
}
