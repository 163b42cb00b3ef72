//go:build release && linux

package kubectl_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
)

var machineCount = flag.Int("machines", 1000, "the benchmark's machines, each with 30 pods")

// asDeployed gives a pod the bulk of a real one.
func asDeployed(pod *corev1.Pod) *corev1.Pod {
	pod.Labels = map[string]string{"app.kubernetes.io/name": pod.Name, "app.kubernetes.io/part-of": "shop", "pod-template-hash": "5d8f7c9b64"}
	pod.Annotations = map[string]string{"checksum/config": strings.Repeat("0a", 32)}
	for i := range 20 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("A_SETTING_OF_THE_APP_", i), Value: strings.Repeat("v", 40)})
	}
	return pod
}

// busyMachine is sent 12 pinned pods, of which it may refuse some, and 18 others.
func busyMachine(i int, idles []*placement.State) *ct.Machine {
	dice := rand.New(rand.NewPCG(uint64(i), 16))
	m := ct.NewMachine(fmt.Sprintf("machine-%04d", i), []decide.Placement{decide.Kubelet, decide.Joint}[i%2], idles[i%len(idles)])
	scale := m.State.Machine().CPUs.Len() / 64
	for j := range 30 {
		amounts := fmt.Sprintf("~cpu=%dm,memory=%dMi", 50*(1+dice.IntN(4)), 256*(1+dice.IntN(4)))
		if j >= 18 {
			amounts = fmt.Sprintf("cpu=%d,memory=%dGi", scale*2*(1+dice.IntN(3)), scale*2*(1+dice.IntN(12)))
		}
		m.Send(asDeployed(ct.Pod(fmt.Sprintf("db/pod-%d-%d", i, j), amounts)))
	}
	return m
}

func BenchmarkKubectl(b *testing.B) {
	k := start(b)
	k.AddNamespace("db")
	idles := []*placement.State{
		ct.Idle("sockets=2,cores=32,threads=2,memory=256Gi", placement.TopologySingleNode),
		ct.Idle("sockets=2,nodes=4,cores=64,threads=2,memory=512Gi", placement.TopologyRestricted),
		ct.Idle("sockets=2,cores=32,threads=2,memory=256Gi", placement.TopologyBestEffort, 0, 0, 1, 1),
	}
	objects := make([]string, *machineCount)
	var creating errgroup.Group
	creating.SetLimit(16)
	for i := range objects {
		creating.Go(func() (err error) {
			if objects[i], err = k.add(busyMachine(i, idles)); err != nil || i%5 > 0 {
				return err
			}
			// No two of the first 200 that wait are alike.
			return k.addPod(asDeployed(ct.Pod(fmt.Sprint("db/waits-", i), fmt.Sprintf("cpu=%d,memory=%dGi", 60-i/5%20*2, 8+i/100))))
		})
	}
	check(b, creating.Wait())
	measure := func(source string, direct bool, commands ...string) {
		for _, command := range commands {
			b.Run(source+"/"+command, func(b *testing.B) { k.measure(b, direct, strings.Fields(command)) })
		}
	}
	measure("nothing installed", false, "top", "why")
	k.InstallCRDs()
	for _, object := range objects {
		creating.Go(func() error { return k.Admin.Call(http.MethodPost, controlplane.MachineStates, object, nil) })
	}
	check(b, creating.Wait())
	k.Write("pod.json", controlplane.JSON(ct.Pod("db/new", "cpu=4,memory=8Gi")))
	measure("published", true, "top", "why", "why -n db waits-0", "plan -f pod.json", "defrag -n db waits-0", "dump saved.json")
	measure("dump", true, "top --from saved.json", "why --from saved.json")
}

// measure samples the peak from /proc, as the one that wait returns includes this process's own.
func (k *kubelets) measure(b *testing.B, direct bool, args []string) {
	var peak int
	var cpu time.Duration
	if direct {
		args = append(args, "--kubeconfig", k.Admin.Kubeconfig)
	}
	controlplane.Program(b, "kubectl-berth") // The build is not to be timed.
	for b.Loop() {
		var out bytes.Buffer
		cmd := k.command(k.Admin.Config.BearerToken, args...)
		cmd.Stdout, cmd.Stderr = &out, &out
		check(b, cmd.Start())
		ended := make(chan error)
		go func() { ended <- cmd.Wait() }()
		for running := true; running; {
			select {
			case err := <-ended:
				if running = false; err != nil || strings.Contains(out.String(), "no answer") {
					b.Fatalf("%v: %.3000s", err, &out)
				}
			case <-time.After(10 * time.Millisecond):
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // It may just have ended.
				if _, after, found := strings.Cut(string(status), "VmHWM:"); found {
					peak = max(peak, ct.Must(strconv.Atoi(strings.Fields(after)[0])))
				}
			}
		}
		if cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(); testing.Verbose() {
			b.Logf("%.700s", &out)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s")
	b.ReportMetric(cpu.Seconds()/float64(b.N), "CPU-s")
	b.ReportMetric(float64(peak)*1024/1e6, "peak-MB")
}
