package scheduler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/dra/allocate"
)

// berth writes an allocation in one filter, and passes the pod in the next, once kube-scheduler has seen it.
// The API server lets two claims have one device. But a watch is in order, so once it shows an allocation it
// has shown every earlier one, whoever made it. So a pod passes, and is bound, only if its allocations hold
// beside all that the watch shows with them. One that does not is withdrawn.

// write is a claim as it was read, and its next allocation, or nil.
type write struct {
	claim      *resourceapi.ResourceClaim
	allocation *resourceapi.AllocationResult
}

// claimWriter fails if the claim has changed since it was read.
type claimWriter interface {
	writeClaim(ctx context.Context, w write, pod types.UID) error
}

type apiClaims struct{ *rest.RESTClient }

func (c apiClaims) writeClaim(ctx context.Context, w write, pod types.UID) error {
	type status struct {
		Allocation *resourceapi.AllocationResult `json:"allocation"`
	}
	type patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   *status           `json:"status,omitempty"`
	}
	claim := w.claim
	send := func(p patch, subresources ...string) error {
		p.Metadata.UID, p.Metadata.ResourceVersion = claim.UID, claim.ResourceVersion
		body, err := json.Marshal(p)
		if err != nil {
			return err
		}
		request := c.Patch(types.MergePatchType).Namespace(claim.Namespace).Resource("resourceclaims").Name(claim.Name).SubResource(subresources...)
		claim = new(resourceapi.ResourceClaim)
		return apiserver.Do(ctx, request.Body(body)).Into(claim)
	}
	if w.allocation == nil {
		return send(patch{Status: &status{}}, "status")
	}
	// The finalizer keeps the claim until Kubernetes has freed its devices.
	mark := metav1.ObjectMeta{Annotations: map[string]string{allocate.AllocatedKey: string(pod)}}
	if !slices.Contains(claim.Finalizers, resourceapi.Finalizer) {
		mark.Finalizers = append(slices.Clip(claim.Finalizers), resourceapi.Finalizer)
	}
	if err := send(patch{Metadata: mark}); err != nil {
		return err
	}
	// Without a time, kube-scheduler would set one, and the API server refuse that change.
	allocation := *w.allocation
	allocation.AllocationTimestamp = new(metav1.Now())
	return send(patch{Status: &status{&allocation}}, "status")
}

// awaitClaims waits until the watch shows each of a pod's claims as wanted.
func (e *extender) awaitClaims(ctx context.Context, p *pod, patience time.Duration, wanted func(*resourceapi.ResourceClaim) bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		e.mu.Lock()
		lags := e.hasClaimsLocked(p) && slices.ContainsFunc(e.claimsOfLocked(p), func(claim *resourceapi.ResourceClaim) bool { return claim == nil || !wanted(claim) })
		changed := e.claims.changed
		e.mu.Unlock()
		if !lags {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.New("the watch of claims lags behind the API server")
		}
	}
}

// unreservedLocked returns those of a pod's claims that have berth's allocation and no pod yet.
func (v *view) unreservedLocked(p *pod) []*resourceapi.ResourceClaim {
	if !v.hasClaimsLocked(p) || !v.claims.allocates {
		return nil
	}
	return slices.DeleteFunc(v.claimsOfLocked(p), func(claim *resourceapi.ResourceClaim) bool { return !isUnreserved(claim) })
}

// isOthersLocked reports whether a claim was allocated for another pod that shares it, and is on its way.
func (v *view) isOthersLocked(claim *resourceapi.ResourceClaim, p *pod) bool {
	return allocatedFor(claim) != p.uid && v.isComingLocked(allocatedFor(claim))
}

// withdrawalsLocked is for a pod that cannot use its claims' devices. awaited is a claim that must keep its own.
func (v *view) withdrawalsLocked(p *pod) (withdrawals []write, awaited *resourceapi.ResourceClaim) {
	for _, claim := range v.unreservedLocked(p) {
		if v.isOthersLocked(claim, p) {
			awaited = claim
		} else {
			withdrawals = append(withdrawals, write{claim: claim})
		}
	}
	return withdrawals, awaited
}

func (v *view) holdsLocked(claim *resourceapi.ResourceClaim, machine string) bool {
	return v.siteLocked(v.machineLocked(machine)).Holds(claim, v.claims.books)
}

// prepareClaims comes before a filter, for which all other pods wait.
func (e *extender) prepareClaims(ctx context.Context, p *pod) error {
	patience := catchUpPatience
	if !e.claims.allocates {
		patience = bindPatience
	}
	err := e.awaitClaims(ctx, p, patience, func(claim *resourceapi.ResourceClaim) bool { return !e.claims.expected[nameOf(claim)].written })
	if err != nil && e.claims.allocates {
		return err
	}
	e.mu.Lock()
	e.unexpectLocked(p)
	var lost []write
	for _, claim := range e.unreservedLocked(p) {
		machine := allocate.TiedTo(claim.Status.Allocation)
		if booked := e.booked[allocatedFor(claim)]; machine == "" && booked != nil {
			machine = booked.name
		}
		if machine == "" || !e.holdsLocked(claim, machine) {
			lost = append(lost, write{claim: claim})
		}
	}
	// Its other claims were chosen to go with those.
	own, _ := e.withdrawalsLocked(p)
	e.mu.Unlock()
	if lost == nil {
		return nil
	}
	lost = append(own, slices.DeleteFunc(lost, func(w write) bool { return slices.Contains(own, w) })...)
	return errors.Join(e.writeClaims(ctx, p.uid, lost), errors.New("the devices of its claims are not to be had any more, so others will be chosen"))
}

// confirmClaims comes before a bind, when kube-scheduler has reserved the claims for the pod. It reports whether their devices are known.
func (e *extender) confirmClaims(ctx context.Context, p *pod, machine string) (known bool, _ error) {
	err := e.awaitClaims(ctx, p, catchUpPatience, func(claim *resourceapi.ResourceClaim) bool {
		return slices.ContainsFunc(claim.Status.ReservedFor, func(user resourceapi.ResourceClaimConsumerReference) bool {
			return user.UID == p.uid || user.Resource != "pods"
		})
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case !e.hasClaimsLocked(p):
		return len(p.claims) == 0, nil
	case err != nil && e.claims.allocates:
		return false, err
	case err != nil:
		e.log.Warn("a pod is bound without regard to its claims", "pod", p.String(), "error", err)
		return false, nil
	}
	known = e.locatesLocked(e.machineLocked(machine), p)
	if !e.claims.allocates {
		return known, nil
	}
	for i, claim := range e.claimsOfLocked(p) {
		// kube-scheduler allocates the claim for extended resources itself, and may not have seen berth's.
		isNew := claim != nil && len(claim.Status.ReservedFor) == 1 && (allocatedFor(claim) != "" || p.claims[i].Alias == "")
		if isNew && !e.holdsLocked(claim, machine) {
			return false, fmt.Errorf("berth: the devices of claim %s are not to be had any more", claim.Name)
		}
	}
	return known, nil
}

// writeClaims stops at the first failure. After one, the watch shows whether the write was made all the same.
func (e *extender) writeClaims(ctx context.Context, pod types.UID, writes []write) error {
	for _, w := range writes {
		name, result := nameOf(w.claim), "allocated"
		if w.allocation == nil {
			result = "withdrawn"
		}
		if err := e.claimAPI.writeClaim(ctx, w, pod); err != nil {
			e.metrics.claims.WithLabelValues("failed").Inc()
			e.log.Info("cannot write a claim", "claim", name.String(), "error", err)
			return fmt.Errorf("cannot write claim %s: %w", name.Name, err)
		}
		e.metrics.claims.WithLabelValues(result).Inc()
		e.mu.Lock()
		if _, unseen := e.claims.expected[name]; unseen && w.allocation != nil {
			e.claims.expected[name] = expectation{pod, time.Now().Add(bindTime), true}
		}
		e.mu.Unlock()
	}
	return nil
}
