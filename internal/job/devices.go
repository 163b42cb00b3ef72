package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/cdi"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// deviceResources returns the kinds of device that a job asks for, sorted.
func (spec *Spec) deviceResources() []placement.Resource {
	resources := spec.Request.AppendResources(nil)
	return slices.DeleteFunc(resources, func(r placement.Resource) bool { return !r.IsDevice() })
}

// findSources reads what the daemon's plugins and the CDI specs offer now. It
// fails for a kind of device that nothing offers.
func (r *Runner) findSources(spec *Spec) (devices.Sources, *cdi.Specs, error) {
	resources := spec.deviceResources()
	if len(resources) == 0 {
		return nil, nil, nil
	}
	specs, err := cdi.Load(spec.CDIDirs)
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range specs.Warnings() {
		r.options.Warn(warning)
	}
	elsewhere := slices.DeleteFunc(slices.Clone(resources), func(kind placement.Resource) bool {
		return specs.Devices()[kind] == nil && r.empty.Devices(kind) == nil
	})
	catalog, hosted, err := deviceplugin.AwaitCatalog(r.options.Dir, resources, elsewhere)
	if err != nil {
		return nil, nil, err
	}
	sources := catalog.Over(specs.Sources())
	for _, resource := range resources {
		if err := sources.Absent(resource, spec.Request.Effective(resource)); err != nil && !hosted {
			return nil, nil, fmt.Errorf("%s comes from a device plugin, which needs `berth serve --device-plugins` running on this state folder; if the plugin is gone for good, remove %s",
				resource, deviceplugin.CatalogPath(r.options.Dir))
		} else if err != nil {
			return nil, nil, err
		}
		if sources[resource] == nil {
			if err := devices.CheckKnown(resource, sources.Devices(r.empty.Machine(), r.empty.AllDevices())); err != nil {
				return nil, nil, err
			}
		}
	}
	return sources, specs, nil
}

// LookWithPlugins is Look, with the devices of the daemon's plugins.
func (r *Runner) LookWithPlugins() (*View, error) {
	view, err := r.Look()
	if err != nil {
		return nil, err
	}
	return view, r.showPlugins(view)
}

func (r *Runner) showPlugins(view *View) (err error) {
	catalog, _, err := deviceplugin.ReadCatalog(r.options.Dir)
	if err != nil {
		r.warnf("the devices of plugins are left out: %v", err)
	}
	view.State, err = withSources(view.State, catalog.Over(nil))
	return err
}

func withSources(s *placement.State, sources devices.Sources) (*placement.State, error) {
	if len(sources) == 0 {
		return s, nil
	}
	return s.With(s.Machine(), *s.Policy(), sources.Devices(s.Machine(), s.AllDevices()))
}

// fitsIdle reports whether a request would fit with nothing held and every device healthy.
func (r *Runner) fitsIdle(s *placement.State, request placement.Request) bool {
	all := s.AllDevices()
	for i := range all {
		all[i].Unhealthy = false
	}
	idle, err := placement.NewState(s.Machine(), *s.Policy(), all)
	if err == nil {
		_, err = r.placer.Place(idle, request)
	}
	return err == nil
}

// mendBesideDevices is Mend that leaves a grant its devices, which running work
// cannot change.
func (r *Runner) mendBesideDevices(s *placement.State, old *placement.Grant) (placement.Change, error) {
	if !slices.ContainsFunc(old.Containers, func(c placement.ContainerGrant) bool { return len(c.Devices) > 0 }) {
		return r.placer.Mend(s, old.Request.UID)
	}
	fixed := *old
	fixed.Request.Containers, fixed.Request.Intent.PCIe = slices.Clone(old.Request.Containers), ""
	for i := range old.Containers {
		fixed.Request.Containers[i].FixedDevices = old.Containers[i].Devices
	}
	view := &View{State: s.Clone()}
	if err := errors.Join(view.State.Apply(placement.Change{Pod: old.Request.UID, Grant: &fixed}), r.showPlugins(view)); err != nil {
		return placement.Change{}, err
	}
	change, err := r.placer.Mend(view.State, old.Request.UID)
	if err == nil {
		change.Grant.Request = old.Request
	}
	return change, err
}

// run takes a job from its request to a held process. One with devices is booked
// first, as a job without processes, so that plugins are called outside the
// ledger's lock and a supervisor that is killed meanwhile leaves nothing behind.
func (s *start) run() error {
	if len(s.spec.deviceResources()) == 0 {
		return s.update(s.begin)
	}
	sources, specs, err := s.findSources(s.spec)
	if err != nil {
		return err
	}
	var state *placement.State
	if err := s.update(func(tx *ledger.Tx) (err error) {
		view := viewOf(tx.Books)
		if view.State, err = withSources(view.State, sources); err != nil {
			return err
		}
		state = view.State
		if err := s.plan(tx, view); err != nil {
			return err
		}
		return tx.Commit(s.job.entry(tx.Books, s.grant))
	}); err != nil {
		return err
	}
	if err = s.prepareDevices(sources, specs, state); err == nil {
		err = s.update(s.resume)
	}
	if err != nil {
		err = errors.Join(err, s.update(func(tx *ledger.Tx) error {
			if tx.Pod(s.job.Tag.uid()) == nil {
				return nil
			}
			return s.retire(tx, s.job)
		}))
	}
	return err
}

var errReleased = errors.New("the job was released while its devices were being prepared")

// prepareDevices makes the plugins' calls. state is what the grant was decided on.
func (s *start) prepareDevices(sources devices.Sources, specs *cdi.Specs, state *placement.State) error {
	ctx := context.Background() // Each call has its own deadline.
	preferred, err := sources.Prefer(ctx, state, s.grant, nil)
	if err != nil {
		return err
	}
	if err := s.update(func(tx *ledger.Tx) error { return s.fixDevices(tx, sources, preferred) }); err != nil {
		return err
	}
	var options device.RunOptions
	for _, resource := range s.spec.deviceResources() {
		a := ledger.Allocation{Container: s.grant.Request.Containers[0].Name, Resource: resource, IDs: s.grant.Containers[0].Devices[resource]}
		if a.Options, err = sources.Allocate(ctx, resource, a.IDs); err == nil {
			err = sources.PreStart(ctx, resource, a.IDs)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", resource, err)
		}
		options.Merge(a.Options)
		s.allocations = append(s.allocations, a)
	}
	env, err := specs.Env(options.CDINames)
	if err != nil {
		return err
	}
	options.Merge(device.RunOptions{Env: env})
	s.deviceEnv = options.Env
	s.warnings = append(s.warnings, unappliedOptions(options)...)
	return nil
}

// fixDevices settles on the preferred devices if they are still free. It also
// writes the devices and their nodes into the request: a running process cannot
// be given others, and later commands may have no list that says where they are,
// or lets them check the PCIe level again.
func (s *start) fixDevices(tx *ledger.Tx, sources devices.Sources, preferred *placement.Grant) error {
	state, err := withSources(tx.State(), sources)
	if err != nil {
		return err
	}
	stored := state.Grant(s.job.Tag.uid())
	if stored == nil {
		return errReleased
	}
	grant := *stored
	grant.Containers, grant.Request.Containers = slices.Clone(grant.Containers), slices.Clone(grant.Request.Containers)
	if devices.Available(state, stored, preferred) {
		grant.Containers[0].Devices = preferred.Containers[0].Devices
	}
	grant.Request.Containers[0].FixedDevices, grant.Request.Intent.PCIe = grant.Containers[0].Devices, ""
	for resource, ids := range grant.Containers[0].Devices {
		for _, id := range ids {
			if stock, _ := state.Device(resource, id); stock.Nodes.Len() == 1 {
				grant.Request.Intent.Near = grant.Request.Intent.Near.Union(stock.Nodes)
			}
		}
	}
	s.grant = &grant
	return tx.Commit(tx.Entry(placement.Change{Pod: grant.Request.UID, Grant: &grant}))
}

// resume starts a job that was booked earlier, and may have been moved since.
func (s *start) resume(tx *ledger.Tx) error {
	pod := tx.Pod(s.job.Tag.uid())
	if pod == nil {
		return errReleased
	}
	s.grant, s.job = pod.Grant, JobOf(pod)
	entry := s.job.entry(tx.Books, s.grant)
	entry.Pod.Allocations = s.allocations
	if err := tx.Commit(entry); err != nil {
		return err
	}
	return s.launch(tx)
}

// unappliedOptions warns of paths that a plugin wants elsewhere than on the host.
func unappliedOptions(options device.RunOptions) (warnings []string) {
	moved := func(host, container string) {
		if host != container {
			warnings = append(warnings, fmt.Sprintf("a device plugin would show %s as %s, but a job sees the host's files", host, container))
		}
	}
	for _, mount := range options.Mounts {
		moved(mount.HostPath, mount.ContainerPath)
	}
	for _, file := range options.Files {
		moved(file.HostPath, file.ContainerPath)
	}
	return warnings
}

// deviceEnvironment returns the variables of a job's devices, as NAME=VALUE.
func (s *start) deviceEnvironment() []string {
	env := map[string]string{}
	for name, value := range s.deviceEnv {
		if !strings.HasPrefix(name, "BERTH_") {
			env[name] = value
		}
	}
	maps.Copy(env, devices.Environment(s.grant.Containers[0].Devices))
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}

// describeDevices continues a sentence that says what a job has.
func describeDevices(c *placement.ContainerGrant) (text string) {
	for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
		text += fmt.Sprintf(" and %s %s", resource, devices.Join(c.Devices[resource]))
	}
	return text
}
