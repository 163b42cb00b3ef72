package dra

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/topology"
)

func readSlices(text string) (all []*resourceapi.ResourceSlice, warnings []string, err error) {
	err = document.Read(strings.NewReader(text), "f", nil, func(v *document.Value) error {
		slice, err := DecodeSlice(v, func(warning string) { warnings = append(warnings, warning) })
		all = append(all, slice)
		return err
	})
	return all, warnings, err
}

func TestDevicesOfAKubernetesNode(t *testing.T) {
	all, _, err := readSlices(`
- apiVersion: resource.k8s.io/v1
  metadata: {name: gpus}
  spec:
    driver: gpu
    nodeName: a
    pool: {name: a, generation: 2}
    devices:
    - {name: standard, attributes: {resource.kubernetes.io/numaNode: {int: 1}, numaNode: {int: 0}}}
    - {name: list, attributes: {resource.kubernetes.io/numaNode: {ints: [1, 0]}}}
    - {name: address, attributes: {resource.kubernetes.io/pciBusID: {string: "00000000:3B:00.0"}}}
    - {name: pci-0000-3b-00-0}
    - {name: none, attributes: {dra.net/numaNode: {int: -1}}}
    - {name: beyond, attributes: {numa: {int: 99999999999}}}
- {metadata: {name: stale}, spec: {driver: gpu, nodeName: a, pool: {name: a, generation: 1}, devices: [{name: old}]}}
- {metadata: {name: other}, spec: {driver: gpu, nodeName: b, pool: {name: b}, devices: [{name: far}]}}
- apiVersion: resource.k8s.io/v1beta1
  metadata: {name: nics}
  spec:
    driver: nic
    pool: {name: rack}
    perDeviceNodeSelection: true
    devices:
    - {name: far, basic: {nodeName: c}}
    - name: near
      basic:
        attributes: {dra.net/numaNode: {int: 0}}
        nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}
`)
	if err != nil {
		t.Fatal(err)
	}
	m := &topology.Machine{Nodes: []topology.Node{{ID: 0}, {ID: 1}}, PCI: []topology.PCIDevice{{Address: "0000:3b:00.0", Node: new(1)}}}
	var got []string
	for _, d := range Devices(m, all, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"rack": "1"}}}) {
		got = append(got, fmt.Sprintf("%s %s [%s] %s", d.Resource, d.ID, d.Nodes, d.PCI))
	}
	want := []string{
		"gpu a/standard [1] ", "gpu a/list [1] ", "gpu a/address [1] 0000:3b:00.0", "gpu a/pci-0000-3b-00-0 [1] 0000:3b:00.0",
		"gpu a/none [] ", "gpu a/beyond [] ", "nic rack/near [0] ",
	}
	if diff := cmp.Diff(want, got) + cmp.Diff([]string{"a", "b", "c"}, NodeNames(all)); diff != "" {
		t.Error(diff)
	}
}

func TestBadSlices(t *testing.T) {
	const head = "metadata: {name: s}\nspec: {driver: d, nodeName: a, pool: {name: a}, "
	for text, want := range map[string]string{
		head + "devises: []}":                                                 `unknown field "devises"`,
		head + "devices: [{name: a}, {name: a}]}":                             "needs a name of its own",
		head + "devices: [{name: a, capacity: {m: {value: '1e999999999'}}}]}": "beyond the limit",
		"apiVersion: resource.k8s.io/v1alpha3\n" + head + "}":                 "v1beta1",
		"metadata: {name: s}":                                                 "needs a driver",
	} {
		if _, _, err := readSlices(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
	all, warnings, err := readSlices(strings.Replace(head, "name: s", "name: s, uid: u", 1) + "novel: 1, devices: [{name: a}]}")
	if err != nil || len(warnings) != 1 || len(all[0].Spec.Devices) != 1 {
		t.Errorf("a newer cluster's field: %v, %q", err, warnings)
	}
}

func TestContainersUseTheirRequests(t *testing.T) {
	var pod corev1.Pod
	var allocations map[string]*resourceapi.AllocationResult
	if err := yaml.Unmarshal([]byte(`
spec:
  resourceClaims: [{name: own, resourceClaimTemplateName: t}, {name: unneeded, resourceClaimTemplateName: t}, {name: late, resourceClaimName: late}]
  initContainers: [{name: init, resources: {claims: [{name: own}]}}]
  containers: [{name: app, resources: {claims: [{name: own, request: gpu}, {name: late}, {name: unneeded}]}}, {name: old}]
status:
  resourceClaimStatuses: [{name: own, resourceClaimName: own-x}, {name: unneeded}]
  extendedResourceClaimStatus: {resourceClaimName: extended, requestMappings: [{containerName: old, requestName: r0}]}
`), &pod); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal([]byte(`
own-x: {devices: {results: [{request: gpu/big, device: g}, {request: nic, device: nic}, {request: watch, device: w, adminAccess: true}]}}
extended: {devices: {results: [{request: r0, device: e}, {request: r1, device: f}]}}
`), &allocations); err != nil {
		t.Fatal(err)
	}
	claims := Claims(&pod)
	got := Used(claims, func(c *Claim) *resourceapi.AllocationResult { return allocations[c.Name] })
	want := map[string][]Ref{"init": {{Device: "g"}, {Device: "nic"}}, "app": {{Device: "g"}}, "old": {{Device: "e"}}}
	if diff := cmp.Diff(want, got); diff != "" || len(claims) != 3 {
		t.Error(diff, claims)
	}
}

func TestAPCIeRootGivesTheNode(t *testing.T) {
	m := &topology.Machine{Nodes: []topology.Node{{ID: 0}, {ID: 1}}, PCI: []topology.PCIDevice{
		{Address: "0000:03:00.0", Node: new(0), Bridges: []topology.PCIAddress{"0000:00:01.0"}},
		{Address: "0000:83:00.0", Node: new(1), Bridges: []topology.PCIAddress{"0000:80:01.0", "0000:81:00.0"}},
	}}
	for root, want := range map[string]string{"pci0000:00": "0", "pci0000:80": "1", "pci0000:83": "", "pci0001:80": "", "": ""} {
		attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"resource.kubernetes.io/pcieRoot": {StringValue: &root}}
		if got := (Entry{&resourceapi.ResourceSlice{}, &resourceapi.Device{Name: "gpu", Attributes: attributes}}).Locate(m).Nodes; got.String() != want {
			t.Errorf("%q is on %q, want %q", root, got, want)
		}
	}
}
