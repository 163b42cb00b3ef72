package enforce

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/nri"
)

// resizeTimeout is how long the kubelet may take over a resize.
const resizeTimeout = 30 * time.Second

// defaultPeriodMicros is the kernel's and the kubelet's period for a quota.
const defaultPeriodMicros = 100000

// podQuota is the state of the quota on a pod's cgroup.
type podQuota struct {
	// micros is what the cgroup had when its quota was lifted.
	micros int64
	// sliceLifted is set once systemd has been told of that.
	sliceLifted bool
	// doubtUntil is how long the quota is read at every poll, after a resize or a busy ledger.
	doubtUntil time.Time
}

func (q *podQuota) inDoubt() bool { return !q.doubtUntil.IsZero() && time.Now().Before(q.doubtUntil) }

// sliceQuota is a change to a pod's slice, or a container's scope, that systemd is yet to be told of.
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

// liftQuotaLocked takes the quota off a pod's cgroup, where it would throttle exclusive
// CPUs as well. The containers in the shared pool still have their own.
func (e *Enforcer) liftQuotaLocked(ctx context.Context, p *pod) (lifted bool) {
	if p.Cgroup == "" {
		return false
	}
	group := e.options.Cgroups.Cgroup(p.Cgroup)
	micros, err := quotaOf(group)
	if err == nil && micros != nri.NoQuota {
		p.quota.micros = micros
		p.quota.sliceLifted = false
		// Once it is lifted, only the record knows what it was.
		err = e.storeUndosLocked(ctx, p)
		if err == nil {
			err = group.Set(cgroup.Limits{Quota: cgroup.Unlimited()})
		}
		lifted = err == nil
	}
	if errors.Is(err, engine.ErrBusy) {
		p.quota.doubtUntil = time.Now().Add(resizeTimeout)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.log.Warn("cannot lift the quota of a pod's cgroup, so its exclusive CPUs may be throttled", "pod", p.String(), "error", err)
	}
	return lifted
}

// liftScopeLocked takes the quota off the scope above crun's inner cgroup. crun gives
// systemd a container's quota, and does not take it back.
func (e *Enforcer) liftScopeLocked(c *container) []sliceQuota {
	err := e.options.Cgroups.Cgroup(c.Cgroup).Set(cgroup.Limits{Quota: cgroup.Unlimited()})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.log.Warn("cannot lift the quota of a container's scope, so its exclusive CPUs may be throttled", "pod", c.pod.String(), "error", err)
	}
	if !strings.HasSuffix(c.Cgroup, ".scope") {
		return nil
	}
	return []sliceQuota{{path.Base(c.Cgroup), cgroup.Unlimited()}}
}

// verifyQuotaLocked lifts a quota that has come back, as it does at a resize, and puts
// it back when the pod has exclusive CPUs no more.
func (e *Enforcer) verifyQuotaLocked(ctx context.Context, p *pod) sliceQuota {
	if !p.hasCPUs {
		return e.restoreQuotaLocked(p)
	}
	if e.liftQuotaLocked(ctx, p) && !p.quota.inDoubt() {
		e.options.Metrics.DriftRepaired.Inc()
	}
	if p.quota.sliceLifted || p.undoStale || !strings.HasSuffix(p.Cgroup, ".slice") {
		return sliceQuota{}
	}
	p.quota.sliceLifted = true
	return sliceQuota{path.Base(p.Cgroup), cgroup.Unlimited()}
}

func (e *Enforcer) restoreQuotaLocked(p *pod) sliceQuota {
	was := p.quota
	if was.micros == 0 {
		return sliceQuota{}
	}
	group := e.options.Cgroups.Cgroup(p.Cgroup)
	quota, periodMicros, err := group.Quota()
	// A quota that is there is the kubelet's, and newer.
	_, bounded := quota.Bound()
	if err == nil && !bounded {
		err = group.Set(cgroup.Limits{Quota: cgroup.AtMost(was.micros)})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.log.Warn("cannot put back the quota of a pod's cgroup", "pod", p.String(), "error", err)
		return sliceQuota{}
	}
	p.quota = podQuota{doubtUntil: was.doubtUntil}
	p.undoStale = true
	if err != nil || bounded || !was.sliceLifted || periodMicros == 0 {
		return sliceQuota{}
	}
	return sliceQuota{path.Base(p.Cgroup), cgroup.AtMost(was.micros * 1e6 / int64(periodMicros))}
}
