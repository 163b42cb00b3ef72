package main

import (
	"fmt"
	"time"
)

// target is a row about berth alone, judged from a Go benchmark of its module.
type target struct {
	work, goal string
	source     benchmark
	judge      func(results) (figure string, met bool)
}

const milliseconds = float64(time.Millisecond)

var targets = []target{
	{"Decision alone, 2 to 8 nodes, the slowest of 9 cases", "20 µs, 30 allocations",
		benchmark{"./placement/joint", "HalfFull/nodes=[248]$", "300ms"}, func(r results) (string, bool) {
			slowest, allocations := r.most("", "ns/op"), r.most("", "allocs/op")
			return fmt.Sprintf("%s, %.0f allocations", duration(slowest), allocations), slowest < 20e3 && allocations < 30
		}},
	{"Decision alone, 64 nodes, half full, two kinds of device", "1 ms",
		benchmark{"./placement/joint", "HalfFull/nodes=64", "300ms"}, under(milliseconds, "", "ns/op")},
	{"Decision alone, 34 nodes, fragmented, p99", "1 ms", fragmented, exactlyUnder(milliseconds, "nodes=34")},
	{"Decision alone, 64 nodes, fragmented, one wide container, p99", "1 ms", fragmented, exactlyUnder(milliseconds, "nodes=64(/restricted)?$")},
	{"The same, three wide containers in pod scope", "1 ms", fragmented, exactlyUnder(milliseconds, "pod-scope")},
	{"The same in container scope", "1 ms", benchmark{"./placement/joint", "Constructed/^wide-containers=3", "50x"}, exactlyUnder(milliseconds, "")},
	{"Decision alone, the worst constructed input", "50 ms", benchmark{"./placement/joint", "Constructed", "5x"}, under(50*milliseconds, "", "max-ns")},
	{"`--placement kubelet`, the hardest decision on 16 nodes", "1 s",
		benchmark{"./placement/kubelet", "Hardest/nodes=16", "300ms"}, under(1000*milliseconds, "", "ns/op")},
	{"Admission and release on tmpfs, 1,000 containers held against 10", "twice the time",
		benchmark{".", "Admit/tmpfs", "1s"}, func(r results) (string, bool) {
			many, few := r.most("=1000$", "ns/op"), r.most("=10$", "ns/op")
			return duration(many) + " against " + duration(few), many <= 2*few
		}},
	{"`berth plan`, 100,000 events, none refused", "5 s", replay, under(5000*milliseconds, "/100000-.*roomy", "ns/op")},
	{"The same, over half refused", "5 s", replay, under(5000*milliseconds, "/100000-.*crowded", "ns/op")},
	{"`berth plan`, 1,000,000 events, none refused", "linear", replay, linear("roomy")},
	{"The same, over half refused", "linear", replay, linear("crowded")},
	{"`berth plan`, 1,000 machines and 30,000 pods", "30 s", benchmark{"./internal/cli", "Fleet", "1x"}, under(30_000*milliseconds, "", "ns/op")},
	{"`berth run -- true`, start to exit, on tmpfs", "30 ms", benchmark{"./internal/job", "Run/(cpus|memory)", "1s"}, under(30*milliseconds, "", "ns/op")},
}

var (
	fragmented = benchmark{"./placement/joint", "Fragmented", "500x"}
	replay     = benchmark{"./internal/cli", "Plan/events/joint", "1x"}
)

func under(limit float64, cases string, u unit) func(results) (string, bool) {
	return func(r results) (string, bool) { return duration(r.most(cases, u)), r.most(cases, u) < limit }
}

// linear allows ten times the events twelve times as long.
func linear(load string) func(results) (string, bool) {
	return func(r results) (string, bool) {
		long, short := r.most("/1000000-.*"+load, "ns/op"), r.most("/100000-.*"+load, "ns/op")
		return duration(long), long < 12*short
	}
}

// exactlyUnder also requires that the search never gave up.
func exactlyUnder(limit float64, cases string) func(results) (string, bool) {
	return func(r results) (string, bool) {
		figure, met := under(limit, cases, "p99-ns")(r)
		if unproven := r.most(cases, "unproven-%"); unproven > 0 {
			return fmt.Sprintf("%s; %s%% not proven", figure, rounded(unproven)), false
		}
		return figure, met
	}
}

func printTargets(s settings) error {
	printHead("Work", "Measured", "Target")
	done := map[benchmark]results{}
	for _, t := range targets {
		if done[t.source] == nil {
			var err error
			if done[t.source], err = t.source.run(s.root); err != nil {
				return err
			}
		}
		figure, met := t.judge(done[t.source])
		printRow(t.work, figure, verdict(met)+" "+t.goal)
	}
	return nil
}
