//go:build release && linux

package release

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/attribute"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/test/controlplane"
	"github.com/berth/berth/topology"
)

const (
	node       = "worker"
	crds       = "apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	topologies = "apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
	pods       = "api/v1/namespaces/default/pods"
	daemonSet  = "apis/apps/v1/namespaces/" + namespace + "/daemonsets/berth"
)

// cluster is the real binary between a real API server and a runtime that runs nothing.
type cluster struct {
	controlPlane
	berth, values, metrics string
	runtime                *runtimetest.Runtime
	daemon                 *controlplane.Process
	account                controlplane.User
	running                []*runtimetest.Sandbox
}

func TestCluster(t *testing.T) {
	admission := shell{T: t, Dir: t.TempDir()}.Write("admission.yaml", admissionConfig)
	c := &cluster{berth: controlplane.Program(t, "berth"), metrics: controlplane.FreeAddress(t)}
	c.controlPlane = startControlPlane(t, "--admission-control-config-file="+admission)
	c.install()
	c.runtime.AwaitPlugin(func() { c.startDaemon("berth") })

	t.Log("Without the CRD, berth places pods and says what is missing.")
	if first := c.run("exclusive", "app:cpu=1,memory=16Mi"); first.Container("app").Adjustment.GetLinux().GetResources().GetCpu().GetQuota().GetValue() != -1 {
		t.Fatal("the pod got no exclusive CPU")
	}
	c.awaitLog("install its CRD")
	c.createCRD()
	c.awaitCurrent("published once there is a CRD")

	t.Log("Under churn it stays current, at a bounded rate, and then writes nothing.")
	began, before, logged := time.Now(), c.object().Generation, len(c.daemon.Log())
	c.churn(200)
	c.awaitCurrent("current after churn")
	settled, took := c.object(), time.Since(began)
	if writes := settled.Generation - before; writes < 1 || writes > int64(took/time.Second)+1 {
		t.Errorf("%d writes in %v", writes, took)
	}
	if log := c.daemon.Log()[logged:]; strings.Contains(log, "cannot tell the scheduler") || strings.Contains(log, "cannot follow") {
		t.Errorf("a watch failed:\n%s", log)
	}
	t.Logf("200 changes in %v took %d writes; the object has %d bytes, and berth %s resident",
		took.Round(time.Millisecond), settled.Generation-before, len(toJSON(settled)), proc.Field(c.daemon.PID(), "status", "VmRSS:"))
	c.runtime.Run(c.submit(runtimetest.Pod("shared", "app:cpu=10m")))
	c.checkRefusalIsReported()
	c.checkPrivileges()
	if now := c.object(); now.ResourceVersion != settled.ResourceVersion {
		t.Errorf("the object was written for nothing:\n%s\n%s", toJSON(settled), toJSON(now))
	}

	t.Log("While the API server is away, pods come and go.")
	early := c.submit(runtimetest.Pod("during-outage", "app:cpu=10m,memory=48Mi"))
	c.Server.Kill()
	gone := c.running[0]
	gone.Remove()
	c.running = append(c.running[1:], c.runtime.Run(early))
	c.Server.Restart()
	c.AwaitServer()
	c.setPhase(early, corev1.PodRunning)
	c.setPhase(gone.Pod, corev1.PodSucceeded)
	c.awaitCurrent("current after the API server's restart")

	t.Log("The object and its CRD come back from deletion.")
	check(t, c.Admin.Call(http.MethodDelete, topologies+"/"+node, "", nil))
	c.awaitCurrent("back after its deletion")
	check(t, c.Admin.Call(http.MethodDelete, crds+"/noderesourcetopologies.topology.node.k8s.io", "", nil))
	c.createCRD()
	c.awaitCurrent("back after the CRD's deletion")

	served := must(controlplane.Fetch(c.metrics + "/metrics"))
	c.checkReset()
	c.checkWatching()
	c.checkOptions(served)
	c.checkBadValues()
	c.checkPlatforms()
	c.checkReleasedValues()
	c.checkRendering()
	c.helm("uninstall", "berth")
}

// install gives the chart a machine whose paths are all the test's own. Its memory is not, so others' use is left out.
func (c *cluster) install() {
	machine, _, err := topology.Local()
	check(c.T, err)
	c.runtime = runtimetest.New(c.T, c.Write("machine.json", toJSON(machine)))
	c.values = c.Write("values.yaml", fmt.Sprintf(`
config: {topologyManagerPolicy: single-numa-node, reservedSystemCPUs: "%d", ignoreMemoryInUse: true}
port: %s
host: {criSocket: %q, nriSocket: %q, kubeletDir: %q, devicePluginDir: %q, stateDir: %q}`,
		machine.CPUs.Min(), strings.TrimPrefix(c.metrics, "127.0.0.1:"), c.runtime.CRISocket, c.runtime.NRISocket, c.Dir+"/kubelet", c.Dir+"/device-plugins", c.Dir+"/state"))
	c.Admin.Create("api/v1/nodes", "metadata: {name: "+node+"}")
	c.helm("lint", "--strict", chart)
	c.helm("install", "berth", chart, "--create-namespace", "--values", c.values)
}

// daemonPod does the controller's job.
func (c controlPlane) daemonPod(name string) (pod corev1.Pod) {
	var set appsv1.DaemonSet
	check(c.T, c.Admin.Call(http.MethodGet, daemonSet, "", &set))
	pod.ObjectMeta, pod.Spec = set.Spec.Template.ObjectMeta, set.Spec.Template.Spec
	pod.Name, pod.Spec.NodeName = name, node
	return pod
}

// startDaemon does the kubelet's job: the pod's arguments, its config and its token.
func (c *cluster) startDaemon(name string) {
	pod := c.submitChartPod(c.daemonPod(name))
	c.account = c.accountOf(pod)
	container := pod.Spec.Containers[0]
	args := argsHere(container, c.volumes(pod), "--in-cluster", "--kubeconfig="+c.account.Kubeconfig)
	c.daemon = shell{T: c.T, Dir: c.Dir, Env: []string{"NODE_NAME=" + node}}.Start(c.berth, args...)
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		c.awaitProbe(fmt.Sprintf("%s:%d", probe.HTTPGet.Host, container.Ports[0].ContainerPort), probe)
	}
}

func (c *cluster) awaitLog(text string) {
	eventually(c.T, "logged "+text, func() error {
		if !strings.Contains(c.daemon.Log(), text) {
			return errors.New("it is not in the log")
		}
		return nil
	})
}

func (c *cluster) createCRD() {
	api := shell{T: c.T, Dir: source}.Run("go", "list", "-m", "-f={{.Dir}}", "github.com/k8stopologyawareschedwg/noderesourcetopology-api")
	crd := string(must(os.ReadFile(filepath.Join(api, "manifests/crd.yaml"))))
	eventually(c.T, "created the CRD", func() error { return c.Admin.Call(http.MethodPost, crds, crd, nil) })
}

// submit creates a pod on the API server, which gives it its UID.
func (c *cluster) submit(pod *corev1.Pod) *corev1.Pod {
	pod.UID, pod.Spec.NodeName, pod.Spec.Containers[0].Image = "", node, "none"
	pod.Spec.TerminationGracePeriodSeconds = new(int64)
	check(c.T, c.Admin.Call(http.MethodPost, pods, toJSON(pod), pod))
	return pod
}

// setPhase does the kubelet's job.
func (c *cluster) setPhase(pod *corev1.Pod, phase corev1.PodPhase) {
	check(c.T, c.Admin.Call(http.MethodPatch, pods+"/"+pod.Name+"/status", "status: {phase: "+string(phase)+"}", nil))
}

// run starts a Guaranteed pod.
func (c *cluster) run(name, container string) *runtimetest.Sandbox {
	pod := c.submit(runtimetest.Pod(name, container))
	c.setPhase(pod, corev1.PodRunning)
	c.running = append(c.running, c.runtime.Run(pod))
	return c.running[len(c.running)-1]
}

// churn leaves the first pod alone, and so needs no more exclusive CPUs.
func (c *cluster) churn(changes int) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range changes {
		if len(c.running) < 3+random.IntN(20) {
			c.run(fmt.Sprint("churn-", i), fmt.Sprintf("app:cpu=10m,memory=%dMi", 1+random.IntN(32)))
			continue
		}
		victim := 1 + random.IntN(len(c.running)-1)
		c.running[victim].Remove()
		check(c.T, c.Admin.Call(http.MethodDelete, pods+"/"+c.running[victim].Pod.Name, "", nil))
		c.running = slices.Delete(c.running, victim, victim+1)
	}
}

func (c *cluster) object() (object v1alpha2.NodeResourceTopology) {
	check(c.T, c.Admin.Call(http.MethodGet, topologies+"/"+node, "", &object))
	return object
}

// awaitCurrent compares the object with the test's own list of pods.
func (c *cluster) awaitCurrent(what string) {
	c.T.Helper()
	fingerprint, want := podfingerprint.NewFingerprint(0), map[string]int64{"cpu": 0, "memory": 0}
	for _, s := range c.running {
		check(c.T, fingerprint.AddPod(s.Pod))
		requests := s.Pod.Spec.Containers[0].Resources.Requests
		want["cpu"] += requests.Cpu().MilliValue() / 1000
		want["memory"] += requests.Memory().Value()
	}
	eventually(c.T, what, func() error {
		var object v1alpha2.NodeResourceTopology
		if err := c.Admin.Call(http.MethodGet, topologies+"/"+node, "", &object); err != nil {
			return err
		}
		if err := c.compareState(want["cpu"]); err != nil {
			return err
		}
		held := map[string]int64{}
		for _, zone := range object.Zones {
			for _, r := range zone.Resources {
				held[r.Name] += r.Allocatable.Value() - r.Available.Value()
			}
		}
		policy, _ := attribute.Get(object.Attributes, "topologyManagerPolicy")
		signed, _ := attribute.Get(object.Attributes, podfingerprint.Attribute)
		if held["cpu"] != want["cpu"] || held["memory"] != want["memory"] || policy.Value != "single-numa-node" || len(object.OwnerReferences) != 1 {
			return fmt.Errorf("the pods hold %v, but the object is %s", want, toJSON(object))
		}
		return fingerprint.Check(signed.Value)
	})
}

// compareState checks how many CPUs the daemon's MachineState has as held.
func (c *cluster) compareState(cpus int64) error {
	var object machinestate.MachineState
	if err := c.Admin.Call(http.MethodGet, controlplane.MachineStates+"/"+node, "", &object); err != nil {
		return err
	}
	_, idle, err := object.ReadSpec()
	if err != nil {
		return err
	}
	_, held, err := object.ReadStatus(idle)
	if err == nil && (int64(held.HeldCPUs().Len()) != cpus || len(object.OwnerReferences) != 1) {
		err = fmt.Errorf("the pods hold %d CPUs, but the state is %s", cpus, toJSON(object))
	}
	return err
}

// checkRefusalIsReported shows that the role is enough for the rest of the daemon.
func (c *cluster) checkRefusalIsReported() {
	sandbox := c.runtime.Sandbox(c.submit(runtimetest.Pod("huge", "app:cpu=4000,memory=16Mi")))
	defer sandbox.Remove()
	if _, err := sandbox.Create("app", runtimetest.Creation{}); err == nil {
		c.T.Fatal("a pod of 4,000 CPUs was admitted")
	}
	eventually(c.T, "the refusal is on the pod and in an event", func() error {
		var pod corev1.Pod
		var events corev1.EventList
		err := errors.Join(c.Admin.Call(http.MethodGet, pods+"/huge", "", &pod), c.Admin.Call(http.MethodGet, "api/v1/namespaces/default/events", "", &events))
		if err == nil && (len(pod.Status.Conditions) == 0 || !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.InvolvedObject.Name == "huge" })) {
			err = fmt.Errorf("conditions %v, events %v", pod.Status.Conditions, events.Items)
		}
		return err
	})
	if log := c.daemon.Log(); strings.Contains(log, "forbidden") {
		c.T.Errorf("the role lacks something:\n%s", log)
	}
}

func (c *cluster) checkPrivileges() {
	c.Admin.Create(pods, "{metadata: {name: elsewhere}, spec: {nodeName: other, containers: [{name: app, image: none}]}}")
	other := v1alpha2.NodeResourceTopology{TypeMeta: c.object().TypeMeta, ObjectMeta: metav1.ObjectMeta{Name: "other"}, Zones: v1alpha2.ZoneList{}}
	for _, call := range [][3]string{
		{http.MethodGet, "api/v1/secrets"},
		{http.MethodGet, "api/v1/nodes"},
		{http.MethodDelete, pods + "/exclusive"},
		{http.MethodPatch, pods + "/exclusive", "metadata: {labels: {a: b}}"},
		{http.MethodDelete, topologies + "/" + node},
		{http.MethodPost, topologies, toJSON(other)},
		{http.MethodGet, controlplane.MachineStates},
		{http.MethodDelete, controlplane.MachineStates + "/" + node},
		{http.MethodPost, controlplane.MachineStates, "{apiVersion: berth.internal/v1, kind: MachineState, metadata: {name: other}}"},
		{http.MethodPatch, pods + "/elsewhere/status", "status: {message: hello}"},
		{http.MethodPatch, pods + "/exclusive/status", "metadata: {labels: {a: b}}"},
		{http.MethodPatch, pods + "/exclusive/status", "metadata: {annotations: {a: b}}"},
		{http.MethodPatch, pods + "/exclusive/status", "metadata: {finalizers: [example.com/a]}"},
	} {
		if err := c.account.Call(call[0], call[1], call[2], nil); !apierrors.IsForbidden(err) {
			c.T.Errorf("%q is not forbidden: %v", call, err)
		}
	}
	c.Admin.Create(pods, "{metadata: {name: marked, labels: {a: b}, annotations: {a: b}}, spec: {nodeName: "+node+", containers: [{name: app, image: none}]}}")
	check(c.T, c.account.Call(http.MethodPatch, pods+"/marked/status", "status: {message: hello}", nil))
}

// checkReset uninstalls as the docs say, as far as the runtime is concerned.
func (c *cluster) checkReset() {
	container := c.run("last", "app:cpu=1,memory=16Mi").Container("app")
	c.awaitCurrent("current before the reset")
	pinned := container.Spec()
	c.helm("upgrade", "berth", chart, "--reuse-values", "--set=reset=true")
	c.daemon.Kill()
	pod := c.submitChartPod(c.daemonPod("berth-reset"))
	reset := append(pod.Spec.InitContainers[0].Args, "--config="+c.volumes(pod)["config"]+"/config.yaml")
	c.Run(c.berth, reset...)
	if now := container.Spec(); now.CPUs == pinned.CPUs || now.Quota != 100000 {
		c.T.Errorf("the container had %+v, and after the reset has %+v", pinned, now)
	}
	// On a machine where berth has only observed, the kubelet makes an empty state folder.
	c.Run(c.berth, append(reset, "--state-dir="+c.T.TempDir())...)
}

// checkWatching turns the release into one that only reads a static kubelet.
func (c *cluster) checkWatching() {
	kubelet, config := shell{T: c.T, Dir: c.Dir + "/kubelet"}, shell{T: c.T, Dir: c.T.TempDir()}
	check(c.T, os.MkdirAll(kubelet.Dir, 0o755))
	machine, _, err := topology.Local()
	check(c.T, err)
	kubelet.Write("cpu_manager_state", fmt.Sprintf(`{"policyName": "static", "defaultCpuSet": "%v"}`, machine.CPUs))
	file := config.Write("kubelet.conf", "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cpuManagerPolicy: static, systemReserved: {cpu: 500m}}")
	dropIns := shell{T: c.T, Dir: c.T.TempDir()}
	dropIns.Write("10-numa.conf", "{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, topologyManagerPolicy: restricted}")
	c.helm("upgrade", "berth", chart, "--reset-values", "--values", c.values, "--set=config=null,watchKubelet=true,host.kubeletConfig="+file+",host.kubeletConfigDir="+dropIns.Dir)
	var mounted []string
	for _, mount := range c.daemonPod("").Spec.Containers[0].VolumeMounts {
		if mounted = append(mounted, mount.MountPath); !mount.ReadOnly {
			c.T.Errorf("%s is writable", mount.MountPath)
		}
	}
	if want := []string{c.Dir + "/device-plugins", kubelet.Dir, file, dropIns.Dir, kubelet.Dir + "/pods", kubelet.Dir + "/plugins"}; !slices.Equal(mounted, want) {
		c.T.Errorf("the pod mounts %q, want %q", mounted, want)
	}

	c.startDaemon("berth-watching")
	defer c.daemon.Kill()
	eventually(c.T, "the kubelet's state is published", func() error {
		if row := c.Kubectl("get", "machinestate", node); !regexp.MustCompile(` kubelet +restricted `).MatchString(row) {
			return errors.New(row)
		}
		return nil
	})
	if err := c.account.Call(http.MethodPatch, pods+"/marked/status", "status: {message: again}", nil); !apierrors.IsForbidden(err) {
		c.T.Errorf("it may write a pod's status: %v", err)
	}
}

// checkRendering has what some values add to an enforcing daemon, and only they.
func (c *cluster) checkRendering() {
	upgrade := func(values string) string {
		return c.helm("upgrade", "berth", chart, "--dry-run=server", "--reset-values", "--set=config.reservedSystemCPUs=0,metrics.alerts.enabled=true,"+values)
	}
	plain := upgrade("observe=false")
	for values, wanted := range map[string][]string{
		"host.kubeletConfig=/etc/kubelet.conf": {"--kubelet-config=/etc/kubelet.conf", `{path: "/etc/kubelet.conf", type: File}`},
		"host.kubeletConfigDir=/etc/kubelet.d": {"--kubelet-config=/var/lib/kubelet/config.yaml", "--kubelet-config=/etc/kubelet.d"},
		withScheduler:                          {"BerthStateStale"},
		"observe=true":                         {"kubectl delete machinestate"},
	} {
		rendered := upgrade(values)
		for _, want := range wanted {
			if !strings.Contains(rendered, want) || strings.Contains(plain, want) {
				c.T.Errorf("want %q with %s, and only then", want, values)
			}
		}
	}
}

// checkBadValues wants each refused by the name of what is wrong.
func (c *cluster) checkBadValues() {
	for values, want := range map[string]string{
		"scheduler.enabled=true":                        "scheduler.image.repository",
		withScheduler + ",scheduler.name=kube":          "scheduler.name",
		withScheduler + ",scheduler.evictStuck=soon":    "evictStuck",
		withScheduler + ",scheduler.replica=1":          "replica",
		"watchKubelet=true,config.reservedSystemCPUs=0": "leave out config",
		"watchKubelet=true,reset=true":                  "leave out reset",
		"watchKubelet=true,publishState=false":          "publishState",
		"watchKubelet=true,host.kubeletConfig=etc/a":    "kubeletConfig",
	} {
		if said, err := c.helmShell().Command(controlplane.Tool(c.T, "helm"), "template", chart, "--set", values).CombinedOutput(); err == nil || !strings.Contains(string(said), want) {
			c.T.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, said)
		}
	}
}

// checkOptions has the API server and the binary judge the chart's other forms.
func (c *cluster) checkOptions(served string) {
	for kind, plural := range map[string]string{"PodMonitor": "podmonitors", "PrometheusRule": "prometheusrules"} {
		c.Admin.Create(crds, fmt.Sprintf(`{metadata: {name: %s.monitoring.coreos.com},
spec: {group: monitoring.coreos.com, scope: Namespaced, names: {kind: %s, plural: %[1]s}, versions: [{name: v1, served: true, storage: true,
schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, plural, kind))
	}
	for i, values := range []string{
		"runtime=crio",
		"config.reservedSystemCPUs=0,config.chooseDevices={example.com/nic}",
		"config.reservedSystemCPUs=0,observe=true,host.systemd=false,image.pullSecrets={a},podLabels.a=b,containerdMetrics=http://127.0.0.1:1338/v1/metrics",
		"config.reservedSystemCPUs=0,steerInterrupts=true,publishTopology=false,metrics.tlsSecret=a,metrics.tokenSecret=b,extraArgs={--move-memory}",
		"config.reservedSystemCPUs=0,publishState=false",
		"watchKubelet=true,metrics.alerts.enabled=true,metrics.tlsSecret=a",
		"config.reservedSystemCPUs=0,metrics.podMonitor.enabled=true,metrics.alerts.enabled=true,metrics.tlsSecret=a,metrics.tokenSecret=b,maxUnavailable=3," +
			withScheduler + ",scheduler.priorityClassName=,scheduler.config.parallelism=4,scheduler.preempt=true,scheduler.evictStuck=1m30s,image.pullSecrets={a}",
	} {
		c.helm("upgrade", "berth", chart, "--reset-values", "--set", values)
		pod := c.submitChartPod(c.daemonPod(fmt.Sprint("berth-", i)))
		// The flags are parsed, and nothing is done.
		for _, container := range pod.Spec.Containers {
			c.Run(c.berth, append(container.Args, "--help")...)
		}
	}
	scheduler := c.submitChartPod(c.schedulerPod("berth-scheduler"))
	for _, container := range []corev1.Container{scheduler.Spec.InitContainers[0], scheduler.Spec.Containers[0]} {
		c.Run(controlplane.Program(c.T, container.Command[0]), append(container.Args, "--help")...)
	}
	for _, name := range alertMetrics(c.helm("get", "manifest", "berth")) {
		if !strings.HasPrefix(name, schedulerMetrics) && !strings.Contains(served, "# TYPE "+name+" ") {
			c.T.Errorf("an alert reads %s, which berth does not serve", name)
		}
	}
}

const schedulerMetrics = "berth_scheduler_"

func alertMetrics(manifest string) []string {
	return regexp.MustCompile(`\bberth_\w+`).FindAllString(manifest, -1)
}
