package kube

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// millis holds amounts in thousandths, which is how exactly the API server
// keeps them. placement.MaxAmount thousand still fits in an int64.
type millis map[placement.Resource]int64

// requirements is a container's or a pod's resources, less those that berth
// does not place.
type requirements struct{ requests, limits millis }

// readRequirements checks resources as the API server does. It defaults nothing.
func readRequirements(r *corev1.ResourceRequirements) (read requirements, err error) {
	if read.limits, err = readList(r.Limits); err != nil {
		return read, at(err, "limits")
	}
	if read.requests, err = readList(r.Requests); err != nil {
		return read, at(err, "requests")
	}
	for _, name := range sortedKeys(read.requests) {
		if err := checkAgainstLimit(name, read.requests[name], read.limits); err != nil {
			return read, at(err, "requests", string(name))
		}
	}
	return read, nil
}

func checkAgainstLimit(name placement.Resource, request int64, limits millis) error {
	limit, limited := limits[name]
	switch {
	case !canOvercommit(name) && !limited:
		return errors.New("a request for hugepages or devices needs a limit of the same amount")
	case !canOvercommit(name) && request != limit:
		return fmt.Errorf("the request of %s must equal the limit of %s", formatMilli(name, request), formatMilli(name, limit))
	case limited && request > limit:
		return fmt.Errorf("the request of %s is above the limit of %s", formatMilli(name, request), formatMilli(name, limit))
	}
	return nil
}

func canOvercommit(name placement.Resource) bool {
	return name == placement.CPU || name == placement.Memory
}

// defaultRequests gives each resource that has only a limit a request to match.
func (r *requirements) defaultRequests() {
	if r.requests == nil {
		r.requests = r.limits
		return
	}
	for name, limit := range r.limits {
		if _, ok := r.requests[name]; !ok {
			r.requests[name] = limit
		}
	}
}

// checkHugePages wants requests that have been defaulted.
func (r *requirements) checkHugePages() error {
	var huge, ordinary bool
	for name := range r.requests {
		huge = huge || name.PageBytes() > 0
		ordinary = ordinary || canOvercommit(name)
	}
	if huge && !ordinary {
		return errors.New("hugepages need a request or limit for cpu or memory beside them")
	}
	return nil
}

func (r *requirements) qos() placement.QoS {
	cpu, memory := r.requests[placement.CPU], r.requests[placement.Memory]
	switch {
	case cpu != r.limits[placement.CPU] || memory != r.limits[placement.Memory]:
		return placement.Burstable
	case cpu > 0 && memory > 0:
		return placement.Guaranteed
	case cpu == 0 && memory == 0:
		return placement.BestEffort
	}
	return placement.Burstable
}

func readList(list corev1.ResourceList) (millis, error) {
	if len(list) == 0 {
		return nil, nil
	}
	amounts := make(millis, len(list))
	for _, key := range sortedKeys(list) {
		name, err := resourceName(string(key))
		if _, twice := amounts[name]; twice {
			err = fmt.Errorf("%s is given twice, in different spellings", name)
		}
		if quantity := list[key]; err == nil && quantity.Sign() < 0 {
			err = errors.New("the amount is negative")
		} else if err == nil && name != "" {
			amounts[name], err = readAmount(name, quantity)
		}
		if err != nil {
			return nil, at(err, string(key))
		}
	}
	return amounts, nil
}

// resourceName returns the canonical name, or "" for a valid resource that has
// no bearing on placement.
func resourceName(name string) (placement.Resource, error) {
	size, isHugePages := strings.CutPrefix(name, corev1.ResourceHugePagesPrefix)
	switch {
	case canOvercommit(placement.Resource(name)):
		return placement.Resource(name), nil
	case name == string(corev1.ResourceEphemeralStorage):
		return "", nil
	case strings.Contains(name, "/"):
		return extendedName(name)
	case isHugePages:
		return hugePagesName(size)
	}
	return "", fmt.Errorf("%w, or a name with a domain such as example.com/gpu",
		suggest.OneOf("resource", name, "cpu", "memory", "hugepages-2Mi", "hugepages-1Gi", "ephemeral-storage"))
}

func extendedName(name string) (placement.Resource, error) {
	if faults := content.IsLabelKey(name); len(faults) > 0 {
		return "", fmt.Errorf("not a valid resource name: %s", faults[0])
	}
	if strings.Contains(name, corev1.ResourceDefaultNamespacePrefix) {
		return "", nil
	}
	if strings.HasPrefix(name, corev1.DefaultResourceRequestsPrefix) {
		return "", fmt.Errorf("a resource's name cannot start with %q", corev1.DefaultResourceRequestsPrefix)
	}
	return placement.Resource(name), nil
}

func hugePagesName(size string) (placement.Resource, error) {
	if quantity, err := document.ParseQuantity(size); err == nil && quantity.Sign() > 0 && quantity.CmpInt64(placement.MaxAmount) <= 0 {
		bytes := quantity.Value()
		if name := placement.HugePages(bytes); bytes >= 1024 && bytes&(bytes-1) == 0 && name.PageBytes() == bytes {
			return name, nil
		}
	}
	return "", fmt.Errorf("%.40q is not a page size; write it as in hugepages-2Mi or hugepages-1Gi", size)
}

// readAmount returns thousandths, rounded up.
func readAmount(name placement.Resource, quantity resource.Quantity) (int64, error) {
	if quantity.IsZero() {
		return 0, nil
	}
	most := int64(placement.MaxAmount)
	if name == placement.CPU {
		most /= 1000
	}
	// Exact arithmetic on an extreme exponent would not end.
	milli := int64(1)
	if rough := quantity.AsApproximateFloat64(); !(rough <= float64(most)) {
		return 0, fmt.Errorf("the amount is above the limit of %s", formatMilli(name, most*1000))
	} else if rough > 1e-6 {
		milli = quantity.MilliValue()
	}
	if page := name.PageBytes(); page > 0 && wholeUnits(milli)%page != 0 {
		return 0, fmt.Errorf("%s is not a whole number of pages", quantity.String())
	}
	if name.IsDevice() && milli%1000 != 0 {
		return 0, fmt.Errorf("%s is not a whole number of devices", quantity.String())
	}
	return milli, nil
}

func wholeUnits(milli int64) int64 { return (milli + 999) / 1000 }

// inUnits converts thousandths to the units of placement.Amounts.
func inUnits(name placement.Resource, milli int64) int64 {
	if name == placement.CPU {
		return milli
	}
	return wholeUnits(milli)
}

func formatMilli(name placement.Resource, milli int64) string {
	return name.Format(inUnits(name, milli))
}

// amounts keeps what is zero, which changes the kubelet's hints.
func (m millis) amounts() placement.Amounts {
	if len(m) == 0 {
		return nil
	}
	amounts := make(placement.Amounts, len(m))
	for name, milli := range m {
		amounts[name] = inUnits(name, milli)
	}
	return amounts
}

func sortedKeys[K ~string, V any](m map[K]V) []K {
	keys := slices.AppendSeq(make([]K, 0, len(m)), maps.Keys(m))
	slices.Sort(keys)
	return keys
}
