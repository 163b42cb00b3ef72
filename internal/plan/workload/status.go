package workload

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/text/document"
)

// decodeStatuses reads the containers' IDs, and which of them have succeeded.
func decodeStatuses(v *document.Value, status *corev1.PodStatus) error {
	return cmp.Or(
		decodeContainerStatuses(v.Get("initContainerStatuses"), &status.InitContainerStatuses),
		decodeContainerStatuses(v.Get("containerStatuses"), &status.ContainerStatuses),
	)
}

func decodeContainerStatuses(v *document.Value, statuses *[]corev1.ContainerStatus) error {
	elements, err := v.Elements()
	for _, element := range elements {
		status := corev1.ContainerStatus{Name: element.Get("name").Hint(), ContainerID: element.Get("containerID").Hint()}
		if element.Get("state", "terminated", "reason").Hint() == "Completed" {
			status.State.Terminated = &corev1.ContainerStateTerminated{}
		}
		if id := element.Get("lastState", "terminated", "containerID").Hint(); id != "" {
			status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ContainerID: id}
		}
		*statuses = append(*statuses, status)
	}
	return err
}
