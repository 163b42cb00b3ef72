package isolation

import (
	"path/filepath"
	"strings"

	"github.com/berth/berth/idset"
)

// Files beside those of single interrupts that steer work to CPUs.
const (
	newInterruptsFile = "/proc/irq/default_smp_affinity"
	workqueuesFile    = "/sys/devices/virtual/workqueue/cpumask"
)

// recordSteering notes the original of each file. Someone else's change since
// the last time becomes the new original.
func (c *change) recordSteering() {
	known := c.Steering.Originals
	c.Steering.Originals = map[string]idset.Set{}
	for _, file := range c.steeringFiles() {
		now, err := c.readSteering(file)
		if err != nil {
			continue
		}
		original, ok := known[file]
		if !ok {
			// An interrupt that is new started from the default that we had narrowed.
			original = known[newInterruptsFile]
		}
		if original.IsZero() || !c.explains(c.Steering.Applied, original, now) {
			original = now
		}
		c.Steering.Originals[file] = original
	}
}

func (c *change) steer() {
	for _, file := range c.steeringFiles() {
		original, ok := c.Steering.Originals[file]
		now, err := c.readSteering(file)
		want := c.narrowed(original, c.Steering.isolated())
		if !ok || err != nil || now.Equal(want) {
			continue
		}
		name, isInterrupt := steeringName(file)
		switch err := c.writeSteering(file, want); {
		case err != nil && now.Overlaps(c.claim.CPUs):
			c.report.StuckInterrupts = append(c.report.StuckInterrupts, name)
		case err == nil && isInterrupt:
			c.report.MovedInterrupts++
		}
	}
}

func steeringName(file string) (name string, isInterrupt bool) {
	if strings.HasSuffix(file, "/smp_affinity") {
		return filepath.Base(filepath.Dir(file)), true
	}
	return file, false
}
