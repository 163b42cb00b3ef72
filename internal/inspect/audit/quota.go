package audit

import (
	"errors"
	"slices"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/text/phrase"
)

// checkQuota finds quotas that are in force and have stalled a holder of
// exclusive CPUs: its own, or one further up, such as its pod's.
func (a *auditor) checkQuota(h *holder) {
	if h.CPUs.IsZero() {
		return
	}
	var seen []string
	for _, group := range h.groups {
		for group = group.Only(cgroup.CPU); group.Exists() && !slices.Contains(seen, group.String()); group = group.Parent() {
			seen = append(seen, group.String())
			quota, period, err := group.Quota()
			micros, bounded := quota.Bound()
			if errors.Is(err, errors.ErrUnsupported) || a.gaps.add("the quota of "+h.String(), err) || !bounded {
				continue
			}
			counts, err := group.Throttling()
			if a.gaps.add("the quota of "+h.String(), err) || counts.ThrottledPeriods == 0 {
				continue
			}
			a.find(h, Finding{Kind: Throttled}, "%s holds %s, but has been stalled for %s, in %d of %d periods, by a quota of %.4g CPUs on %s",
				h, phrase.CPUs(h.CPUs), counts.ThrottledTime.Round(time.Millisecond), counts.ThrottledPeriods, counts.Periods,
				float64(micros)/float64(period), group)
		}
	}
}
