package daemon

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/internal/engine"
)

var (
	deviceCapacity    = prometheus.NewDesc("berth_device_capacity", "Devices of a resource, held or not.", []string{"resource"}, nil)
	deviceAllocatable = prometheus.NewDesc("berth_device_allocatable", "Healthy devices of a resource, held or not.", []string{"resource"}, nil)
)

// deviceMetrics is a prometheus.Collector.
type deviceMetrics struct{ engine *engine.Engine }

func (deviceMetrics) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- deviceCapacity
	descriptions <- deviceAllocatable
}

func (d deviceMetrics) Collect(metrics chan<- prometheus.Metric) {
	c, err := d.engine.DeviceCapacity(context.Background())
	if err != nil {
		return // The daemon logs a ledger that cannot be read.
	}
	// A series that falls to zero raises an alert, where one that ends would not.
	for _, resource := range c.Gone {
		c.Capacity[resource] = 0
	}
	for resource, count := range c.Capacity {
		metrics <- prometheus.MustNewConstMetric(deviceCapacity, prometheus.GaugeValue, float64(count), string(resource))
		metrics <- prometheus.MustNewConstMetric(deviceAllocatable, prometheus.GaugeValue, float64(c.Allocatable[resource]), string(resource))
	}
}
