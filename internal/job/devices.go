package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/cdi"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// deviceResources returns the kinds of device that a job asks for, sorted.
func (spec *Spec) deviceResources() []placement.Resource {
	resources := spec.Request.AppendResources(nil)
	return slices.DeleteFunc(resources, func(r placement.Resource) bool { return !r.IsDevice() })
}

func (spec *Spec) hasDevices() bool { return len(spec.deviceResources()) > 0 }

// addSources gives the engine what the daemon's plugins and the CDI specs offer now.
// It fails for a kind of device that nothing offers.
func (r *Runner) addSources(ctx context.Context, spec *Spec) (*cdi.Specs, error) {
	resources := spec.deviceResources()
	if len(resources) == 0 {
		return nil, nil
	}
	specs, err := cdi.Load(spec.CDIDirs)
	if err != nil {
		return nil, err
	}
	for _, warning := range specs.Warnings() {
		r.options.Warn(warning)
	}
	elsewhere := slices.DeleteFunc(slices.Clone(resources), func(kind placement.Resource) bool {
		return specs.Devices()[kind] == nil &&
			!slices.ContainsFunc(r.listed, func(d placement.Device) bool { return d.Resource == kind })
	})
	catalog, hosted, err := deviceplugin.AwaitCatalog(r.options.Dir, resources, elsewhere)
	if err != nil {
		return nil, err
	}
	sources := catalog.Over(specs.Sources())
	offered := sources.Devices(r.Machine(), r.listed)
	for _, resource := range resources {
		err := sources.Absent(resource, spec.Request.Effective(resource))
		if err != nil && !hosted {
			err = fmt.Errorf("%s comes from a device plugin, which needs `berth serve --device-plugins` running on this "+
				"state folder; if the plugin is gone for good, remove %s", resource, deviceplugin.CatalogPath(r.options.Dir))
		}
		if sources[resource] == nil {
			err = devices.CheckKnown(resource, offered, r.counts)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := r.dropHeldOtherwise(ctx); err != nil {
		return nil, err
	}
	return specs, r.engine.SetSources(ctx, sources)
}

// dropHeldOtherwise needs no lock: the machine was read earlier, and a card loses its name only after its grant.
func (r *Runner) dropHeldOtherwise(ctx context.Context) error {
	rest, err := engine.Read(ctx, r.engine, func(b *engine.Books) ([]placement.Device, error) {
		return devices.NotHeldOtherwise(r.listed, b.State().Grants()), nil
	})
	if err != nil || len(rest) == len(r.listed) {
		return err
	}
	return r.engine.Reconfigure(ctx, func(c *engine.Config) { c.Devices = rest })
}

// LookWithPlugins is Look, with the devices of the daemon's plugins.
func (r *Runner) LookWithPlugins() (*View, error) {
	if err := r.addPlugins(context.Background()); err != nil {
		return nil, err
	}
	return r.Look()
}

// addPlugins gives the engine the devices of the daemon's plugins, without waiting for any.
func (r *Runner) addPlugins(ctx context.Context) error {
	catalog, _, err := deviceplugin.ReadCatalog(r.options.Dir)
	if err != nil {
		r.warnf("the devices of plugins are left out: %v", err)
	}
	return r.engine.SetSources(ctx, catalog.Over(nil))
}

// runWithDevices first books the job as one without processes, so that plugins are
// called under no lock, and a supervisor that is killed meanwhile leaves nothing behind.
func (s *start) runWithDevices(ctx context.Context) error {
	specs, err := s.addSources(ctx, s.spec)
	if err != nil {
		return err
	}
	if err := s.update(ctx, func(view *View) error { return s.admitLocked(ctx, view) }); err != nil {
		return err
	}
	prepareErr := s.prepareDevices(ctx, specs)
	return s.update(ctx, func(view *View) error {
		// It may have been moved since.
		s.job = view.Jobs[s.job.Tag.uid()]
		if s.job == nil {
			return errors.New("the job was released while its devices were being prepared")
		}
		err := prepareErr
		if err == nil {
			err = s.fixDevicesLocked(ctx)
		}
		if err != nil {
			return errors.Join(err, s.removeLocked(ctx, s.job))
		}
		return s.launchLocked(ctx)
	})
}

// prepareDevices has the plugins called, and keeps what a process can use of their answers.
func (s *start) prepareDevices(ctx context.Context, specs *cdi.Specs) error {
	assignment, err := s.engine.Prepare(ctx, s.job.Tag.uid(), containerName)
	if err != nil {
		return err
	}
	options := assignment.RunOptions
	env, err := specs.Env(options.CDINames)
	if err != nil {
		return err
	}
	options.Merge(device.RunOptions{Env: env})
	s.deviceEnv = options.Env
	s.warnings = append(s.warnings, unappliedOptions(options)...)
	return nil
}

// fixDevicesLocked stores the job's cgroup, and writes its devices and their nodes into
// its request: a running process cannot be given others, and later commands may have
// no list that says where they are, or lets them check the PCIe level again.
func (s *start) fixDevicesLocked(ctx context.Context) (err error) {
	s.chooseCgroup()
	uid := s.job.Tag.uid()
	fix := func(state *placement.State) (placement.Change, engine.JobRecord, error) {
		grant := *state.Grant(uid)
		grant.Request = decide.CloneRequest(grant.Request)
		grant.Request.Containers[0].FixedDevices = grant.Containers[0].Devices
		grant.Request.Intent.PCIe = ""
		for resource, ids := range grant.Containers[0].Devices {
			for _, id := range ids {
				if stock, _ := state.Device(resource, id); stock.Nodes.Len() == 1 {
					grant.Request.Intent.Near = grant.Request.Intent.Near.Union(stock.Nodes)
				}
			}
		}
		return placement.Change{Pod: uid, Grant: &grant}, s.job.record(), nil
	}
	_, s.grant, err = s.engine.MoveRunning(ctx, uid, fix)
	return err
}

// unappliedOptions warns of paths that a plugin wants elsewhere than on the host.
func unappliedOptions(options device.RunOptions) (warnings []string) {
	moved := func(host, container string) {
		if host != container {
			warnings = append(warnings,
				fmt.Sprintf("a device plugin would show %s as %s, but a job sees the host's files", host, container))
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
		text += fmt.Sprintf(" and %s %s", resource, phrase.Join(c.Devices[resource], ","))
	}
	return text
}
