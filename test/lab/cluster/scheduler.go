//go:build lab

package cluster

import (
	"context"
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/internal/guests"
)

const (
	schedulerName   = "berth"
	schedulerConfig = configDir + "/scheduler.yaml"
	extenderAddress = "127.0.0.1:9478"
)

// StartScheduler defines the MachineState, which stays, and runs kube-scheduler with
// berth-scheduler until the test ends. The short run has no berth-scheduler.
func (c *Cluster) StartScheduler() {
	c.t.Helper()
	definitions, err := filepath.Glob(filepath.Join(guests.JobDir, guests.DefinitionDir, "*.yaml"))
	c.check(err)
	for _, file := range definitions {
		err := c.API.Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
			SetHeader("Content-Type", "application/yaml").Body(file).Do(context.Background()).Error()
		if !apierrors.IsAlreadyExists(err) {
			c.check(err)
		}
	}
	lab.Eventually(c.t, "the definition", func() error { return c.API.Get().AbsPath(MachineStates).Do(context.Background()).Error() })

	flags := " --kubeconfig=" + Kubeconfig + " --listen=" + extenderAddress
	lab.Must(c.t, "sh", "-c", "berth-scheduler config"+flags+" >"+schedulerConfig)
	c.background("berth-scheduler", flags)
	lab.Eventually(c.t, "berth-scheduler", func() error {
		response, err := http.Get("http://" + extenderAddress + "/readyz")
		if err != nil {
			return err
		}
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
	// A guest that stalls would lose its lease, and end.
	c.background("kube-scheduler", " --config="+schedulerConfig+" --secure-port=0 --leader-elect=false")
}

// MachineStates is the path of those objects.
const MachineStates = "/apis/berth.internal/v1/machinestates"

func (c *Cluster) background(name Component, flags string) {
	cmd := exec.Command("sh", "-c", "exec "+string(name)+flags+" 2>>"+name.LogFile())
	cmd.Env = append(cmd.Environ(), frugal...)
	lab.Start(c.t, cmd)
}

// Scheduled leaves a pod to StartScheduler's scheduler.
func Scheduled(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.SchedulerName = schedulerName
	// No controller takes away the taint with which a Kubernetes node begins.
	pod.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists}}
	return pod
}
