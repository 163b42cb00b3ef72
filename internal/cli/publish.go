package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

func newPublishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "publish --node NAME [flags]",
		Short: "Print the MachineState object of an idle machine, for berth-scheduler",
		Long: `Print, as JSON, the MachineState object that berth serve would keep for a machine
on which nothing is held. Nothing is sent anywhere. Once the object is created,
berth-scheduler takes it like any other, and works out what is held from the pods.`,
		Example: "  berth publish --node worker-1 --placement kubelet --machine worker-1.json --config configz.json | kubectl create -f -",
		Args:    cobra.NoArgs,
	}
	machineFlag, policy, devicesBy := addMachineFlag(cmd), addPolicyFlags(cmd, ""), decide.ByBerth
	policy.addPlacementFlag(cmd)
	addDevicesByFlag(cmd, &devicesBy)
	node := cmd.Flags().String("node", "", "`name` of the Kubernetes node")
	policy.nodeFlag, policy.kubernetesNode = "--node", func() string { return *node }
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *node == "":
			return errors.New("name the Kubernetes node with --node")
		case len(validation.IsDNS1123Subdomain(*node)) > 0:
			return fmt.Errorf("--node %.80q is not the name of a Kubernetes node, which has up to 253 small letters, digits, - and . and ends in a letter or digit", *node)
		case cmd.Flags().Changed("devices-by") && policy.placement == decide.Kubelet:
			return errors.New(kubeletChoosesAll)
		}
		machine, err := machineFlag.load(cmd)
		if err != nil {
			return err
		}
		idle, config, err := policy.loadWithConfig(cmd, machine)
		if err != nil {
			return err
		}
		object, err := machinestate.New(*node, machinestate.SpecOf(idle, rulesOf(idle, config, policy.placement, devicesBy)), machinestate.Status{})
		if err != nil {
			return err
		}
		return writeJSON(cmd.OutOrStdout(), object)
	}
	return cmd
}

func rulesOf(idle *placement.State, config *kube.Config, how decide.Placement, devicesBy decide.Chooser) decide.Rules {
	rules := decide.Rules{Placement: how}
	if how == decide.Kubelet {
		return rules
	}
	rules.Limits = config.AllowedAnnotations()
	if devicesBy == decide.ByKubelet {
		rules.KubeletDevices = machinestate.KubeletDevices(idle, nil, idle.Policy())
	} else if chosen := config.ChooseDevices(); len(chosen) > 0 {
		// That field needs a kubelet whose topology policy is none.
		rules.KubeletDevices = machinestate.KubeletDevices(idle, slices.Collect(maps.Keys(chosen)), nil)
	}
	return rules
}

const kubeletChoosesAll = "under --placement kubelet the kubelet chooses everything; leave out one of --placement and --devices-by"

func addDevicesByFlag(cmd *cobra.Command, chooser *decide.Chooser) {
	addChoiceFlag(cmd, chooser, "devices-by", "who chooses the devices beside which berth places the rest", []decide.Chooser{decide.ByBerth, decide.ByKubelet})
}
