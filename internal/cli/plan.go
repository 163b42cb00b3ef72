package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan"
)

type planFlags struct {
	plan.Options
	fleet  *fleetFlags
	policy *policyFlags
	state  *stateFlags
	output *plan.Format

	devicesBy     decide.Chooser
	kubeletDir    string
	live, compare bool
}

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE|FOLDER|- [flags]",
		Short: "Show where pods would go on a machine, or why they would not fit",
		Long: `Show the CPUs, memory and devices that pods would get on a machine, or why they
would be refused. Nothing is changed, and no cluster is needed.

-f takes YAML or JSON: pods, workloads with a pod template, lists, and watch
events. Pods arrive in the order in which they stand. Below a refusal stand the
smallest changes with which the pod was seen to fit.

The exit status is 0 if every pod is admitted, 3 if any is refused, and 1 for
bad input.`,
		Example: `  # The examples in berth's repository
  berth plan --machine examples/machine.json --devices examples/devices.yaml \
    --config examples/config.yaml -f examples/pods

  # A chart on an imagined machine
  helm template db ./chart | berth plan --machine sockets=2,cores=32,threads=2,memory=256Gi -f -

  # What the kubelet does with one Kubernetes node's pods, and one more
  kubectl get pods -A --sort-by=.metadata.creationTimestamp -o yaml > pods.yaml
  kubectl get --raw /api/v1/nodes/worker-1/proxy/configz > configz.json
  berth plan --placement kubelet --machine worker-1.json --config configz.json \
    --node worker-1 -f pods.yaml -f new.yaml

  # Why the kubelet refuses a pod that would fit
  berth plan --compare --machine worker-1.json --config configz.json -f pods.yaml --retry

  # What berth serve does where the kubelet chooses the devices
  berth plan --devices-by kubelet --machine worker-1.json --devices devices.yaml -f pods.yaml

  # How many more of a pod fit on this machine now
  berth plan --live --capacity -f pod.yaml

  # What a new config would mean for the work that is running
  berth plan --live --config new.yaml

  # How many machines a workload needs
  berth plan --machine worker-1.json --count auto -f manifests/`,
	}
	flags := &planFlags{fleet: addFleetFlags(cmd), policy: addPolicyFlags(cmd, "")}
	flags.Remedies = plan.SomeRemedies
	flags.devicesBy = decide.ByBerth
	flags.state = &stateFlags{policy: flags.policy}
	flags.state.addDirFlag(cmd)
	flags.policy.addPlacementFlag(cmd)
	flags.output = addOutputFlag(cmd, plan.SVG)
	cmd.Flags().StringArrayVarP(&flags.Input.Paths, "filename", "f", nil, "`file` or folder of pods, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&flags.Input.Node, "node", "", "leave out the pods that a cluster has not put on the Kubernetes node of this `name`")
	cmd.Flags().StringVar(&flags.kubeletDir, "kubelet-dir", "", "start from what the kubelet's state files in this `folder` say is held")
	cmd.Flags().BoolVar(&flags.NoMap, "no-map", false, "leave the map of the machine out of the text")
	cmd.Flags().BoolVar(&flags.Input.Retry, "retry", false, "plan the pods that a kubelet has refused again, after all others")
	cmd.Flags().BoolVar(&flags.live, "live", false, "start from what the ledger in --state-dir says is held, under "+systemConfig+" unless there is a --config")
	cmd.Flags().BoolVar(&flags.compare, "compare", false, "show both placements side by side, and why the kubelet does worse")
	cmd.Flags().StringVar(&flags.Capacity, "capacity", "", "count how many more copies fit of the last pod, or with --capacity=`NAME` of that one")
	cmd.Flags().Lookup("capacity").NoOptDefVal = plan.LastPod
	addChoiceFlag(cmd, &flags.Remedies, "remedies", "for how many refusals to look for remedies",
		[]plan.Effort{plan.SomeRemedies, plan.AllRemedies, plan.NoRemedies})
	addDevicesByFlag(cmd, &flags.devicesBy)
	_ = cmd.MarkFlagDirname("kubelet-dir") // It fails only for a flag that is missing.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The shell turns "-f *.yaml" into one flag and some arguments.
		if len(args) > 0 && len(flags.Input.Paths) != 1 {
			return fmt.Errorf("unexpected argument %q; put -f before each file", args[0])
		}
		if len(args) > 0 && flags.Capacity == plan.LastPod && absent(args[0]) {
			return fmt.Errorf("%s is not a file; to name a pod, write --capacity=%[1]s", args[0])
		}
		flags.Input.Paths = append(flags.Input.Paths, args...)
		return flags.run(cmd)
	}
	return cmd
}

// check refuses flags that are each valid, but not together.
func (f *planFlags) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	fleet := f.fleet.isFleet()
	for _, rule := range []struct {
		broken  bool
		message string
	}{
		{len(f.Input.Paths) == 0 && f.kubeletDir == "" && !f.live, "no pods to place; name a file or folder with -f, or - for standard input"},
		{slices.Contains(f.fleet.sources, "-") && slices.Contains(f.Input.Paths, "-"), "--machine and -f cannot both read standard input"},
		{given("state-dir") && !f.live, "--state-dir needs --live"},
		{f.live && f.kubeletDir != "", "a plan starts from --live or from --kubelet-dir, not from both"},
		{f.live && (f.compare || f.policy.placement == decide.Kubelet), "--live plans with the joint placement; for a kubelet's state, use --kubelet-dir"},
		{f.compare && given("placement"), "--compare shows both placements; leave out --placement"},
		{given("devices-by") && f.policy.placement == decide.Kubelet, kubeletChoosesAll},
		{(f.compare || fleet) && *f.output == plan.SVG, "-o svg draws one machine under one placement"},
		{f.Capacity != "" && *f.output == plan.SVG, "--capacity needs -o text or -o json"},
		{fleet && (f.live || f.compare || f.kubeletDir != "" || f.Input.Node != ""), "--live, --compare, --kubelet-dir and --node are for one machine, not a fleet"},
	} {
		if rule.broken {
			return errors.New(rule.message)
		}
	}
	return nil
}

func (f *planFlags) run(cmd *cobra.Command) error {
	if err := f.check(cmd); err != nil {
		return err
	}
	f.Console = plan.NewConsole(cmd.OutOrStdout(), cmd.ErrOrStderr())
	defer f.Console.Close()
	f.Format = *f.output
	f.Input.Stdin = cmd.InOrStdin()
	f.Input.IgnoreIntent = f.policy.placement == decide.Kubelet
	f.Input.Warn = f.Console.Warn
	f.Input.Summary = f.Console.WarnAlways
	run := f.planMachine
	if f.fleet.isFleet() {
		run = f.planFleet
	}
	refused, err := run(cmd)
	if err == nil && refused > 0 {
		return &exitError{status: exitRefused}
	}
	return err
}

func (f *planFlags) planMachine(cmd *cobra.Command) (refused int, err error) {
	if f.compare {
		f.policy.placement = decide.Kubelet
	}
	if f.live {
		f.policy.fallback = systemConfig
	}
	f.policy.nodeFlag, f.policy.kubernetesNode = "--node", func() string { return f.Input.Node }
	machineFlag := f.fleet.only()
	machineFlag.memoryMayFollow = f.kubeletDir != ""
	machine, err := machineFlag.load(cmd)
	if err != nil {
		return 0, err
	}
	idle, limits, err := f.policy.load(cmd, machine)
	if err != nil {
		return 0, err
	}
	f.Guessed = f.policy.guessed
	if f.compare {
		f.Rival = decide.New(decide.Joint, limits).WithDevicesBy(f.devicesBy)
	}
	var source plan.Source
	switch {
	case f.kubeletDir != "":
		source = plan.KubeletDir{Path: f.kubeletDir, Idle: idle, Configured: len(f.policy.configs) > 0}
	case f.live:
		if source, err = f.readLedger(cmd, idle); err != nil {
			return 0, err
		}
	default:
		source = f.measured(idle)
	}
	return plan.Run(source, decide.New(f.policy.placement, limits).WithDevicesBy(f.devicesBy), f.Options)
}
