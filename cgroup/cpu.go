package cgroup

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Throttling tells how often a group has run into its quota.
type Throttling struct {
	Periods, ThrottledPeriods int64
	ThrottledTime             time.Duration
}

// Throttling returns the counts since the group was made.
func (g Group) Throttling() (Throttling, error) {
	stat, err := g.readCounters(CPU, "cpu.stat")
	waited := time.Duration(stat["throttled_time"]) + time.Duration(stat["throttled_usec"])*time.Microsecond
	return Throttling{stat["nr_periods"], stat["nr_throttled"], waited}, err
}

// Weight returns the group's shares on v1, and its weight on v2.
func (g Group) Weight() (uint64, error) {
	weight, err := g.readLimit(CPU, g.pick("cpu.shares", "cpu.weight"))
	return uint64(weight.value), err
}

// Quota returns the group's own quota and its period, in microseconds.
func (g Group) Quota() (quota Limit, periodMicros uint64, err error) {
	if g.Version == V1 {
		quota, quotaErr := g.readLimit(CPU, "cpu.cfs_quota_us")
		period, err := g.readLimit(CPU, "cpu.cfs_period_us")
		return quota, uint64(period.value), cmp.Or(quotaErr, err)
	}
	text, err := g.read(CPU, "cpu.max")
	if err != nil {
		return Limit{}, 0, err
	}
	first, second, _ := strings.Cut(text, " ")
	quota, quotaErr := parseLimit(first)
	periodMicros, err = strconv.ParseUint(second, 10, 64)
	if err = cmp.Or(quotaErr, err); err != nil {
		return Limit{}, 0, fmt.Errorf("%s: cpu.max: %w", g.Dirs[CPU], err)
	}
	return quota, periodMicros, nil
}

func (g Group) setWeight(l *Limits) error {
	switch {
	case l.Shares == 0 && l.Weight == 0:
		return nil
	case g.Version == V1 && l.Shares != 0:
		return g.setLimit(CPU, "cpu.shares", AtMost(int64(clampShares(l.Shares))), 1)
	case g.Version == V2 && l.Weight >= MinWeight && l.Weight <= MaxWeight:
		return g.setLimit(CPU, "cpu.weight", AtMost(int64(l.Weight)), 1)
	}
	return fmt.Errorf("cgroup v%d needs %s", g.Version, g.pick("shares", "a weight from 1 to 10000"))
}

func (g Group) setQuota(l *Limits) error {
	if l.Quota.IsZero() && l.PeriodMicros == 0 {
		return nil
	}
	oldQuota, oldPeriod, err := g.Quota()
	if err != nil {
		return err
	}
	want := Limits{Quota: cmp.Or(l.Quota, oldQuota), PeriodMicros: cmp.Or(l.PeriodMicros, oldPeriod)}
	if g.Version == V1 {
		return g.setQuotaV1(want.Quota, AtMost(int64(want.PeriodMicros)), want.PeriodMicros > oldPeriod)
	}
	if err := g.write(CPU, "cpu.max", want.CPUMax()); err != nil {
		return err
	}
	got, err := g.read(CPU, "cpu.max")
	if err == nil && got != want.CPUMax() {
		return g.notHeld(CPU, "cpu.max", want.CPUMax(), got)
	}
	return err
}

// setQuotaV1 orders its two writes so that the ratio between them stays within
// the old or the new one: v1 refuses a ratio above the parent's.
func (g Group) setQuotaV1(quota, period Limit, periodGrows bool) error {
	if periodGrows {
		if err := g.setLimit(CPU, "cpu.cfs_period_us", period, 1); err != nil {
			return err
		}
	}
	if err := g.setLimit(CPU, "cpu.cfs_quota_us", quota, 1); err != nil || periodGrows {
		return err
	}
	return g.setLimit(CPU, "cpu.cfs_period_us", period, 1)
}
