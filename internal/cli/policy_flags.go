package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

// systemConfig is where the commands that act on this machine look for a config.
const systemConfig = "/etc/berth/config.yaml"

// placementName is a value of --placement.
type placementName string

const (
	placementJoint   placementName = "joint"
	placementKubelet placementName = "kubelet"
)

func (p *placementName) String() string { return string(*p) }
func (p *placementName) Type() string   { return "name" }

func (p *placementName) Set(name string) error {
	*p = placementName(name)
	return suggest.OneOf("placement", *p, placementJoint, placementKubelet)
}

// policyFlags is --config and --devices, and --placement where a command has it.
type policyFlags struct {
	configs []string
	// fallback is read, if it exists, when there is no --config.
	fallback  string
	devices   string
	placement placementName
}

// addPolicyFlags adds --config and --devices. fallback is systemConfig or "".
func addPolicyFlags(cmd *cobra.Command, fallback string) *policyFlags {
	f := &policyFlags{fallback: fallback, placement: placementJoint}
	usage := "berth's config or a KubeletConfiguration, as a `file` or drop-in folder; later ones override"
	if fallback != "" {
		usage += " (default: " + fallback + ", if it exists)"
	}
	cmd.Flags().StringArrayVar(&f.configs, "config", nil, usage)
	cmd.Flags().StringVar(&f.devices, "devices", "", "`file` that lists devices as {resource, id, numaNodes, healthy, pci}")
	return f
}

func (f *policyFlags) addPlacementFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&f.placement, "placement", "joint for berth's decisions, kubelet for the kubelet's")
	completeWith(cmd, "placement", placementJoint, placementKubelet)
}

// setup is what the policy flags come to on one machine.
type setup struct {
	config  *kube.Config
	policy  placement.Policy
	devices []placement.Device
	// state holds nothing yet.
	state *placement.State
	// placer keeps to the config's limits on annotations.
	placer placement.Placer
}

// paths returns the config's files and folders.
func (f *policyFlags) paths() []string {
	if _, err := os.Stat(f.fallback); len(f.configs) == 0 && f.fallback != "" && !errors.Is(err, fs.ErrNotExist) {
		return []string{f.fallback}
	}
	return f.configs
}

// load reads the files and prints the warnings about them.
func (f *policyFlags) load(cmd *cobra.Command, machine *topology.Machine) (s *setup, err error) {
	paths := f.paths()
	s = &setup{}
	if s.config, err = kube.LoadConfig(paths...); err != nil {
		return nil, err
	}
	if f.devices != "" {
		if s.devices, err = kube.LoadDevices(f.devices, machine); err != nil {
			return nil, err
		}
		if info, err := os.Stat(f.devices); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			warn(cmd, f.devices+": the file is empty, so the machine has no devices")
		}
	}
	var warnings []string
	if f.placement == placementKubelet {
		s.placer = kubelet.New()
		s.policy, warnings, err = s.config.KubeletPolicy(machine)
	} else {
		s.placer = permitted{joint.New(), s.config}
		s.policy, warnings, err = s.config.Policy(machine)
	}
	if err != nil {
		return nil, err
	}
	warn(cmd, warnings...)
	if f.placement == placementKubelet {
		s.policy, err = kubelet.Resolve(machine, s.policy)
	}
	if err == nil {
		s.state, err = placement.NewState(machine, s.policy, s.devices)
	}
	if err != nil && len(paths) > 0 {
		err = fmt.Errorf("%s: %w", paths[0], err)
	}
	return s, err
}

// permitted refuses the pods that a config does not permit, and places the rest.
type permitted struct {
	placement.Placer
	config *kube.Config
}

func (p permitted) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if refusal := p.config.Permit(&r); refusal != nil && s.Grant(r.UID) == nil {
		return placement.Change{}, refusal
	}
	return p.Placer.Place(s, r)
}
