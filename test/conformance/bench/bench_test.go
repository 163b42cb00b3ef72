package main

import (
	"testing"
	"time"
)

func TestTargetsAreJudgedByTheSlowestCase(t *testing.T) {
	r := parseResults("cpu: any\nBenchmarkA/n=2-8 \t 100 \t 900 ns/op\t 0 unproven-%\t 1200 p99-ns\n" +
		"BenchmarkA/n=4 \t 100 \t 2500.5 ns/op\t 1.5 unproven-%\t 3000 p99-ns\nPASS\n")
	for _, c := range []struct {
		judge  func(results) (string, bool)
		figure string
		met    bool
	}{
		{under(1000, "n=2$", "ns/op"), "900 ns", true},
		{under(1000, "", "ns/op"), "2.5 µs", false},
		{exactlyUnder(5000, "n=2"), "1.2 µs", true},
		{exactlyUnder(5000, ""), "3 µs; 1.5% not proven", false},
		{under(1000, "n=8", "ns/op"), "NaN ns", false},
	} {
		if figure, met := c.judge(r); figure != c.figure || met != c.met {
			t.Errorf("got %q, %t; want %q, %t", figure, met, c.figure, c.met)
		}
	}
}

func TestRatios(t *testing.T) {
	ours := cost{Time: 40 * time.Microsecond}
	for want, got := range map[string]string{
		"over 380,000 (met: 100,000)": ratio(cost{Time: 15100 * time.Millisecond, Cut: true}, ours, 100_000),
		"7.5 (**missed**: 10)":        ratio(cost{Time: 300 * time.Microsecond}, ours, 10),
		"25":                          ratio(cost{Time: time.Millisecond}, ours, 0),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
