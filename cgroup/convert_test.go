package cgroup

import (
	"reflect"
	"strings"
	"testing"
)

func TestWeights(t *testing.T) {
	for _, c := range []struct{ shares, linear, curve uint64 }{
		{0, 0, 0}, {1, 1, 1}, {2, 1, 1}, {102, 4, 17}, {1024, 39, 100}, {4096, 157, 303},
		{262144, 10000, 10000}, {1 << 63, 10000, 10000},
	} {
		if linear, curve := LinearWeight(c.shares), CurveWeight(c.shares); linear != c.linear || curve != c.curve {
			t.Errorf("%d shares give %d and %d, want %d and %d", c.shares, linear, curve, c.linear, c.curve)
		}
	}
}

func TestConvert(t *testing.T) {
	for _, c := range []struct {
		v1     V1Resources
		want   Limits
		cpuMax string
	}{
		{V1Resources{}, Limits{}, ""},
		{V1Resources{Shares: 1024}, Limits{Shares: 1024, Weight: 39}, ""},
		{V1Resources{QuotaMicros: 150000}, Limits{Quota: AtMost(150000)}, "150000 100000"},
		{V1Resources{QuotaMicros: -1, PeriodMicros: 5000}, Limits{Quota: Unlimited(), PeriodMicros: 5000}, "max 5000"},
		{V1Resources{PeriodMicros: 5000}, Limits{PeriodMicros: 5000}, "max 5000"},
		{V1Resources{MemoryBytes: 100}, Limits{Memory: AtMost(100)}, ""},
		{V1Resources{MemoryBytes: 100, MemoryAndSwapBytes: 100}, Limits{Memory: AtMost(100), Swap: AtMost(0)}, ""},
		{V1Resources{MemoryBytes: 100, MemoryAndSwapBytes: 130}, Limits{Memory: AtMost(100), Swap: AtMost(30)}, ""},
		{V1Resources{MemoryBytes: 100, MemoryAndSwapBytes: -1}, Limits{Memory: AtMost(100), Swap: Unlimited()}, ""},
		{V1Resources{MemoryBytes: -1}, Limits{Memory: Unlimited(), Swap: Unlimited()}, ""},
		{V1Resources{MemoryBytes: -1, MemoryAndSwapBytes: 7}, Limits{Memory: Unlimited(), Swap: AtMost(7)}, ""},
	} {
		got, err := c.v1.Convert(LinearWeight)
		if err != nil || !reflect.DeepEqual(got, c.want) || got.CPUMax() != c.cpuMax {
			t.Errorf("%+v gives %+v, %q, %v; want %+v, %q", c.v1, got, got.CPUMax(), err, c.want, c.cpuMax)
		}
	}
	for v1, want := range map[V1Resources]string{
		{MemoryAndSwapBytes: 5}:                 "needs a limit on memory",
		{MemoryBytes: 9, MemoryAndSwapBytes: 5}: "is below",
		{MemoryBytes: -2}:                       "-2 is no limit",
	} {
		if _, err := v1.Convert(CurveWeight); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q", v1, err, want)
		}
	}
}
