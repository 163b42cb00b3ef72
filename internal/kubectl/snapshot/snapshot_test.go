package snapshot_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/kubectl/cluster"
	"github.com/berth/berth/internal/kubectl/snapshot"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

func quiet(string, int, int) {}

func dump(t testing.TB, s *snapshot.Snapshot) string {
	t.Helper()
	var text strings.Builder
	if err := s.Write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func packed(text []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	ct.Must(w.Write(text))
	ct.Must(0, w.Close())
	return out.Bytes()
}

func TestADumpReadsBackHoweverItWasSaved(t *testing.T) {
	machines, waiting := ct.Example()
	want := dump(t, ct.Snapshot(machines, waiting...))
	utf16 := []byte{0xff, 0xfe}
	for _, b := range []byte(strings.ReplaceAll(want, "\n", "\r\n")) {
		utf16 = append(utf16, b, 0)
	}
	for name, text := range map[string][]byte{"plain": []byte(want), "gzip": packed([]byte(want)), "PowerShell": utf16} {
		if got := dump(t, ct.Must(snapshot.Read(bytes.NewReader(text), name))); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestABadDumpIsNamed(t *testing.T) {
	machines, _ := ct.Example()
	good := dump(t, ct.Snapshot(machines))
	for want, text := range map[string]string{
		"d:2: items[0]: the dump has format 3": strings.Replace(good, `"format":1`, `"format": 3`, 1),
		`did you mean "published"`:             strings.Replace(good, `"published"`, `"publish"`, 1),
		"capacity.cpu":                         strings.Replace(good, `"cpu":"32"`, `"cpu":"1e999999999"`, 1),
		"spec.nodeName: unexpected number":     strings.Replace(good, `"nodeName":"worker-1"`, `"nodeName":1`, 1),
		"d:":                                   good[:len(good)/2],
		`no object of the kind "pod"`:          strings.Replace(good, `"kind":"Pod"`, `"kind":"pod"`, 1),
		"it has no Kubernetes node":            "kind: ConfigMap",
	} {
		if _, err := snapshot.Read(strings.NewReader(text), "d"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestADumpHasNoSecret(t *testing.T) {
	var pod corev1.Pod
	var node corev1.Node
	err := errors.Join(yaml.UnmarshalStrict([]byte(`
metadata:
  name: p
  annotations: {kubectl.kubernetes.io/last-applied-configuration: SECRET, berth/cores: whole}
  managedFields: [{manager: SECRET}]
spec:
  serviceAccountName: SECRET
  imagePullSecrets: [{name: SECRET}]
  volumes:
    - {name: a, secret: {secretName: SECRET}}
    - {name: b, csi: {driver: d, volumeAttributes: {key: SECRET}}}
    - {name: c, ephemeral: {volumeClaimTemplate: {metadata: {annotations: {key: SECRET}}, spec: {}}}}
  ephemeralContainers: [{name: debug, command: [SECRET]}]
  initContainers: [{name: setup, args: [SECRET], env: [{name: A, value: SECRET}]}]
  containers:
    - name: app
      image: SECRET
      command: [SECRET]
      env: [{name: A, value: SECRET}]
      envFrom: [{secretRef: {name: SECRET}}]
      livenessProbe: {httpGet: {port: 1, httpHeaders: [{name: A, value: SECRET}]}}
status:
  phase: Running
  message: SECRET
  conditions: [{type: Ready, status: "False", message: SECRET}]
  containerStatuses: [{name: app, state: {terminated: {exitCode: 1, message: SECRET}}}]`), &pod), yaml.UnmarshalStrict([]byte(`
metadata: {name: m, annotations: {key: SECRET}}
spec: {providerID: SECRET}
status: {addresses: [{type: InternalIP, address: SECRET}], images: [{names: [SECRET]}], nodeInfo: {machineID: SECRET}}`), &node))
	if err != nil {
		t.Fatal(err)
	}
	s := snapshot.New()
	s.AddPod(&pod)
	s.AddNode(&node)
	if text := dump(t, s); strings.Contains(text, "SECRET") || !strings.Contains(text, `"berth/cores":"whole"`) {
		t.Error(text)
	}
}

const (
	shape  = "sockets=2,cores=16,threads=2,memory=128Gi"
	static = `{"kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1", "cpuManagerPolicy": "static", "memoryManagerPolicy": "Static",
"topologyManagerPolicy": "single-numa-node", "reservedSystemCPUs": "0,16", "featureGates": {"AVendorsOwn": true},
"reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}`
)

func TestTheTopologyIsGuessedFromWhatThereIs(t *testing.T) {
	for want, k := range map[string]struct {
		cpus, sockets, cores int
		architecture         string
	}{
		"2 equal nodes, with 2 threads a core": {32, 0, 0, "amd64"},
		"4 equal nodes, with 2 threads a core": {32, 4, 4, "amd64"},
		"1 equal node, with 2 threads a core":  {24, 0, 0, "amd64"},
		"2 equal nodes, with 1 thread a core":  {64, 0, 0, "arm64"},
		"4 equal nodes, with 1 thread a core":  {32, 4, 8, "amd64"},
		"1 equal node, with 1 thread a core":   {35, 2, 16, "amd64"},
	} {
		node := ct.NewMachine("m", decide.Kubelet, ct.Idle(shape, placement.TopologyNone)).Node
		node.Status.Capacity[corev1.ResourceCPU], node.Status.NodeInfo.Architecture = *resource.NewQuantity(int64(k.cpus), resource.DecimalSI), k.architecture
		m := snapshot.Kubelet{Config: ct.Must(kube.ReadRunningConfig(strings.NewReader(static), "configz")), Sockets: k.sockets, Cores: k.cores}.Machine(node, nil)
		if m.Source != snapshot.Assumed || !strings.Contains(fmt.Sprint(m.Notes), want) {
			t.Errorf("got %s, %q; want %s", m.Source, m.Notes, want)
		}
	}
}

func TestAMachineUnderASilentDaemonIsNotSaidToPinNothing(t *testing.T) {
	k := snapshot.Kubelet{Config: ct.Must(kube.ReadRunningConfig(strings.NewReader(`{"kubeletconfig": {}}`), "configz"))}
	node, daemon := ct.NewMachine("m", decide.Joint, ct.Idle(shape, placement.TopologyNone)).Node, ct.Pod("berth-system/berth-x")
	daemon.Labels, daemon.OwnerReferences[0].Kind = map[string]string{"app.kubernetes.io/name": "berth"}, "DaemonSet"
	if with, without := k.Machine(node, []*corev1.Pod{daemon}).Source, k.Machine(node, nil).Source; with != snapshot.Unknown || without != snapshot.Assumed {
		t.Errorf("it is %s with the daemon, and %s without", with, without)
	}
}

// gathered has the files as must-gather's scripts write them: a user's pod only in those of its Kubernetes node.
func gathered(source string) fstest.MapFS {
	idle := ct.Idle(shape, placement.TopologySingleNode, 0, 1)
	m := ct.NewMachine("worker-1", decide.Kubelet, idle).Send(ct.Pod("openshift-dns/dns", "~cpu=1"))
	m.Node.APIVersion, m.Node.Kind = "v1", "Node"
	m.Node.Annotations = map[string]string{"machineconfiguration.openshift.io/currentConfig": "rendered-worker-1a"}
	var sysinfo bytes.Buffer
	archive := tar.NewWriter(&sysinfo)
	ct.Must(0, errors.Join(archive.AddFS(ct.Sysfs(idle.Machine())), archive.Close()))
	pod := string(ct.Must(yaml.Marshal(m.Pods[0])))
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"cluster-scoped-resources/core/nodes/worker-1.yaml": "---\n" + string(ct.Must(yaml.Marshal(m.Node))),
		"cluster-scoped-resources/machineconfiguration.openshift.io/machineconfigs/rendered-worker-1a.yaml": `---
kind: MachineConfig
spec:
  config:
    storage:
      files:
      - {path: /etc/other, contents: {source: "data:,other"}}
      - {path: /etc/kubernetes/kubelet.conf, contents: {source: "` + source + `"}}`,
		"namespaces/openshift-dns/core/pods.yaml":    "---\napiVersion: v1\nitems:\n- " + strings.ReplaceAll(strings.TrimSpace(pod), "\n", "\n  ") + "\nkind: PodList\n",
		"namespaces/openshift-dns/pods/dns/dns.yaml": "---\n" + pod,
		"namespaces/empty/core/pods.yaml":            "---\napiVersion: v1\nitems: null\nkind: PodList\n",
		"namespaces/cut/core/pods.yaml":              "items:\n- {metadata: {name: ",
		"nodes/worker-1/sysinfo.tgz":                 string(packed(sysinfo.Bytes())),
		"nodes/worker-1/podresources.json": `{"pod_resources":[{"name":"dns","namespace":"openshift-dns","containers":[{"name":"app"}]},
{"name":"web","namespace":"shop","containers":[{"name":"web"}]},
{"name":"upf","namespace":"telco","containers":[{"name":"dpdk","cpu_ids":[1,17,2,18],
 "devices":[{"resource_name":"example.com/gpu","device_ids":["g0"],"topology":{"nodes":[{}]}}],
 "memory":[{"memory_type":"memory","size":8589934592,"topology":{"nodes":[{"ID":0}]}}]}]}]}`,
		"nodes/worker-1/pods_info.json": `[{"namespace":"shop","name":"web","nodeName":"worker-1","qosClass":"Burstable","containers":[{"name":"web","resources":{"requests":{"cpu":"2500m"}}}]},
{"namespace":"shop","name":"ended","nodeName":"worker-1","qosClass":"Burstable","containers":[{"name":"job","resources":{"requests":{"cpu":"9"}}}]},
{"namespace":"telco","name":"upf","nodeName":"worker-1","qosClass":"Guaranteed","containers":[{"name":"dpdk","resources":{"limits":{"cpu":"4"},"requests":{"cpu":"4"}}}]}]`,
	} {
		files["must-gather.local.1/an-image-sha256-0a/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return files
}

func loadFolder(t *testing.T, files fstest.MapFS) *snapshot.Snapshot {
	t.Helper()
	folder := t.TempDir()
	ct.Must(0, os.CopyFS(folder, files))
	return ct.Must(snapshot.Load(folder, nil, quiet))
}

func TestMustGather(t *testing.T) {
	for _, source := range []string{
		"data:text/plain;charset=utf-8;base64," + base64.StdEncoding.EncodeToString([]byte(static)),
		"data:;base64," + base64.StdEncoding.EncodeToString(packed([]byte(static))),
		"data:," + url.PathEscape(static),
	} {
		s := loadFolder(t, gathered(source))
		if len(s.Gaps) != 1 || !strings.Contains(s.Gaps[0], "cut") {
			t.Errorf("the gaps are %q", s.Gaps)
		}
		if !s.BudgetsUnknown {
			t.Error("the budgets count as known")
		}
		// It keeps its meaning as a dump.
		room := cluster.New(ct.Must(snapshot.Read(strings.NewReader(dump(t, s)), "dump")), cluster.Claiming{}, quiet).Top()[0]
		const want = "collected 22500 map[cpu:10000 example.com/gpu:0 memory:59055800320] map[cpu:16000 example.com/gpu:1 memory:68719476736]"
		if got := fmt.Sprint(room.Source, " ", room.Unrequested[placement.CPU], room.Nodes[0].Free, room.Nodes[1].Free); got != want {
			t.Errorf("%.30s: got %s; %q", source, got, s.Machines["worker-1"].Notes)
		}
	}
}

func TestMustGatherTakesANamespaceThatWasInspectedLater(t *testing.T) {
	files, pod := gathered("data:,"+url.PathEscape(static)), ct.Pod("telco/upf", "cpu=4,memory=8Gi,"+ct.GPU+"=1")
	pod.Spec.NodeName, pod.Spec.Containers[0].Name, pod.Status.Phase = "worker-1", "dpdk", corev1.PodRunning
	files["namespaces/telco/pods/upf/upf.yaml"] = &fstest.MapFile{Data: ct.Must(yaml.Marshal(pod))}
	files["namespaces/telco/policy/poddisruptionbudgets.yaml"] = &fstest.MapFile{Data: []byte("items: []\nkind: PodDisruptionBudgetList")}
	s := loadFolder(t, files)
	if g := cluster.New(s, cluster.Claiming{}, quiet).Machines[0].State.Grant("telco-upf"); g == nil || g.CPUs().String() != "1-2,17-18" || len(s.Pods) != 3 || s.BudgetsUnknown {
		t.Errorf("of %d pods, it holds %+v", len(s.Pods), g)
	}
}

func TestMustGatherSaysWhatItLacks(t *testing.T) {
	for missing, want := range map[string]string{
		"podresources.json":       "assumed [the folder has no podresources.json",
		"sysinfo.tgz":             "the topology is a guess",
		"rendered-worker-1a.yaml": "unknown [the kubelet's config is not known: the folder lacks",
	} {
		files := gathered("data:," + url.PathEscape(static))
		for name := range files {
			if strings.HasSuffix(name, missing) {
				delete(files, name)
			}
		}
		if m := loadFolder(t, files).Machines["worker-1"]; !strings.Contains(fmt.Sprint(m.Source, " ", m.Notes), want) {
			t.Errorf("without %s: %s %q", missing, m.Source, m.Notes)
		}
	}
}

func FuzzRead(f *testing.F) {
	machines, waiting := ct.Example()
	f.Add(dump(f, ct.Snapshot(machines[2:], waiting...)))
	f.Add("- {kind: Node, metadata: {name: m}}\n- {kind: Pod, metadata: {name: p}, spec: {nodeName: m}}")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := snapshot.Read(strings.NewReader(text), "d")
		if err != nil {
			return
		}
		c := cluster.New(s, cluster.Claiming{}, quiet)
		if c.Troubles(""); len(c.Top()) != len(s.Nodes) {
			t.Error("a machine is lost")
		}
	})
}
