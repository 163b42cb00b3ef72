package checkpoint

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/kube"
)

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// initHasEnded reports whether an init container has run to its end.
func initHasEnded(pod *corev1.Pod, container string) bool {
	return pod.Status.Phase == corev1.PodRunning || slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == container && s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
	})
}

// Containers returns the container IDs in the pods' statuses, for Read.
func Containers(pods []*corev1.Pod) *containermap.Map {
	ids := &containermap.Map{}
	for _, pod := range pods {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			urls := []string{status.ContainerID}
			if last := status.LastTerminationState.Terminated; last != nil {
				urls = []string{last.ContainerID, status.ContainerID}
			}
			for _, url := range urls {
				// A status has "containerd://ID", and the file only the ID.
				if id := url[strings.LastIndex(url, "/")+1:]; id != "" {
					ids.Add(containermap.ID(id), containermap.Ref{PodUID: string(kube.KubeletUID(pod)), Container: status.Name})
				}
			}
		}
	}
	return ids
}
