package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/placement"
)

// readPodLevel applies spec.resources, which then decides the QoS class alone.
func readPodLevel(r *placement.Request, spec *corev1.ResourceRequirements, containers []container) error {
	if spec == nil || len(spec.Requests)+len(spec.Limits) == 0 {
		return nil
	}
	pod := requirements{millis{}, millis{}}
	if err := readPodList(pod.limits, spec.Limits); err != nil {
		return at(err, "limits")
	}
	if err := readPodList(pod.requests, spec.Requests); err != nil {
		return at(err, "requests")
	}
	requested := peaks(containers, func(c *container) millis { return c.requests })
	pod.defaultFromContainers(requested, containers)
	if err := pod.checkCovers(requested, containers); err != nil {
		return err
	}
	r.QoS, r.PodLevel = pod.qos(), pod.requests.amounts()
	r.MemoryLimit = cmp.Or(min(wholeUnits(pod.limits[placement.Memory]), placement.MaxAmount), r.MemoryLimit)
	return pod.checkHugePages()
}

func readPodList(into millis, list corev1.ResourceList) error {
	for _, key := range sortedKeys(list) {
		if name, err := resourceName(string(key)); err == nil && name.IsDevice() {
			return at(errors.New("only cpu, memory and hugepages can be set for a whole pod"), string(key))
		}
	}
	amounts, err := readList(list)
	maps.Copy(into, amounts)
	return err
}

func (r *requirements) defaultFromContainers(requested millis, containers []container) {
	for name, milli := range requested {
		_, hasRequest := r.requests[name]
		_, hasLimit := r.limits[name]
		switch {
		case !hasRequest && canOvercommit(name):
			r.requests[name] = milli
		case !hasRequest && !hasLimit && name.PageBytes() > 0:
			r.limits[name] = milli
		}
	}
	r.defaultRequests()
	limited := peaks(containers, func(c *container) millis { return c.limits })
	for name, request := range r.requests {
		unlimited := func(c container) bool { _, ok := c.limits[name]; return !ok }
		if _, ok := r.limits[name]; !ok && !slices.ContainsFunc(containers, unlimited) {
			r.limits[name] = max(request, limited[name])
		}
	}
}

// checkCovers refuses a pod whose containers ask for more than it does.
func (r *requirements) checkCovers(requested millis, containers []container) error {
	for _, name := range sortedKeys(r.requests) {
		err := checkAgainstLimit(name, r.requests[name], r.limits)
		if requested[name] > r.requests[name] {
			err = fmt.Errorf("the pod's %s is less than the %s that its containers request together",
				formatMilli(name, r.requests[name]), formatMilli(name, requested[name]))
		}
		if err != nil {
			return at(err, "requests", string(name))
		}
	}
	for _, name := range sortedKeys(r.limits) {
		for _, c := range containers {
			if c.role == placement.App && c.limits[name] > r.limits[name] {
				return at(fmt.Errorf("the pod's %s is less than the %s of container %.80q",
					formatMilli(name, r.limits[name]), formatMilli(name, c.limits[name]), c.name), "limits", string(name))
			}
		}
	}
	return nil
}

// memoryLimit returns the most that the containers can use at one time, or 0 if nothing limits that.
func memoryLimit(containers []container) int64 {
	if slices.ContainsFunc(containers, func(c container) bool { return c.limits[placement.Memory] == 0 }) {
		return 0
	}
	limits := peaks(containers, func(c *container) millis { return c.limits })
	return min(wholeUnits(limits[placement.Memory]), placement.MaxAmount)
}

// peaks returns the most that the containers come to at one time.
func peaks(containers []container, amountsOf func(*container) millis) millis {
	const beyondAnyAmount = 1000*placement.MaxAmount + 1
	running, peak := millis{}, millis{}
	for i := range containers {
		for name, milli := range amountsOf(&containers[i]) {
			total := min(running[name]+milli, beyondAnyAmount)
			peak[name] = max(peak[name], total)
			if containers[i].role != placement.Init {
				running[name] = total
			}
		}
	}
	return peak
}
