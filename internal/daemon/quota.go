package daemon

import (
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/k8s/nri"
)

// sliceQuota is a change to a pod's cgroup that systemd is yet to be told of.
type sliceQuota struct {
	name      string
	perSecond cgroup.Limit
}

func quotaOf(group cgroup.Group) (int64, error) {
	quota, _, err := group.Quota()
	if micros, bounded := quota.Bound(); bounded {
		return micros, err
	}
	return nri.NoQuota, err
}

// liftPodQuota takes the quota off a pod's cgroup, where it would throttle
// exclusive CPUs as well. The containers in the shared pool still have their own.
func (k *keeper) liftPodQuota(p *pod) (found bool) {
	if p.Cgroup == "" {
		return false
	}
	group := k.Host.Cgroup(p.Cgroup)
	quota, err := quotaOf(group)
	if found = err == nil && quota != nri.NoQuota; found {
		p.quotaMicros, p.undoStale, p.sliceLifted = quota, true, false
		err = group.Set(cgroup.Limits{Quota: cgroup.Unlimited()})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.Log.Warn("cannot lift the quota of a pod's cgroup, so its exclusive CPUs may be throttled", "pod", p.String(), "error", err)
	}
	return found && err == nil
}

// verifyPodQuota lifts a quota that has come back, as it does at a resize, and puts
// it back when the pod has exclusive CPUs no more.
func (k *keeper) verifyPodQuota(p *pod) sliceQuota {
	if p.grant == nil || p.grant.CPUs().IsZero() {
		return k.restorePodQuota(p)
	}
	if k.liftPodQuota(p) && time.Now().After(p.quotaDoubtUntil) {
		k.metrics.DriftRepaired.Inc()
	}
	if p.sliceLifted || !strings.HasSuffix(p.Cgroup, ".slice") {
		return sliceQuota{}
	}
	p.sliceLifted = true
	return sliceQuota{path.Base(p.Cgroup), cgroup.Unlimited()}
}

func (k *keeper) restorePodQuota(p *pod) sliceQuota {
	if p.quotaMicros == 0 {
		return sliceQuota{}
	}
	group, micros, wasLifted := k.Host.Cgroup(p.Cgroup), p.quotaMicros, p.sliceLifted
	quota, periodMicros, err := group.Quota()
	// A quota that is there is the kubelet's, and newer.
	_, bounded := quota.Bound()
	if err == nil && !bounded {
		err = group.Set(cgroup.Limits{Quota: cgroup.AtMost(micros)})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.Log.Warn("cannot put back the quota of a pod's cgroup", "pod", p.String(), "error", err)
		return sliceQuota{}
	}
	if p.quotaMicros, p.sliceLifted, p.undoStale = 0, false, true; err != nil || bounded || !wasLifted || periodMicros == 0 {
		return sliceQuota{}
	}
	return sliceQuota{path.Base(p.Cgroup), cgroup.AtMost(micros * 1e6 / int64(periodMicros))}
}
