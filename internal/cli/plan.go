package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/render"
)

type planFlags struct {
	fleet  *fleetFlags
	policy *policyFlags
	output *outputFlag
	files  []string
	node   string
	retry  bool
	noMap  bool

	kubeletDir string
	live       bool
	state      *stateFlags

	compare  bool
	remedies remedyEffort
	// capacity is the name of a pod, lastPod, or empty.
	capacity string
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

  # How many more of a pod fit on this machine now
  berth plan --live --capacity -f pod.yaml

  # What a new config would mean for the work that is running
  berth plan --live --config new.yaml

  # How many machines a workload needs
  berth plan --machine worker-1.json --count auto -f manifests/`,
	}
	flags := &planFlags{fleet: addFleetFlags(cmd), policy: addPolicyFlags(cmd, ""), remedies: remediesAuto}
	flags.state = &stateFlags{policy: flags.policy}
	flags.state.addDirFlag(cmd)
	flags.policy.addPlacementFlag(cmd)
	flags.output = addOutputFlag(cmd, formatText, formatJSON, formatSVG)
	cmd.Flags().StringArrayVarP(&flags.files, "filename", "f", nil, "`file` or folder of pods, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&flags.node, "node", "", "leave out the pods that a cluster has not put on the Kubernetes node of this `name`")
	cmd.Flags().StringVar(&flags.kubeletDir, "kubelet-dir", "", "start from what the kubelet's state files in this `folder` say is held")
	cmd.Flags().BoolVar(&flags.noMap, "no-map", false, "leave the map of the machine out of the text")
	cmd.Flags().BoolVar(&flags.retry, "retry", false, "plan the pods that a kubelet has refused again, after all others")
	cmd.Flags().BoolVar(&flags.live, "live", false, "start from what the ledger in --state-dir says is held, under "+systemConfig+" unless there is a --config")
	cmd.Flags().BoolVar(&flags.compare, "compare", false, "show both placements side by side, and why the kubelet does worse")
	cmd.Flags().StringVar(&flags.capacity, "capacity", "", "count how many more copies fit of the last pod, or with --capacity=`NAME` of that one")
	cmd.Flags().Lookup("capacity").NoOptDefVal = lastPod
	addChoiceFlag(cmd, &flags.remedies, "remedies", "for how many refusals to look for remedies", []remedyEffort{remediesAuto, remediesAll, remediesNone})
	_ = cmd.MarkFlagDirname("kubelet-dir") // It fails only for a flag that is missing.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The shell turns "-f *.yaml" into one flag and some arguments.
		if len(args) > 0 && len(flags.files) != 1 {
			return fmt.Errorf("unexpected argument %q; put -f before each file", args[0])
		}
		if len(args) > 0 && flags.capacity == lastPod && absent(args[0]) {
			return fmt.Errorf("%s is not a file; to name a pod, write --capacity=%[1]s", args[0])
		}
		flags.files = append(flags.files, args...)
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
		{len(f.files) == 0 && f.kubeletDir == "" && !f.live, "no pods to place; name a file or folder with -f, or - for standard input"},
		{slices.Contains(f.fleet.sources, "-") && slices.Contains(f.files, "-"), "--machine and -f cannot both read standard input"},
		{given("state-dir") && !f.live, "--state-dir needs --live"},
		{f.live && f.kubeletDir != "", "a plan starts from --live or from --kubelet-dir, not from both"},
		{f.live && (f.compare || f.policy.placement == placementKubelet), "--live plans with the joint placement; for a kubelet's state, use --kubelet-dir"},
		{f.compare && given("placement"), "--compare shows both placements; leave out --placement"},
		{(f.compare || fleet) && f.output.format == formatSVG, "-o svg draws one machine under one placement"},
		{f.capacity != "" && f.output.format == formatSVG, "--capacity needs -o text or -o json"},
		{fleet && (f.live || f.compare || f.kubeletDir != "" || f.node != ""), "--live, --compare, --kubelet-dir and --node are for one machine, not a fleet"},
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
	console := newConsole(cmd)
	defer console.close()
	input := workload.Options{
		Paths: f.files, Stdin: cmd.InOrStdin(), Node: f.node, Retry: f.retry,
		IgnoreIntent: f.policy.placement == placementKubelet, Warn: console.warn, Summary: console.warnAlways,
	}
	if f.fleet.isFleet() {
		return f.planFleet(console, input)
	}
	if f.compare {
		f.policy.placement = placementKubelet
	}
	if f.live {
		f.policy.fallback = systemConfig
	}
	machine, warnings, err := f.fleet.only().read(cmd)
	if err != nil {
		return err
	}
	p := &plan{flags: f, console: console, subject: capacitySubject{name: f.capacity}}
	for _, warning := range warnings {
		if f.kubeletDir != "" && strings.Contains(warning, "--machine-memory") {
			p.memoryWarnings = append(p.memoryWarnings, warning)
		} else {
			console.warnAlways(warning)
		}
	}
	if p.setup, err = f.policy.load(cmd, machine); err != nil {
		return err
	}
	if f.kubeletDir != "" {
		return p.replayFromKubelet(input)
	}
	if f.live {
		if err := p.startFromLedger(); err != nil {
			return err
		}
	}
	if err := p.begin(); err != nil {
		return err
	}
	if len(f.files) > 0 {
		if err := workload.Read(input, p.step); err != nil {
			return err
		}
	}
	return p.finish()
}

// plan is one run of the command on one machine: events go through the replay to the report.
type plan struct {
	flags *planFlags
	*setup
	console *console
	replay  *replay.Replay
	adviser *adviser
	report  planReport
	subject capacitySubject
	// memoryWarnings wait for the kubelet's files, which may give what the machine lacks.
	memoryWarnings []string
	// Each of these is nil without its flag: --kubelet-dir, --live, --compare, --capacity.
	kubelet  *kubeletState
	live     *liveState
	rival    *rival
	capacity *explain.Capacity

	events, admitted, refused int
}

// begin starts the replay and the report on the state as it now is.
func (p *plan) begin() (err error) {
	p.adviser = p.flags.newAdviser(p.console, p.placer)
	p.adviser.keepHistory(p.state)
	if p.flags.compare {
		if p.rival, err = newRival(p.setup); err != nil {
			return err
		}
		p.adviser.comparer = &explain.Comparer{Kubelet: p.placer, Joint: p.rival.placer}
	}
	p.replay = replay.New(p.state, p.adviser, p.console.warn)
	p.report = p.newReport(render.TerminalOf(p.console.cmd.OutOrStdout()))
	return nil
}

func (p *plan) step(event *workload.Event) error {
	p.events++
	p.console.progress(p.events, p.refused)
	p.adviser.expect(event)
	decision, err := p.replay.Step(event.Event)
	var other *replay.Decision
	if err == nil && p.rival != nil {
		other, err = p.rival.step(event.Event)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", event.Position, err)
	}
	if decision == nil {
		return nil
	}
	p.subject.consider(&decision.Request)
	p.console.warnAbout(event, p.state.Policy())
	pod := &plannedPod{Pod: p.describe(decision), advice: p.adviser.advice}
	if decision.Refusal == nil {
		p.admitted++
	} else {
		p.refused++
	}
	if other != nil {
		pod.joint = new(p.describe(other))
	}
	return p.report.add(pod)
}

// describe names the flags that would supply what a refused pod asks for and the
// machine has none of, and the unhealthy devices among what is short.
func (s *setup) describe(d *replay.Decision) render.Pod {
	if d.Refusal == nil {
		return render.Admitted(d.Grant)
	}
	var hints []string
	for _, resource := range d.Request.AppendResources(nil) {
		switch {
		case d.Request.Effective(resource) == 0 || s.state.Allocatable(resource) > 0:
		case resource.IsDevice() && len(s.devices) == 0:
			hints = append(hints, "list the machine's devices with --devices")
		case resource.PageBytes() > 0:
			hints = append(hints, fmt.Sprintf("to plan with hugepages, add --machine-memory %s=AMOUNT", resource))
		}
	}
	for _, short := range d.Refusal.Short {
		unhealthy, stocks := 0, s.state.Devices(short.Resource)
		for i := range stocks {
			if stocks[i].Unhealthy {
				unhealthy++
			}
		}
		if unhealthy > 0 {
			hints = append(hints, fmt.Sprintf("unhealthy: %d of %s", unhealthy, short.Resource.Phrase(int64(len(stocks)))))
		}
	}
	refusal := *d.Refusal
	slices.Sort(hints)
	for _, hint := range slices.Compact(hints) {
		refusal.Message += "; " + hint
	}
	return render.Refused(&d.Request, &refusal)
}

func (p *plan) finish() (err error) {
	if p.capacity, err = p.subject.count(p.state, p.placer); err != nil {
		return err
	}
	refused := p.refused
	if p.rival != nil {
		refused += p.rival.refused
		if p.rival.capacity, err = p.subject.count(p.rival.state, p.rival.placer); err != nil {
			return err
		}
	}
	if err := p.report.end(); err != nil {
		return err
	}
	return p.console.finish(refused)
}
