package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/fleet"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/topology"
)

// fleetFlags say which machines a plan has: one, unless they ask for more.
type fleetFlags struct {
	sources []string
	options topology.Options
	count   string
	file    string
}

func addFleetFlags(cmd *cobra.Command) *fleetFlags {
	f := &fleetFlags{}
	cmd.Flags().StringArrayVar(&f.sources, "machine", nil, machineUsage+"; repeat it for a fleet")
	cmd.Flags().StringVar(&f.options.Memory, "machine-memory", "", machineMemoryUsage)
	cmd.Flags().StringVar(&f.count, "count", "", "plan for a fleet with this `number` of each machine, or auto for as many as the pods need")
	completeWith(cmd, "count", autoCount)
	cmd.Flags().StringVar(&f.file, "fleet", "", "`file` that lists a fleet as {name, count, machine, memory, config, devices, labels, taints}")
	return f
}

func (f *fleetFlags) isFleet() bool { return len(f.sources) > 1 || f.count != "" || f.file != "" }

// only returns the machine of a plan that is not for a fleet.
func (f *fleetFlags) only() *machineFlag {
	return &machineFlag{source: cmp.Or(f.sources...), options: f.options}
}

func (f *planFlags) planFleet(cmd *cobra.Command) (refused int, err error) {
	entries, err := f.fleet.entries(f.policy)
	if err != nil {
		return 0, err
	}
	var kinds []*fleet.Kind
	for _, entry := range entries {
		kind, err := entry.load(cmd)
		if err != nil {
			return 0, fmt.Errorf("machine %s: %w", entry.name, err)
		}
		kind.Decider = kind.Decider.WithDevicesBy(f.devicesBy)
		kinds = append(kinds, kind)
	}
	return plan.RunFleet(kinds, f.Options)
}

// fleetEntry is one kind of machine, as the flags or the file give it.
type fleetEntry struct {
	name    string
	count   int
	machine machineFlag
	policy  policyFlags
	labels  map[string]string
	taints  []corev1.Taint
}

func (e *fleetEntry) load(cmd *cobra.Command) (*fleet.Kind, error) {
	machine, err := e.machine.load(cmd)
	if err != nil {
		return nil, err
	}
	idle, limits, err := e.policy.load(cmd, machine)
	return &fleet.Kind{
		Name: e.name, Count: e.count, Idle: idle, Decider: decide.New(e.policy.placement, limits), Guessed: e.policy.guessed, Labels: e.labels, Taints: e.taints,
	}, err
}

const autoCount = "auto"

func parseCount(text string) (int, error) {
	if text == autoCount {
		return fleet.AsNeeded, nil
	}
	count, err := strconv.Atoi(cmp.Or(text, "1"))
	if err != nil || count < 1 || count > fleet.MaxMachines {
		return 0, fmt.Errorf("%.40q is neither %s nor a number from 1 to %d", text, autoCount, fleet.MaxMachines)
	}
	return count, nil
}

func (f *fleetFlags) entries(policy *policyFlags) (entries []fleetEntry, err error) {
	if f.file != "" {
		if len(f.sources) > 0 || f.count != "" {
			return nil, errors.New("--fleet names the machines and their counts; leave out --machine and --count")
		}
		return f.readFile(policy)
	}
	count, err := parseCount(f.count)
	if err != nil {
		return nil, fmt.Errorf("--count: %w", err)
	}
	sources := f.sources
	if len(sources) == 0 {
		sources = []string{""}
	}
	uses := map[string]int{}
	for _, source := range sources {
		name := nameOfSource(source)
		uses[name]++
		if uses[name] > 1 {
			name += "#" + strconv.Itoa(uses[name])
		}
		entries = append(entries, fleetEntry{name: name, count: count, machine: machineFlag{source: source, options: f.options}, policy: *policy})
	}
	return entries, nil
}

// nameOfSource turns "saved/worker-1.tar.gz" into "worker-1".
func nameOfSource(source string) string {
	if source == "" || source == "-" || absent(source) {
		return "machine"
	}
	name := filepath.Base(source)
	for _, ending := range []string{".gz", ".tgz", ".bz2", ".tar", ".json", ".xml", ".txt", ".lscpu"} {
		name = strings.TrimSuffix(name, ending)
	}
	return cmp.Or(name, "machine")
}

func (f *fleetFlags) readFile(policy *policyFlags) (entries []fleetEntry, err error) {
	first := map[string]string{}
	err = document.ReadFile(f.file, nil, func(v *document.Value) error {
		entry, err := f.readEntry(v, policy)
		if err != nil {
			return err
		}
		if position, twice := first[entry.name]; twice {
			return v.Errorf("the name %.80q is used twice, first at %s", entry.name, position)
		}
		if len(entries) == fleet.MaxMachines {
			return v.Errorf("there are more than the limit of %d machines", fleet.MaxMachines)
		}
		entries = append(entries, entry)
		first[entry.name] = v.Position()
		return nil
	})
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("%s: the file lists no machine", f.file)
	}
	return entries, err
}

func (f *fleetFlags) readEntry(v *document.Value, policy *policyFlags) (entry fleetEntry, err error) {
	keys := []string{"name", "count", "machine", "memory", "config", "devices"}
	if err := v.Only(append(keys, "labels", "taints")...); err != nil {
		return entry, err
	}
	text := map[string]string{}
	for _, key := range keys {
		if text[key], err = v.Get(key).Text(); err != nil {
			return entry, err
		}
	}
	if text["machine"] == "" {
		return entry, v.Errorf("the entry needs a machine: a saved file or folder, or a description")
	}
	beside := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(filepath.Dir(f.file), path)
	}
	entry.machine = machineFlag{source: beside(text["machine"]), options: f.options}
	entry.policy = *policy
	if strings.Contains(text["machine"], "=") && absent(entry.machine.source) {
		entry.machine.source = text["machine"]
	}
	entry.name = cmp.Or(text["name"], nameOfSource(entry.machine.source))
	entry.machine.options.Memory = cmp.Or(text["memory"], f.options.Memory)
	if text["config"] != "" {
		entry.policy.configs = []string{beside(text["config"])}
	}
	if text["devices"] == kube.AutoDevices {
		entry.policy.devices = kube.AutoDevices
	} else if text["devices"] != "" {
		entry.policy.devices = beside(text["devices"])
	}
	if entry.count, err = parseCount(text["count"]); err != nil {
		return entry, v.Get("count").Wrap(err)
	}
	return entry, cmp.Or(document.Decode(v.Get("labels"), &entry.labels), entry.readTaints(v.Get("taints")))
}

// readTaints takes them as a Kubernetes node has them.
func (e *fleetEntry) readTaints(v *document.Value) error {
	if err := document.DecodeStrict(v, &e.taints); err != nil {
		return err
	}
	for _, taint := range e.taints {
		if err := suggest.OneOf("effect", taint.Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute); err != nil {
			return v.Wrap(err)
		}
	}
	return nil
}
