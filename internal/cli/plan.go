package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/render"
	"github.com/berth/berth/internal/replay"
	"github.com/berth/berth/internal/workload"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

type planFlags struct {
	machine *machineFlag
	policy  *policyFlags
	output  *outputFlag
	files   []string
	node    string
	noMap   bool

	kubeletDir string
}

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE|FOLDER|- [flags]",
		Short: "Show where pods would go on a machine, or why they would not fit",
		Long: `Show the CPUs, memory and devices that pods would get on a machine, or why they
would be refused. Nothing is changed, and no cluster is needed.

-f takes YAML or JSON: pods, workloads with a pod template, lists, and watch
events. Pods arrive in the order in which they stand.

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
    --node worker-1 -f pods.yaml -f new.yaml`,
	}
	flags := &planFlags{machine: addMachineFlag(cmd), policy: addPolicyFlags(cmd, "")}
	flags.policy.addPlacementFlag(cmd)
	flags.output = addOutputFlag(cmd, formatText, formatJSON, formatSVG)
	cmd.Flags().StringArrayVarP(&flags.files, "filename", "f", nil, "`file` or folder of pods, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&flags.node, "node", "", "leave out the pods that a cluster has not put on the Kubernetes node of this `name`")
	cmd.Flags().StringVar(&flags.kubeletDir, "kubelet-dir", "", "start from what the kubelet's state files in this `folder` say is held")
	cmd.Flags().BoolVar(&flags.noMap, "no-map", false, "leave the map of the machine out of the text")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The shell turns "-f *.yaml" into one flag and some arguments.
		if len(args) > 0 && len(flags.files) != 1 {
			return fmt.Errorf("unexpected argument %q; put -f before each file", args[0])
		}
		flags.files = append(flags.files, args...)
		return flags.run(cmd)
	}
	return cmd
}

func (f *planFlags) run(cmd *cobra.Command) error {
	if len(f.files) == 0 && f.kubeletDir == "" {
		return errors.New("no pods to place; name a file or folder with -f, or - for standard input")
	}
	if f.machine.source == "-" && slices.Contains(f.files, "-") {
		return errors.New("--machine and -f cannot both read standard input")
	}
	machine, err := f.machine.load(cmd)
	if err != nil {
		return err
	}
	setup, err := f.policy.load(cmd, machine)
	if err != nil {
		return err
	}
	console := newConsole(cmd)
	defer console.close()
	p := &plan{flags: f, setup: setup, console: console}
	input := workload.Options{
		Paths: f.files, Stdin: cmd.InOrStdin(), Node: f.node,
		IgnoreIntent: f.policy.placement == placementKubelet, Warn: console.warn, Summary: console.warnAlways,
	}
	if f.kubeletDir != "" {
		return p.replayFromKubelet(input)
	}
	p.begin()
	if err := workload.Read(input, p.step); err != nil {
		return err
	}
	return p.finish()
}

// begin starts the replay and the report on the state as it now is.
func (p *plan) begin() {
	p.replay = replay.New(p.state, p.placer, p.console.warn)
	p.report = p.newReport(render.TerminalOf(p.console.cmd.OutOrStdout()))
}

// plan is one run of the command: events go through the replay to the report.
type plan struct {
	flags *planFlags
	*setup
	console *console
	replay  *replay.Replay
	report  planReport
	// kubelet is nil without --kubelet-dir.
	kubelet *kubeletState

	events, admitted, refused int
}

func (p *plan) step(event *workload.Event) error {
	p.events++
	p.console.progress(p.events, p.refused)
	decision, err := p.replay.Step(event.Event)
	if err != nil {
		return fmt.Errorf("%s: %w", event.Position, err)
	}
	if decision == nil {
		return nil
	}
	if event.Replica == 0 {
		p.warnAbout(event)
	}
	if decision.Refusal == nil {
		p.admitted++
		return p.report.add(new(render.Admitted(decision.Grant)))
	}
	p.refused++
	return p.report.add(new(render.Refused(&decision.Request, p.withFlagHints(decision))))
}

func (p *plan) warnAbout(event *workload.Event) {
	for _, warning := range kube.Warnings(event.Pod, &event.Request, p.state.Policy()) {
		p.console.warn(fmt.Sprintf("%s: %s: %s", event.Position, event.Request.String(), warning))
	}
}

// withFlagHints names the flags that would supply what a refused pod asks for
// and the machine has none of.
func (p *plan) withFlagHints(d *replay.Decision) *placement.Refusal {
	var hints []string
	for _, resource := range d.Request.AppendResources(nil) {
		switch {
		case d.Request.Effective(resource) == 0 || p.state.Allocatable(resource) > 0:
		case resource.IsDevice() && p.flags.policy.devices == "":
			hints = append(hints, "list the machine's devices with --devices")
		case resource.PageBytes() > 0:
			hints = append(hints, fmt.Sprintf("to plan with hugepages, add --machine-memory %s=AMOUNT", resource))
		}
	}
	refusal := *d.Refusal
	slices.Sort(hints)
	for _, hint := range slices.Compact(hints) {
		refusal.Message += "; " + hint
	}
	return &refusal
}

func (p *plan) finish() error {
	if err := p.report.end(); err != nil {
		return err
	}
	if err := p.console.out.Flush(); err != nil {
		return err
	}
	if p.refused > 0 {
		return &exitError{status: exitRefused}
	}
	return nil
}
