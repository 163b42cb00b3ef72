//go:build release && linux

package cluster

import (
	"fmt"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/berth/berth/test/controlplane"
)

type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

func (s series) String() string {
	if slices.Max(s) >= 100 {
		return fmt.Sprintf("%.0f (%.0f-%.0f)", s.median(), slices.Min(s), slices.Max(s))
	}
	return fmt.Sprintf("%.3g (%.3g-%.3g)", s.median(), slices.Min(s), slices.Max(s))
}

// figures has each run's value of what was measured.
type figures map[string]series

func (f figures) add(what string, value float64) { f[what] = append(f[what], value) }

type metrics map[string]*dto.MetricFamily

func parseMetrics(text string) metrics {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return must(parser.TextToMetricFamilies(strings.NewReader(text)))
}

func extenderMetrics(e *controlplane.Extender) metrics {
	return parseMetrics(must(controlplane.Fetch(e.Address + "/metrics")))
}

func serverMetrics(c *controlplane.Cluster) metrics {
	return parseMetrics(string(must(c.Admin.Client.Core.Get().AbsPath("metrics").DoRaw(c.T.Context()))))
}

func label(m *dto.Metric, name string) string {
	return m.Label[slices.IndexFunc(m.Label, func(pair *dto.LabelPair) bool { return pair.GetName() == name })].GetValue()
}

func (m metrics) own(verb string) *dto.Histogram {
	all := m["berth_scheduler_call_duration_seconds"].Metric
	return all[slices.IndexFunc(all, func(one *dto.Metric) bool { return label(one, "verb") == verb })].Histogram
}

// quantile is of the samples between two readings, and takes them to lie evenly in their bucket.
func quantile(before, after *dto.Histogram, q float64) float64 {
	rank := q * float64(after.GetSampleCount()-before.GetSampleCount())
	var low, below float64
	for i, bucket := range after.Bucket {
		high, count := bucket.GetUpperBound(), float64(bucket.GetCumulativeCount()-before.Bucket[i].GetCumulativeCount())
		if count >= rank {
			return low + (high-low)*(rank-below)/(count-below)
		}
		low, below = high, count
	}
	return low
}

// addOwn adds up the two verbs' quantiles, as if a pod with a slow filter also had a slow bind.
func (f figures) addOwn(before, after metrics, pods int) {
	for _, percent := range []float64{50, 99} {
		var seconds float64
		for _, verb := range []string{"filter", "bind"} {
			seconds += quantile(before.own(verb), after.own(verb), percent/100)
		}
		f.add(fmt.Sprintf("extender: own ms for a pod, p%v", percent), 1000*seconds)
	}
	verdicts := func(m metrics) float64 { return m["berth_scheduler_verdicts_total"].Metric[0].Counter.GetValue() }
	f.add("extender: verdicts worked out for a pod", (verdicts(after)-verdicts(before))/float64(pods))
}

// addCalls counts what everyone has written to the API server, or read from it one by one.
func (f figures) addCalls(before, after metrics, pods int) {
	calls := map[string]float64{}
	for sign, reading := range map[float64]metrics{-1: before, 1: after} {
		for _, m := range reading["apiserver_request_total"].Metric {
			verb, resource := label(m, "verb"), label(m, "resource")
			if verb != "WATCH" && verb != "LIST" && slices.Contains([]string{"pods", "machinestates", "nodes", "events"}, resource) {
				calls[strings.TrimSpace(fmt.Sprintln(verb, resource, label(m, "subresource")))] += sign * m.Counter.GetValue()
			}
		}
	}
	for call, count := range calls {
		if count > 0 {
			f.add("requests for a pod: "+call, count/float64(pods))
		}
	}
}
