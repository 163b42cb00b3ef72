package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Condition is the type of the pod condition that Report sets.
const Condition corev1.PodConditionType = "berth/Placed"

// maxMessageBytes is the API's limit on the note of an event.
const maxMessageBytes = 1024

// Report is news of a pod's placement for its owner.
type Report struct {
	UID             types.UID
	Namespace, Name string
	// Placed is true once the pod has all that it is due.
	Placed          bool
	Reason, Message string
	// Reworded is set if the reason is the last report's, which is worth no event.
	Reworded bool
}

// Send sets the pod's condition and records an event. A pod that is gone, or has
// been replaced by another of its name, is no error.
func (c *Client) Send(ctx context.Context, r Report) error {
	if len(r.Message) > maxMessageBytes {
		r.Message = strings.ToValidUTF8(r.Message[:maxMessageBytes-3], "") + "..."
	}
	now := metav1.Now()
	condition := corev1.PodCondition{Type: Condition, Status: corev1.ConditionFalse, Reason: r.Reason, Message: r.Message, LastTransitionTime: now}
	event := corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: r.Namespace, GenerateName: "berth-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", UID: r.UID, Namespace: r.Namespace, Name: r.Name},
		Type:           corev1.EventTypeWarning, Reason: r.Reason, Message: r.Message,
		Source: corev1.EventSource{Component: "berth", Host: c.Node},
		Count:  1, FirstTimestamp: now, LastTimestamp: now,
	}
	if r.Placed {
		condition.Status, event.Type = corev1.ConditionTrue, corev1.EventTypeNormal
	}
	// The UID cannot be changed, so it makes the patch fail on another pod.
	patch, err := json.Marshal(statusPatch{metav1.ObjectMeta{UID: r.UID}, corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}})
	if err != nil {
		return err
	}
	status := c.Core.Patch(types.StrategicMergePatchType).Namespace(r.Namespace).Resource("pods").Name(r.Name).SubResource("status")
	err = Do(ctx, status.Body(patch)).Error()
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsConflict(err):
		return nil
	case r.Reworded || err != nil && !apierrors.IsForbidden(err):
		return err
	}
	return errors.Join(err, Do(ctx, c.Core.Post().Namespace(r.Namespace).Resource("events").Body(&event)).Error())
}

type statusPatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Status   corev1.PodStatus  `json:"status"`
}
