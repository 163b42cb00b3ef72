package main

import (
	"testing"
	"time"
)

func TestFiguresAreOfTheSlowestCase(t *testing.T) {
	r := parseResults("cpu: any\nBenchmarkA/n=2-8 \t 100 \t 900 ns/op\t 0 unproven-%\t 1200 p99-ns\n" +
		"BenchmarkA/n=4 \t 100 \t 2500.5 ns/op\t 1.5 unproven-%\t 3000 p99-ns\nPASS\n")
	for want, figure := range map[string]func(results) string{
		"900 ns":                slowest("n=2$", "ns/op"),
		"2.5 µs":                slowest("", "ns/op"),
		"1.2 µs":                p99("n=2"),
		"3 µs; 1.5% not proven": p99(""),
		"NaN ns":                slowest("n=8", "ns/op"),
	} {
		if got := figure(r); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRatios(t *testing.T) {
	ours := cost{Time: 40 * time.Microsecond}
	for want, got := range map[string]string{
		"over 380,000": ratio(cost{Time: 15100 * time.Millisecond, Cut: true}, ours),
		"7.5":          ratio(cost{Time: 300 * time.Microsecond}, ours),
		"25":           ratio(cost{Time: time.Millisecond}, ours),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
