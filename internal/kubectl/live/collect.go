package live

import (
	"cmp"
	"context"
	_ "embed" // For script.
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/kube/checkpoint"
)

//go:embed collect.sh
var script string

const (
	collectorName = "berth-collect"
	// pluginDir does not move with a kubelet's --root-dir.
	pluginDir      = "/var/lib/kubelet/device-plugins"
	maxOutputBytes = 32 << 20
	removalTimeout = 30 * time.Second
	// collectorTurn is how long a machine keeps its turn while pods are started.
	collectorTurn = 10 * time.Second
)

// Collector says how to run the pods that read machines.
type Collector struct {
	Namespace, Image, KubeletDir string
	// Timeout is for one pod, from its creation.
	Timeout time.Duration
}

// collection is one run of collectors.
type collection struct {
	*Asker
	name string
	// owners has the Job with which the cluster itself removes the pods, should this process be unable to.
	owners []metav1.OwnerReference

	mu   sync.Mutex
	left []error
}

func (a *Asker) pods(verb string) *rest.Request {
	return a.core.Verb(verb).Namespace(a.Collector.Namespace).Resource("pods")
}

func (a *Asker) onPods(verb, resource string) need {
	return need{verb, "", resource, a.Collector.Namespace}
}

// startCollecting first makes sure that a pod can be started, read and removed.
func (a *Asker) startCollecting(ctx context.Context, machines int) (*collection, error) {
	c := &collection{Asker: a, name: collectorName + "-" + rand.String(5)}
	if machines == 0 {
		return c, nil
	}
	unlessAbsent := func(err error) error {
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
	err := errors.Join(
		a.onPods("create", "pods").explain(a.pods("POST").Param("dryRun", metav1.DryRunAll).Body(c.pod(c.name, &Inquiry{Node: &corev1.Node{}})).Do(ctx).Error()),
		a.onPods("get", "pods").explain(unlessAbsent(a.pods("GET").Name(c.name).Do(ctx).Error())),
		a.onPods("get", "pods/log").explain(unlessAbsent(a.pods("GET").Name(c.name).SubResource("log").Do(ctx).Error())),
		a.onPods("delete", "pods").explain(unlessAbsent(a.pods("DELETE").Name(c.name).Param("dryRun", metav1.DryRunAll).Do(ctx).Error())),
	)
	if err != nil {
		return nil, fmt.Errorf("--collect cannot run its pod in namespace %s (--collect-namespace names another):\n%w", a.Collector.Namespace, err)
	}
	// The Job runs nothing. It fails at its deadline, is then deleted, and takes what it owns with it.
	deadline := a.Collector.Timeout + a.Timeout + time.Duration(machines/atOnce)*collectorTurn + removalTimeout
	job := &batchv1.Job{ObjectMeta: c.meta(c.name), Spec: batchv1.JobSpec{
		Parallelism: new(int32(0)), ActiveDeadlineSeconds: new(int64(deadline.Seconds())), TTLSecondsAfterFinished: new(int32(0)),
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "never-run", Image: a.Collector.Image}},
		}},
	}}
	// It is only a safeguard, so one may collect without the right to it.
	if err := a.batch.Post().Namespace(a.Collector.Namespace).Resource("jobs").Body(job).Do(ctx).Into(job); err != nil {
		a.Warn(fmt.Sprint("no Job owns the collectors, so they stay if this command is killed: ", need{"create", batchv1.GroupName, "jobs", a.Collector.Namespace}.explain(err)))
	} else {
		c.owners = []metav1.OwnerReference{{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Name: job.Name, UID: job.UID}}
	}
	return c, nil
}

// finish returns an error that names each pod which is still there.
func (c *collection) finish(ctx context.Context) error {
	if len(c.owners) > 0 && len(c.left) == 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
		defer cancel()
		// If this fails, the Job ends by itself.
		c.batch.Delete().Namespace(c.Collector.Namespace).Resource("jobs").Name(c.name).Param("propagationPolicy", string(metav1.DeletePropagationBackground)).Do(ctx)
	}
	return errors.Join(c.left...)
}

func (c *collection) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/name": collectorName}, OwnerReferences: c.owners}
}

// pod requests nothing, so that a full machine admits it. Of the kubelet's folder, which has
// every pod's secrets, it sees only the state files that the config says are there.
func (c *collection) pod(name string, q *Inquiry) *corev1.Pod {
	container := corev1.Container{
		Name: "collect", Image: c.Collector.Image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"sh", "-c", script},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, SELinuxOptions: &corev1.SELinuxOptions{Type: "spc_t"},
		},
	}
	spec := corev1.PodSpec{
		NodeName: q.Node.Name, RestartPolicy: corev1.RestartPolicyNever, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		// It uses no network, and so need not wait for an address.
		HostNetwork: true, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		ActiveDeadlineSeconds: new(int64(c.Collector.Timeout.Seconds()) + 1), TerminationGracePeriodSeconds: new(int64(0)),
	}
	mount := func(wanted bool, name, source string, kind corev1.HostPathType) {
		if wanted {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: source, Type: &kind}}})
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path.Join("/kubelet", path.Base(source)), ReadOnly: true})
		}
	}
	mount(q.PinsMemory(q.Node), "memory", path.Join(c.Collector.KubeletDir, checkpoint.MemoryFile), corev1.HostPathFile)
	mount(true, "cpu", path.Join(c.Collector.KubeletDir, checkpoint.CPUFile), corev1.HostPathFile)
	// The checkpoint may not exist, and a mount of it alone would then hang or create it.
	mount(len(snapshot.DeviceResources(q.Node)) > 0, "devices", pluginDir, corev1.HostPathDirectory)
	spec.Containers = []corev1.Container{container}
	return &corev1.Pod{ObjectMeta: c.meta(name), Spec: spec}
}

func (c *collection) collect(ctx context.Context, q *Inquiry) {
	// The name is chosen here, so that the pod is removed even if the reply to its creation is lost.
	name := c.name + "-" + rand.String(8)
	defer c.remove(ctx, name)
	ctx, cancel := context.WithTimeout(ctx, c.Collector.Timeout)
	defer cancel()
	err := c.create(ctx, c.pod(name, q))
	if err == nil {
		err = c.await(ctx, name)
	}
	if err == nil {
		err = c.readLog(ctx, name, q)
	}
	if err != nil {
		q.Notef("nothing was collected: %.300s", err)
	}
}

// create is not cut short by an interrupt, or the pod might come to be after its removal.
func (c *collection) create(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	return c.pods("POST").Body(pod).Do(ctx).Error()
}

var hopeless = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerError", "CreateContainerConfigError"}

func (c *collection) await(ctx context.Context, name string) error {
	waitsFor := "its kubelet"
	err := wait.PollUntilContextCancel(ctx, time.Second/2, false, func(ctx context.Context) (bool, error) {
		var pod corev1.Pod
		if err := c.pods("GET").Name(name).Do(ctx).Into(&pod); apierrors.IsNotFound(err) {
			return false, errors.New("its pod was deleted")
		}
		for _, status := range pod.Status.ContainerStatuses {
			switch waiting, ended := status.State.Waiting, status.State.Terminated; {
			case ended != nil && ended.ExitCode == 0:
				return true, nil
			case ended != nil:
				return false, fmt.Errorf("image %s: its shell ended with status %d: %s", c.Collector.Image, ended.ExitCode, cmp.Or(ended.Message, ended.Reason))
			case waiting != nil && slices.Contains(hopeless, waiting.Reason):
				return false, fmt.Errorf("image %s: %s (--image names another)", c.Collector.Image, waiting.Reason)
			case waiting != nil:
				waitsFor = "its image, or for the state files in " + c.Collector.KubeletDir + " (--kubelet-dir names another folder)"
			}
		}
		if pod.Status.Phase == corev1.PodFailed {
			return false, fmt.Errorf("its pod failed: %s", cmp.Or(pod.Status.Message, pod.Status.Reason))
		}
		return false, nil
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("after %s its pod still waited for %s", c.Collector.Timeout, waitsFor)
	}
	return err
}

func (c *collection) readLog(ctx context.Context, name string, q *Inquiry) error {
	log, err := c.pods("GET").Name(name).SubResource("log").Param("container", "collect").SetHeader("Accept", "*/*").Stream(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	text, err := io.ReadAll(io.LimitReader(log, maxOutputBytes))
	if err != nil {
		return err
	}
	return readCollected(text, &q.Kubelet)
}

func (c *collection) remove(ctx context.Context, name string) {
	var last error
	err := wait.PollUntilContextTimeout(context.WithoutCancel(ctx), time.Second, removalTimeout, true, func(ctx context.Context) (bool, error) {
		last = c.pods("DELETE").Name(name).Param("gracePeriodSeconds", "0").Do(ctx).Error()
		return last == nil || apierrors.IsNotFound(last), nil
	})
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.left = append(c.left, fmt.Errorf("a collector is left; run `kubectl delete pod -n %s %s`: %w", c.Collector.Namespace, name, last))
	}
}
