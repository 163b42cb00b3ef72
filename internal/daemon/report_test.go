package daemon_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const tooLarge = "cpu=15,memory=1Gi"

func TestReportOutlastsFailedRequests(t *testing.T) {
	for _, method := range []string{http.MethodPatch, http.MethodPost} {
		for _, status := range []int{http.StatusForbidden, http.StatusUnprocessableEntity, http.StatusInternalServerError} {
			t.Run(fmt.Sprint(method, status), func(t *testing.T) {
				r := newRig(t).withAPI().start()
				r.API.Fail(method, status)
				r.app("huge", tooLarge)
				r.awaitLog("cannot tell the API server")
				r.awaitTrue("the other request is made all the same", func() bool {
					conditions, events := r.API.Told("huge")
					return len(conditions)+len(events) == 1
				})
				r.API.Fail(method, 0)
				r.awaitTold("huge", corev1.ConditionFalse, "OutOfcpu", "15 CPUs")
				if _, events := r.API.Told("huge"); len(events) != 1 {
					t.Errorf("there are %d events, want one", len(events))
				}
			})
		}
	}
}

// A daemon that starts between the two takes a condition to mean that the event was recorded.
func TestEventComesBeforeCondition(t *testing.T) {
	r := newRig(t).withAPI().start()
	r.app("huge", tooLarge)
	r.awaitTold("huge", corev1.ConditionFalse, "OutOfcpu", "15 CPUs")
	if writes := r.API.Writes(); !slices.Equal(writes[:2], []string{http.MethodPost, http.MethodPatch}) {
		t.Errorf("the requests were %v", writes)
	}
}

func TestANewMirrorIsToldAgain(t *testing.T) {
	r := newRig(t).withAPI().start()
	static := pod("etcd", "app:"+tooLarge, "kubernetes.io/config.source=file")
	r.Run(static)
	for range 2 {
		mirror := mirrorOf(static, pod("etcd", "app:"+tooLarge))
		r.API.Put(mirror)
		r.awaitTold("etcd", corev1.ConditionFalse, "OutOfcpu", "15 CPUs")
		r.API.Delete(mirror)
	}
}

func TestADeletedPodIsToldNothing(t *testing.T) {
	r := newRig(t).withAPI().withKubelet().checking().start()
	r.app("a", "cpu=4,memory=1Gi")
	r.app("b", "cpu=6,memory=1Gi")
	wide := r.Run(pod("wide", "app:cpu=4,memory=1Gi"))
	r.awaitTold("wide", corev1.ConditionFalse, "TopologyAffinityError", "default/b")
	r.Kubelet.Free(wide.Pod)
	r.API.Delete(wide.Pod)
	r.want(r.app("replacement", "cpu=4,memory=1Gi"), "cpus=6-7,14-15")
	r.awaitTold("replacement", corev1.ConditionFalse, "TopologyAffinityError", "default/b")
	r.awaitChecks()
	if _, events := r.API.Told("wide"); len(events) != 1 {
		t.Errorf("its events are %v", events)
	}
}
