package apiserver

import (
	"context"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Condition is the type of the pod condition that SetCondition sets.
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
}

func (r Report) message() string {
	if len(r.Message) <= maxMessageBytes {
		return r.Message
	}
	return strings.ToValidUTF8(r.Message[:maxMessageBytes-3], "") + "..."
}

// RecordEvent records an event of the pod. A namespace that is gone is no error.
func (c *Client) RecordEvent(ctx context.Context, r Report) error {
	now := metav1.Now()
	event := corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: r.Namespace, GenerateName: "berth-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", UID: r.UID, Namespace: r.Namespace, Name: r.Name},
		Type:           corev1.EventTypeWarning, Reason: r.Reason, Message: r.message(),
		Source: corev1.EventSource{Component: "berth", Host: c.Node},
		Count:  1, FirstTimestamp: now, LastTimestamp: now,
	}
	if r.Placed {
		event.Type = corev1.EventTypeNormal
	}
	return unlessGone(Do(ctx, c.Core.Post().Namespace(r.Namespace).Resource("events").Body(&event)).Error())
}

// SetCondition sets the pod's condition. A pod that is gone, or has been replaced by
// another of its name, is no error.
func (c *Client) SetCondition(ctx context.Context, r Report) error {
	condition := corev1.PodCondition{Type: Condition, Status: corev1.ConditionFalse, Reason: r.Reason, Message: r.message(), LastTransitionTime: metav1.Now()}
	if r.Placed {
		condition.Status = corev1.ConditionTrue
	}
	// The UID cannot be changed, so it makes the patch fail on another pod.
	patch, err := json.Marshal(statusPatch{metav1.ObjectMeta{UID: r.UID}, corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}})
	if err != nil {
		return err
	}
	status := c.Core.Patch(types.StrategicMergePatchType).Namespace(r.Namespace).Resource("pods").Name(r.Name).SubResource("status")
	return unlessGone(Do(ctx, status.Body(patch)).Error())
}

// IsGone reports whether a write that names an object's UID failed for want of that object.
func IsGone(err error) bool {
	// An admission policy's denial is Invalid too, so the field must be looked at.
	cause, _ := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	return apierrors.IsNotFound(err) || cause.Field == "metadata.uid"
}

func unlessGone(err error) error {
	if IsGone(err) {
		return nil
	}
	return err
}

type statusPatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Status   corev1.PodStatus  `json:"status"`
}
