//go:build lab

package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/test/lab"
)

// Requests use context.Background, because the test's context is over by the time of its clean-up.

func (c *Cluster) pods(verb string) *rest.Request {
	return c.API.Verb(verb).Namespace(Namespace).Resource("pods")
}

// Create creates pods on the Kubernetes node, and deletes them when the test ends.
func (c *Cluster) Create(pods ...*corev1.Pod) {
	c.t.Helper()
	var names []string
	c.t.Cleanup(func() {
		c.Start(Etcd, APIServer, Runtime, Kubelet)
		c.Delete(names...)
	})
	for _, pod := range pods {
		c.check(c.pods("POST").Body(fitted(pod)).Do(context.Background()).Error())
		names = append(names, pod.Name)
	}
}

// Run creates pods and waits until they run.
func (c *Cluster) Run(pods ...*corev1.Pod) {
	c.t.Helper()
	c.Create(pods...)
	for _, pod := range pods {
		c.WaitRunning(pod.Name)
	}
}

// Delete deletes those of the pods that exist, and waits until their containers have ended.
func (c *Cluster) Delete(names ...string) {
	c.t.Helper()
	for _, name := range names {
		if err := c.pods("DELETE").Name(name).Do(context.Background()).Error(); !apierrors.IsNotFound(err) {
			c.check(err)
		}
	}
	for _, name := range names {
		lab.Eventually(c.t, "the end of pod "+name, func() error {
			if _, err := c.get(name); !apierrors.IsNotFound(err) {
				return cmp.Or(err, errors.New("it is still there"))
			}
			return nil
		})
	}
}

func (c *Cluster) get(name string) (*corev1.Pod, error) {
	var pod corev1.Pod
	return &pod, c.pods("GET").Name(name).Do(context.Background()).Into(&pod)
}

// Get returns a pod as the API server has it.
func (c *Cluster) Get(name string) *corev1.Pod {
	c.t.Helper()
	return c.Wait(name, "there", func(*corev1.Pod) bool { return true })
}

// Wait returns the pod once it meets a condition. It logs the pod's warnings meanwhile.
func (c *Cluster) Wait(name, what string, condition func(*corev1.Pod) bool) *corev1.Pod {
	c.t.Helper()
	var pod *corev1.Pod
	polls, logged := 0, map[string]bool{}
	lab.Eventually(c.t, fmt.Sprintf("pod %s to be %s", name, what), func() (err error) {
		if pod, err = c.get(name); err != nil || condition(pod) {
			return err
		}
		if polls++; polls%15 == 0 {
			c.logWarnings(pod, logged)
		}
		status, _ := json.Marshal(pod.Status) // It came as JSON.
		if pod.Status.Phase == corev1.PodFailed {
			c.t.Fatalf("pod %s failed before it was %s: %s", name, what, status)
		}
		return fmt.Errorf("its status is %s", status)
	})
	return pod
}

// WaitRunning returns the pod once all its app containers run.
func (c *Cluster) WaitRunning(name string) *corev1.Pod {
	c.t.Helper()
	return c.Wait(name, "running", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning &&
			!slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })
	})
}

// Resize sets requests and limits of an app container in place, and waits until the kubelet reports them.
func (c *Cluster) Resize(pod, container, resources string) {
	c.t.Helper()
	wanted := Resources(resources)
	list, err := json.Marshal(wanted)
	c.check(err)
	patch := fmt.Appendf(nil, `{"spec": {"containers": [{"name": %q, "resources": {"requests": %s, "limits": %[2]s}}]}}`, container, list)
	c.check(c.API.Patch(types.StrategicMergePatchType).Namespace(Namespace).Resource("pods").Name(pod).SubResource("resize").
		Body(patch).Do(context.Background()).Error())
	c.Wait(pod, "resized", func(pod *corev1.Pod) bool {
		// The kubelet reads the limit from the quota, and goes on reporting the old one where there is none.
		actual := containerStatus(pod, container).Resources
		return actual != nil && equality.Semantic.DeepDerivative(wanted, actual.Requests)
	})
}

func containerStatus(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// ContainerID waits until a container runs, and returns the runtime's id for it.
func (c *Cluster) ContainerID(pod, container string) string {
	c.t.Helper()
	running := c.Wait(pod, "running "+container, func(pod *corev1.Pod) bool { return containerStatus(pod, container).State.Running != nil })
	return strings.TrimPrefix(containerStatus(running, container).ContainerID, guestRuntime.idPrefix)
}

// PID returns the first process of a running container, for lab.CPUs, lab.Cgroup and the like.
func (c *Cluster) PID(pod, container string) int {
	c.t.Helper()
	pid, err := strconv.Atoi(lab.Read(c.t, fmt.Sprintf(guestRuntime.pidFile, c.ContainerID(pod, container))))
	c.check(err)
	return pid
}

// Log returns the log of a container's latest run, in the runtime's format.
func (c *Cluster) Log(name, container string) string {
	c.t.Helper()
	pod := c.Get(name)
	return lab.Read(c.t, fmt.Sprintf("/var/log/pods/%s_%s_%s/%s/%d.log", Namespace, name, pod.UID, container, containerStatus(pod, container).RestartCount))
}

// Events returns the events about a pod.
func (c *Cluster) Events(pod string) []corev1.Event {
	c.t.Helper()
	events, err := c.events(c.Get(pod))
	c.check(err)
	return events
}

func (c *Cluster) events(pod *corev1.Pod) ([]corev1.Event, error) {
	var events corev1.EventList
	err := c.API.Get().Namespace(Namespace).Resource("events").Param("fieldSelector", "involvedObject.uid="+string(pod.UID)).
		Do(context.Background()).Into(&events)
	return events.Items, err
}

func (c *Cluster) logWarnings(pod *corev1.Pod, logged map[string]bool) {
	events, _ := c.events(pod) // They are only a help to the reader.
	for _, event := range events {
		if event.Type == corev1.EventTypeWarning && !logged[event.Reason] {
			logged[event.Reason] = true
			c.t.Logf("pod %s: %s: %s", pod.Name, event.Reason, event.Message)
		}
	}
}

func (c *Cluster) node() (*corev1.Node, error) {
	var node corev1.Node
	return &node, c.API.Get().Resource("nodes").Name(NodeName).Do(context.Background()).Into(&node)
}

func (c *Cluster) nodeReady() error {
	node, err := c.node()
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the Kubernetes node is not ready: %v", node.Status.Conditions)
}
