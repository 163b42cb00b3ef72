package plan

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/plan/fleet"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// twice watches the cards that both --devices and the slices in -f offer. Each is booked
// apart from the other, so a plan is sound only while its pods keep to one of them.
type twice struct {
	offers []doubleOffer
	// granted has the resources and the drivers of which pods have had devices.
	granted map[placement.Resource]bool
}

type doubleOffer struct{ resource, driver placement.Resource }

func (o doubleOffer) String() string {
	return fmt.Sprintf("the same cards are %s in --devices and devices of %s in -f", o.resource, o.driver)
}

// compare matches cards by address or id. Where one side has no address to go by, it matches a driver with the plugin that it replaces.
func (t *twice) compare(s *placement.State, site *allocate.Site, console *Console) {
	byAddress, byID, unplaced := map[topology.PCIAddress]placement.Resource{}, map[placement.DeviceID]placement.Resource{}, map[placement.Resource]bool{}
	for _, d := range s.AllDevices() {
		if byID[d.ID] = d.Resource; d.PCI != "" {
			byAddress[d.PCI] = d.Resource
		} else {
			unplaced[d.Resource] = true
		}
	}
	for _, d := range site.Devices() {
		same := []placement.Resource{byAddress[d.PCI], byID[d.ID]}
		for _, replaced := range devices.DriversResources(string(d.Resource)) {
			if unplaced[replaced] || len(s.Devices(replaced)) > 0 && devices.FindPCI(s.Machine(), d.PCI) == nil {
				same = append(same, replaced)
			}
		}
		for _, resource := range same {
			if offer := (doubleOffer{resource, d.Resource}); resource != "" && !slices.Contains(t.offers, offer) {
				t.offers = append(t.offers, offer)
				console.Warn(offer.String() + "; pods can ask for them in only one of the two ways")
			}
		}
	}
}

// note takes each grant, or nil.
func (t *twice) note(g *placement.Grant) error {
	if g == nil {
		return nil
	}
	for _, c := range allocate.Shown(g).Containers {
		for resource := range c.Devices {
			if t.granted == nil {
				t.granted = map[placement.Resource]bool{}
			}
			t.granted[resource] = true
		}
	}
	for _, o := range t.offers {
		if t.granted[o.resource] && t.granted[o.driver] {
			return fmt.Errorf("%s, and pods ask for both, which would count them twice; leave them out of --devices, and give their DeviceClass `extendedResourceName: %s`", o, o.resource)
		}
	}
	return nil
}

// compareOffers starts the watch on each kind of machine.
func (p *fleetPlan) compareOffers() error {
	p.twice = map[*fleet.Kind]*twice{}
	for _, kind := range p.kinds {
		p.twice[kind] = &twice{}
		if p.Input.Catalog.HasSlices() {
			p.twice[kind].compare(kind.Idle, kind.Site(), p.Console)
		}
		for _, daemon := range kind.Daemons {
			if err := p.twice[kind].note(daemon.Grant); err != nil {
				return err
			}
		}
	}
	return nil
}
