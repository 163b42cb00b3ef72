package deviceplugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

const (
	catalogFile   = "devices.json"
	catalogFormat = 1
)

// Catalog has an offer for each resource that a plugin has registered. It is immutable.
type Catalog map[placement.Resource]*Offer

// Over returns the plugins' supplies, and those of others for the resources that
// have never had a plugin. Two sources would offer the same hardware under
// different ids. Nor do the others offer a plugin's card under another resource.
func (c Catalog) Over(others devices.Sources) devices.Sources {
	sources := devices.Sources{}
	serials := map[string]bool{}
	for _, offer := range c {
		for _, d := range offer.Devices {
			serials[devices.SerialIn(d.ID)] = true
		}
	}
	delete(serials, "")
	for resource, supply := range others {
		// NVIDIA's plugin can add this suffix to the resource whose cards it shares.
		if rest := supply.Without(serials); rest != nil && c[resource+".shared"] == nil {
			sources[resource] = rest
		}
	}
	for resource, offer := range c {
		supply := &devices.Supply{Devices: offer.Devices, Gone: offer.Gone, Allocate: offer.Allocate, PreStart: offer.PreStart}
		if offer.Prefers {
			supply.Prefer = offer.Prefer
		}
		if !offer.Present() {
			supply.Absence = offer.Absence()
		}
		sources[resource] = supply
	}
	return sources
}

// storedCatalog tells the next host which plugins to expect, and other
// processes what this one has. Grants do not depend on it.
type storedCatalog struct {
	Format int `json:"format"`
	// Host is the socket of the host that keeps the file up to date.
	Host    string   `json:"host"`
	Waiting waiting  `json:"patience"`
	Offers  []*Offer `json:"offers"`
}

// waiting says how long requests wait for a plugin. The time runs from when it
// left, or else from the host's start, so that only the first requests wait for
// one that never comes.
type waiting struct {
	Started time.Time     `json:"started"`
	Wait    time.Duration `json:"waitNanoseconds"`
}

// left returns how much longer to wait for the plugin of an offer, which may be nil.
func (p waiting) left(offer *Offer) time.Duration {
	switch {
	case offer == nil:
		return time.Until(p.Started.Add(p.Wait))
	case offer.Present():
		return 0
	}
	return time.Until(offer.Away.Add(p.Wait))
}

// CatalogPath returns the file in which a host keeps its catalog.
func CatalogPath(stateDir string) string { return filepath.Join(stateDir, catalogFile) }

// ReadCatalog returns the catalog of the host that uses a state folder, and
// whether that host is running. If it is not, every plugin is away, since
// nobody follows their devices' health.
func ReadCatalog(stateDir string) (catalog Catalog, hosted bool, err error) {
	return AwaitCatalog(stateDir, nil, nil)
}

// AwaitCatalog is ReadCatalog once the plugins of resources are there, or have had
// as long as Host.Await gives them. For those of elsewhere, which another source
// can supply, it waits only if they have had a plugin before.
func AwaitCatalog(stateDir string, resources, elsewhere []placement.Resource) (catalog Catalog, hosted bool, err error) {
	for {
		stored, err := readStored(stateDir)
		if err != nil {
			return nil, false, err
		}
		catalog, hosted = stored.catalog()
		if !hosted || !slices.ContainsFunc(resources, func(r placement.Resource) bool {
			return stored.Waiting.left(catalog[r]) > 0 && (catalog[r] != nil || !slices.Contains(elsewhere, r))
		}) {
			return catalog, hosted, nil
		}
		time.Sleep(tick)
	}
}

func (s *storedCatalog) catalog() (catalog Catalog, hosted bool) {
	catalog, hosted = Catalog{}, s.Host != "" && unixsock.Probe(s.Host) == nil
	for _, offer := range s.Offers {
		if !hosted {
			offer = offer.left(time.Now())
		}
		catalog[offer.Resource] = offer
	}
	return catalog, hosted
}

func readStored(stateDir string) (stored storedCatalog, err error) {
	if stateDir == "" {
		return stored, nil
	}
	path := CatalogPath(stateDir)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return stored, nil
	} else if err != nil {
		return stored, err
	}
	if err = json.Unmarshal(data, &stored); err == nil {
		err = stored.validate()
	}
	if err != nil {
		return storedCatalog{}, fmt.Errorf("%s: %w", path, err)
	}
	return stored, nil
}

func (s *storedCatalog) validate() error {
	if s.Format != catalogFormat {
		return fmt.Errorf("it has format %d, and this berth reads %d", s.Format, catalogFormat)
	}
	for _, offer := range s.Offers {
		if offer == nil {
			return errors.New("an offer is null")
		}
		if err := CheckResource(string(offer.Resource)); err != nil {
			return err
		}
		for i, d := range offer.Devices {
			if d.Resource != offer.Resource || d.ID == "" || i > 0 && d.ID <= offer.Devices[i-1].ID {
				return fmt.Errorf("device %.80q of %s is out of place", d.ID, offer.Resource)
			}
		}
	}
	return nil
}

// store replaces the file in one step. If it cannot, it removes the old one,
// from which others would go on granting devices that have since failed.
func (c Catalog) store(stateDir, host string, p waiting) error {
	stored := storedCatalog{Format: catalogFormat, Host: host, Waiting: p}
	for _, resource := range slices.Sorted(maps.Keys(c)) {
		stored.Offers = append(stored.Offers, c[resource])
	}
	path := CatalogPath(stateDir)
	data, err := json.Marshal(stored)
	if err == nil {
		err = os.WriteFile(path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		_, _ = os.Remove(path+".new"), os.Remove(path) // Neither need exist.
	}
	return err
}
