package kube_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	kubeletHead = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	berthHead   = "apiVersion: berth/v1\nkind: Config\n"
	static      = "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\n"
)

func testMachine(tb testing.TB) *topology.Machine {
	tb.Helper()
	m, _, err := topology.Load("sockets=2,cores=8,threads=2,memory=16Gi")
	if err != nil {
		tb.Fatal(err)
	}
	m.PCI = []topology.PCIDevice{{Address: "0000:3b:00.0", Node: new(1)}}
	return m
}

func write(tb testing.TB, folder, name, text string) string {
	tb.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

func load(t *testing.T, text string) (*kube.Config, error) {
	t.Helper()
	return kube.LoadConfig(write(t, t.TempDir(), "c.yaml", text))
}

func policyOf(t *testing.T, paths ...string) placement.Policy {
	t.Helper()
	config, err := kube.LoadConfig(paths...)
	if err != nil {
		t.Fatal(err)
	}
	policy, _, err := config.Policy(testMachine(t))
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestPolicies(t *testing.T) {
	kubelet := placement.Policy{CPU: "none", Memory: "None", Topology: "none", Scope: "container", MaxPods: 110, ReservedBytes: 100 << 20}
	for text, edit := range map[string]func(p *placement.Policy){
		kubeletHead + "maxPods: 0\ncpuManagerPolicy: ''\naddress: x": func(*placement.Policy) {},
		berthHead: func(p *placement.Policy) { *p = placement.DefaultPolicy() },
		berthHead + "separateWideMemory: true\nhomes: true": func(p *placement.Policy) {
			*p = placement.DefaultPolicy()
			p.SeparateWideMemory, p.Homes = true, true
		},
		kubeletHead + "podsPerCore: 2": func(p *placement.Policy) { p.MaxPods = 32 },
		kubeletHead + "kubeReserved: {cpu: '1.0004', memory: 1Gi, pid: '9'}\nsystemReserved: {cpu: 500m}": func(p *placement.Policy) {
			p.ReservedMilliCPU, p.ReservedBytes = 1500, gi+100<<20
		},
		kubeletHead + static + "kubeReserved: {cpu: '4'}": func(p *placement.Policy) { p.CPU, p.ReservedCPUs = "static", idset.Of(0) },
		// 5% in single precision is a little over a twentieth.
		kubeletHead + "evictionHard: {memory.available: 5%}":   func(p *placement.Policy) { p.ReservedBytes = 858993472 },
		kubeletHead + "evictionHard: {memory.available: 100%}": func(p *placement.Policy) { p.ReservedBytes = 0 },
		kubeletHead + "evictionHard: {}":                       func(p *placement.Policy) { p.ReservedBytes = 0 },

		kubeletHead + "evictionHard: {nodefs.available: 5%}\nmergeDefaultEvictionSettings: true": func(*placement.Policy) {},
		kubeletHead + "reservedMemory: [{numaNode: 7, limits: {memory: 1Gi}}]":                   func(*placement.Policy) {},

		`{"kubeletconfig": {"maxPods": 9}}`:                           func(p *placement.Policy) { p.MaxPods = 9 },
		"kind: InitConfiguration\n---\n" + kubeletHead + "maxPods: 9": func(p *placement.Policy) { p.MaxPods = 9 },
		"kind: ConfigMap\ndata:\n  kubelet: |\n    " + strings.ReplaceAll(kubeletHead, "\n", "\n    ") + "maxPods: 9": func(p *placement.Policy) {
			p.MaxPods = 9
		},
	} {
		want := kubelet
		edit(&want)
		if diff := cmp.Diff(want, policyOf(t, write(t, t.TempDir(), "c", text))); diff != "" {
			t.Errorf("%s\n%s", text, diff)
		}
	}
}

func TestDropInsMergeInOrder(t *testing.T) {
	folder := t.TempDir()
	main := write(t, folder, "config.yaml", kubeletHead+static+"maxPods: 5\nkubeReserved: {memory: 1Gi}\n"+
		"cpuManagerPolicyOptions: {full-pcpus-only: 'true', misspelt: x}")
	late := write(t, folder, "20.conf", kubeletHead+"topologyManagerPolicy: restricted\nmaxPods: null\ncpuManagerPolicyOptions: {misspelt: null}")
	early := write(t, folder, "10.conf", kubeletHead+"topologyManagerPolicy: best-effort\nevictionHard: {nodefs.available: 5%}")
	write(t, folder, "30.conf.bak", "not: [read")
	want := placement.Policy{
		CPU: "static", Memory: "None", Topology: "restricted", Scope: "container", MaxPods: 110,
		ReservedCPUs: idset.Of(0), ReservedBytes: gi + 100<<20, CPUOptions: placement.CPUOptions{FullPCPUsOnly: true},
	}
	for _, paths := range [][]string{{folder}, {main, early, late}} {
		if diff := cmp.Diff(want, policyOf(t, paths...)); diff != "" {
			t.Errorf("%v\n%s", paths, diff)
		}
	}
}

func TestConfigsThatNobodyTakes(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "holds no KubeletConfiguration",
		"cpuManagerPolicy: static":      "needs `apiVersion",
		"kind: Config\napiVersion: v1":  "want berth/v1",
		berthHead + "---\n" + berthHead: "a second config",

		berthHead + "cpuManagerPolicy: statiic":                         `c.yaml:3: cpuManagerPolicy: unknown CPU policy "statiic" (did you mean "static"?); valid: none, static`,
		berthHead + "address: x":                                        `unknown field "address"`,
		berthHead + "maxPods: -1":                                       "want a whole number",
		berthHead + "cpuManagerPolicyOptions: {full-cpus-only: true}":   `did you mean "full-pcpus-only"`,
		berthHead + "cpuManagerPolicyOptions: {full-pcpus-only: 'yes'}": `want "true" or "false"`,
		berthHead + "kubeReserved: {hugepages-1Gi: 1Gi}":                "unknown resource to reserve",
		berthHead + "kubeReserved: {cpu: -1}":                           "negative",
		berthHead + "kubeReserved: {memory: 1e30}":                      "above the limit",
		berthHead + "evictionHard: {memory.available: 101%}":            "from 0% to 100%",
		berthHead + "evictionHard: {memory.availabel: 1Gi}":             `did you mean "memory.available"`,
		berthHead + "reservedMemory: [{node: 1}]":                       `did you mean "numaNode"`,
		berthHead + "reservedMemory: [{limits: {cpu: 1}}]":              "unknown kind of memory",
		berthHead + "allowedAnnotations: {a: [berth/cores=hole]}":       `did you mean "whole"`,

		berthHead + "chooseDevices: [nic]":                                     "such as example.com/gpu",
		berthHead + "chooseDevices: [a.io/nic, {resource: a.io/nic}]":          "named twice",
		berthHead + "chooseDevices: [{socket: nic.sock}]":                      "such as example.com/gpu",
		berthHead + "chooseDevices: [{resource: a.io/nic, socket: /a/b.sock}]": "leave out the folder",
		berthHead + "chooseDevices: a.io/nic":                                  "list",

		berthHead + "reservedMemory: [{limits: {memory: 1Gi}}, {limits: {memory: 1Gi}}]": "reserved twice",
		kubeletHead + "cpuManagerPolicyOptions: {full-pcpus-only: 'true'}":               "takes no options",
	} {
		_, err := load(t, text)
		wantError(t, text, err, want)
	}
}

// judge returns what each placement makes of a config: its warnings, or its error.
func judge(t *testing.T, text string) (jointWarnings, kubeletWarnings string, jointErr, kubeletErr error) {
	t.Helper()
	config, err := load(t, kubeletHead+text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	_, joint, jointErr := config.Policy(testMachine(t))
	_, kubelet, kubeletErr := config.KubeletPolicy(testMachine(t))
	return strings.Join(joint, "\n"), strings.Join(kubelet, "\n"), jointErr, kubeletErr
}

func TestConfigsThatOnlyTheKubeletRefuses(t *testing.T) {
	const memory = "memoryManagerPolicy: Static\n"
	for text, want := range map[string]string{
		"cpuManagerPolicy: static":                       "needs reserved CPUs",
		"reservedSystemCPUs: 0":                          "must be in quotes",
		"reservedSystemCPUs: '0, 1'":                     "no spaces",
		"featureGates: {MemoryManager: true}":            "no such feature gate",
		"featureGates: {CPUManagerPolicyOptions: false}": "locked to true",
		"evictionHard: {memory.available: '0'}":          "above zero",
		static + "kubeReservedCgroup: /kube":             "together with kubeReservedCgroup",
		memory:                                           "comes to 0, but must equal the 100Mi",
		memory + "evictionHard: {}":                      "needs some reservedMemory",

		"cpuManagerPolicyOptions: {full-pcpus-only: 'false'}":                                                     "takes no options",
		static + "cpuManagerPolicyOptions: {align-by-socket: 'false'}":                                            "CPUManagerPolicyAlphaOptions",
		static + "cpuManagerPolicyOptions: {distribute-cpus-across-numa: 'true'}\nfeatureGates: {AllBeta: false}": "CPUManagerPolicyBetaOptions",
		memory + "reservedMemory: [{limits: {memory: 100Mi, hugepages-2Mi: 2Mi}}]":                                "cannot reserve hugepages",
		"topologyManagerPolicy: restricted\ntopologyManagerPolicyOptions: {max-allowable-numa-nodes: '4'}":        "below 8",
	} {
		warnings, _, jointErr, kubeletErr := judge(t, text)
		wantError(t, text, kubeletErr, want)
		if jointErr != nil || !strings.Contains(warnings, want) {
			t.Errorf("%s: joint gave %q, %v", text, warnings, jointErr)
		}
	}
}

func TestMistakesThatOnlyTheKubeletOverlooks(t *testing.T) {
	for text, want := range map[string]string{
		"cpuManagerPolcy: static":                                `did you mean "cpuManagerPolicy"`,
		"topology-manager-policy: restricted":                    `did you mean "topologyManagerPolicy"`,
		"reservedCPUs: '0'":                                      `did you mean "reservedSystemCPUs"`,
		"separateWideMemory: true":                               "only berth's own",
		"topologyManagerPolicyOptions: {prefer-closest: 'true'}": "unknown topology policy option",
	} {
		_, warnings, jointErr, kubeletErr := judge(t, text)
		wantError(t, text, jointErr, want)
		if kubeletErr != nil || !strings.Contains(warnings, want) {
			t.Errorf("%s: the kubelet placement gave %q, %v", text, warnings, kubeletErr)
		}
	}
}

func TestPermit(t *testing.T) {
	config, err := load(t, berthHead+`allowedAnnotations: {telco: ["*"], locked: [], "*": [berth/cores, berth/pinning=none]}`)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		namespace, annotations string
		permitted              bool
	}{
		{"telco", "berth/isolated: 'true'", true},
		{"web", "berth/isolated: 'true'", false},
		{"web", "berth/cores: whole, berth/pinning: none", true},
		{"web", "berth/pinning: 'none,app=exclusive'", false},
		{"locked", "berth/cores: whole", false},
		{"locked", "", true},
	} {
		r, err := kube.Request(podOf(t, c.annotations, withSidecar))
		r.Namespace = c.namespace
		if refusal := config.Permit(&r); err != nil || (refusal == nil) != c.permitted {
			t.Errorf("%+v: got %v, %v", c, refusal, err)
		}
	}
}

const someDevices = `
- {resource: a.io/gpu, id: 007, numaNodes: [0, 1], healthy: no}
- {resource: a.io/gpu, id: b, pci: "00000000:3B:00.0"}
- {resource: a.io/nic, id: b, numaNodes: [], pci: "01:00.1"}`

func TestDevices(t *testing.T) {
	loadDevices := func(text string) ([]placement.Device, error) {
		return kube.LoadDevices(write(t, t.TempDir(), "d.yaml", text), testMachine(t))
	}
	for text, want := range map[string][]placement.Device{"": nil, "[]": nil, someDevices: {
		{Resource: "a.io/gpu", ID: "007", Nodes: idset.Of(0, 1), Unhealthy: true},
		{Resource: "a.io/gpu", ID: "b", Nodes: idset.Of(1), PCI: "0000:3b:00.0"},
		{Resource: "a.io/nic", ID: "b", PCI: "0000:01:00.1"},
	}} {
		got, err := loadDevices(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", text, err, diff)
		}
	}
	for text, want := range map[string]string{
		"- {resource: a.io/gpu}":                            "needs a resource and an id",
		"- {resource: gpu, id: a}":                          "not an extended resource",
		"- {resource: a.io/gpu, id: a, numaNode: 0}":        `did you mean "numaNodes"`,
		"- {resource: a.io/gpu, id: a, numaNodes: 0}":       "want a list",
		"- {resource: a.io/gpu, id: a, numaNodes: [2]}":     "d.yaml:1: [0].numaNodes[0]: the machine has no node 2",
		"- {resource: a.io/gpu, id: a, numaNodes: [-1]}":    "numaNodes: []",
		"- {resource: a.io/gpu, id: a, healthy: 2}":         "want true or false",
		"- {resource: a.io/gpu, id: a, pci: '01:00.0'}":     "lists no PCI device 0000:01:00.0",
		"- {resource: a.io/gpu, id: a, pci: eth0}":          "PCI address",
		someDevices + "\n- {resource: a.io/gpu, id: '007'}": "listed twice",
	} {
		_, err := loadDevices(text)
		wantError(t, text, err, want)
	}
}

func FuzzConfigAndDevices(f *testing.F) {
	f.Add(someDevices)
	f.Add(kubeletHead + static + "cpuManagerPolicyOptions: {align-by-socket: 'true'}\nfeatureGates: {AllAlpha: true}\n" +
		"memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]\nevictionHard: {memory.available: 5%}")
	f.Add(berthHead + "kubeReserved: {cpu: 1, memory: 1Gi}\nallowedAnnotations: {a: [berth/cores=whole]}\npodsPerCore: 2")
	f.Add(`{"kind": "ConfigMap", "data": {"k": "{kind: Config, apiVersion: berth/v1}"}}`)
	m, folder := testMachine(f), f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path := write(t, folder, "input", text)
		if devices, err := kube.LoadDevices(path, m); err == nil {
			if _, err := placement.NewState(m, placement.DefaultPolicy(), devices); err != nil {
				t.Errorf("the state refuses devices that were read: %v", err)
			}
		}
		config, err := kube.LoadConfig(path)
		if err == nil {
			_, _, _ = config.KubeletPolicy(m)
			_, _, err = config.Policy(m)
		}
		if err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
