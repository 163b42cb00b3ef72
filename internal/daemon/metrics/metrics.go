// Package metrics has what `berth serve` tells Prometheus.
package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Metrics is the daemon's counters.
type Metrics struct {
	Registry *prometheus.Registry

	Admissions, Adoptions, DriftRepaired, FailedUpdates, Connections prometheus.Counter
	// Refusals and Shortfalls go by reason, and Reloads by result.
	Refusals, Shortfalls, Reloads *prometheus.CounterVec
	// KubeletChoices and Choosing go by resource.
	KubeletChoices *prometheus.CounterVec
	Choosing       *prometheus.GaugeVec
	CreateSeconds  prometheus.Histogram
}

// Reading is the daemon at one moment.
type Reading struct {
	State   *placement.State
	Devices engine.DeviceCapacity
	// Misaligned counts containers, and Contested those that another manager has.
	Misaligned, Contested int
	Connected, Enforcing  bool
}

// NewRegistry returns one that has the metrics of the process.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// New returns metrics whose gauges come from read, at each scrape.
func New(read func() (Reading, error)) *Metrics {
	registry := NewRegistry()
	registry.MustRegister(gauges{read, joint.New()})
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, help, label string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	return &Metrics{
		Registry:       registry,
		Admissions:     counter("berth_admissions_total", "Pods that were given a grant as their first container was created."),
		Adoptions:      counter("berth_adoptions_total", "Pods that were given a grant when they were already running."),
		DriftRepaired:  counter("berth_drift_repaired_total", "Cpusets and quotas that were found changed, and put back."),
		FailedUpdates:  counter("berth_failed_updates_total", "Updates of containers that the runtime failed."),
		Connections:    counter("berth_runtime_connections_total", "Connections made to the runtime's NRI."),
		Refusals:       counters("berth_refusals_total", "Creations and resizes that were refused, each retry included.", "reason"),
		Shortfalls:     counters("berth_shortfalls_total", "Pods that got less than they are due.", "reason"),
		Reloads:        counters("berth_config_reloads_total", "Changes of the config, by whether they were applied or rejected.", "result"),
		KubeletChoices: counters("berth_kubelet_choices_total", "Containers whose devices the kubelet chose, though the config has berth choose them.", "resource"),
		Choosing: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "berth_choosing_devices", Help: "1 while berth stands before the plugin of a resource whose devices it is to choose.",
		}, []string{"resource"}),
		CreateSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "berth_create_duration_seconds", Help: "How long berth held up the creation of a container.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 14),
		}),
	}
}

var (
	free = prometheus.NewDesc("berth_free",
		"What nobody holds on a node, in CPUs, bytes or devices.", []string{"numa_node", "resource"}, nil)
	inUse = prometheus.NewDesc("berth_in_use_bytes",
		"How much of a node's free memory or hugepages is in use all the same, outside any grant.", []string{"numa_node", "resource"}, nil)
	largestFree = prometheus.NewDesc("berth_largest_free",
		"The largest request that fits on a node, in CPUs, bytes or devices.", []string{"numa_node", "resource"}, nil)
	deviceCapacity    = prometheus.NewDesc("berth_device_capacity", "Devices of a resource, held or not.", []string{"resource"}, nil)
	deviceAllocatable = prometheus.NewDesc("berth_device_allocatable", "Healthy devices of a resource, held or not.", []string{"resource"}, nil)

	sharedCPUs = prometheus.NewDesc("berth_shared_cpus", "CPUs in the shared pool.", nil, nil)
	pods       = prometheus.NewDesc("berth_pods", "Pods and jobs that have a grant.", nil, nil)
	conflicts  = prometheus.NewDesc("berth_conflicts", "Things held that the present machine or config would not grant.", nil, nil)
	misaligned = prometheus.NewDesc("berth_misaligned_containers", "Running containers with less than they are due, or memory away from their CPUs.", nil, nil)
	contested  = prometheus.NewDesc("berth_contested_containers", "Containers whose cpuset something else sets.", nil, nil)
	connected  = prometheus.NewDesc("berth_runtime_connected", "1 while the runtime shows berth its containers.", nil, nil)
	enforcing  = prometheus.NewDesc("berth_enforcing", "0 while berth only observes, or stands by for a kubelet that pins.", nil, nil)
)

type gauges struct {
	read   func() (Reading, error)
	placer *joint.Placer
}

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		free, inUse, largestFree, deviceCapacity, deviceAllocatable, sharedCPUs, pods, conflicts, misaligned, contested, connected, enforcing,
	} {
		out <- desc
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	r, err := g.read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(pods, err)
		return
	}
	s := r.State
	one := map[bool]int{true: 1}
	for desc, value := range map[*prometheus.Desc]int{
		sharedCPUs: decide.Joint.SharedPool(s, nil).Len(), pods: len(s.Grants()), conflicts: len(s.Conflicts()),
		misaligned: r.Misaligned, contested: r.Contested, connected: one[r.Connected], enforcing: one[r.Enforcing],
	} {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
	// A series that falls to zero raises an alert, where one that ends would not.
	for _, resource := range r.Devices.Gone {
		r.Devices.Capacity[resource] = 0
	}
	for resource, count := range r.Devices.Capacity {
		out <- prometheus.MustNewConstMetric(deviceCapacity, prometheus.GaugeValue, float64(count), string(resource))
		out <- prometheus.MustNewConstMetric(deviceAllocatable, prometheus.GaugeValue, float64(r.Devices.Allocatable[resource]), string(resource))
	}
	byNode := func(desc *prometheus.Desc, node int, resource placement.Resource, amount int64) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(amount), strconv.Itoa(node), string(resource))
	}
	for i, node := range s.Machine().Nodes {
		for _, resource := range s.Resources() {
			byNode(free, node.ID, resource, freeOn(s, i, resource))
			if resource.IsMemory() {
				byNode(inUse, node.ID, resource, s.InUse(resource, i))
			}
		}
	}
	for _, room := range g.placer.Largest(s) {
		byNode(largestFree, room.Node, placement.CPU, int64(room.CPUs))
		byNode(largestFree, room.Node, placement.Memory, room.MemoryBytes)
		for resource, amount := range room.Others {
			byNode(largestFree, room.Node, resource, amount)
		}
	}
}

func freeOn(s *placement.State, position int, resource placement.Resource) (amount int64) {
	node := &s.Machine().Nodes[position]
	if resource == placement.CPU {
		return int64(s.FreeCPUs().CountIn(node.CPUs))
	}
	if allocatable, used := s.MemoryByNode(resource); allocatable != nil {
		return max(allocatable[position]-used[position], 0)
	}
	for _, stock := range s.Devices(resource) {
		if stock.Free() && stock.Nodes.Has(node.ID) {
			amount++
		}
	}
	return amount
}
