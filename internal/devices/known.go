package devices

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// CheckKnown returns an error if none of the devices is of a resource. Placement
// would refuse too, but a slip in the name would then read as a shortage.
func CheckKnown(resource placement.Resource, all []placement.Device) error {
	var known []placement.Resource
	for _, d := range all {
		known = append(known, d.Resource)
	}
	if slices.Sort(known); len(known) > 0 {
		return suggest.OneOf("kind of device", resource, slices.Compact(known)...)
	}
	return fmt.Errorf("nothing offers %s: devices come from plugins (berth serve --device-plugins), from CDI specs (--cdi-dir) from the machine (--devices auto) or from a list (--devices FILE)", resource)
}
