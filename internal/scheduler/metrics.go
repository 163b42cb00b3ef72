package scheduler

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// bindResult is how a bind went.
type bindResult string

const (
	bindDone bindResult = "bound"
	// bindRefused is for a machine that has changed since the filter, and bindFailed for the API server's error.
	bindRefused bindResult = "refused"
	bindFailed  bindResult = "failed"
)

type metrics struct {
	registry                    *prometheus.Registry
	calls                       *prometheus.HistogramVec
	bindings, evictions, claims *prometheus.CounterVec
	verdicts, refusals, wakeups prometheus.Counter
}

func newMetrics(v *view) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("berth_scheduler_", registry))
	gauge := func(options prometheus.GaugeOpts, count func() int) {
		factory.NewGaugeFunc(options, func() float64 {
			v.mu.Lock()
			defer v.mu.Unlock()
			return float64(count())
		})
	}
	gauge(prometheus.GaugeOpts{Name: "waiting_pods", Help: "Pods that every machine has refused."}, func() int { return len(v.waiting.byPod) })
	gauge(prometheus.GaugeOpts{Name: "booked_pods", Help: "Pods that have room booked and are not bound yet."}, func() int { return len(v.booked) })
	for _, s := range standings {
		gauge(prometheus.GaugeOpts{
			Name: "machines", Help: "Kubernetes nodes that are judged, and the others by why not.", ConstLabels: prometheus.Labels{"object": string(s)},
		}, func() (count int) {
			for _, m := range v.machines {
				if m.node != nil && m.standing == s {
					count++
				}
			}
			return count
		})
	}
	m := &metrics{
		registry: registry,
		calls: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "call_duration_seconds", Help: "The extender's own time in a call, without its waits for the API server or an earlier bind.",
			Buckets: []float64{.0001, .00025, .0005, .001, .002, .003, .004, .005, .0075, .01, .015, .02, .025, .05, .1, .25, 1},
		}, []string{"verb"}),
		bindings:  factory.NewCounterVec(prometheus.CounterOpts{Name: "bindings_total", Help: "Binds, by how they went."}, []string{"result"}),
		evictions: factory.NewCounterVec(prometheus.CounterOpts{Name: "evictions_total", Help: "Pods that berth has evicted itself."}, []string{"cause"}),
		claims:    factory.NewCounterVec(prometheus.CounterOpts{Name: "claim_writes_total", Help: "Writes of claims' allocations, by how they went."}, []string{"result"}),
		verdicts:  factory.NewCounter(prometheus.CounterOpts{Name: "verdicts_total", Help: "Verdicts that a filter worked out, as none was remembered."}),
		refusals:  factory.NewCounter(prometheus.CounterOpts{Name: "refusals_total", Help: "Filters that passed no machine."}),
		wakeups:   factory.NewCounter(prometheus.CounterOpts{Name: "wakeups_total", Help: "Waiting pods that were woken."}),
	}
	for _, result := range []bindResult{bindDone, bindRefused, bindFailed} {
		m.bindings.WithLabelValues(string(result))
	}
	for _, why := range []cause{preempted, stuck} {
		m.evictions.WithLabelValues(string(why))
	}
	return m
}
