package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// nriPluginDir has the plugins that the runtime starts itself.
const nriPluginDir = "/opt/nri/plugins"

// rival is a program that sets or publishes what berth does.
type rival struct {
	// programs are its file names, and plugins its names in nriPluginDir.
	programs, plugins []string
	result            Result
	does, remedy      string
}

const stopIt = "Remove it from this machine: two managers can give one CPU to two containers."

var rivals = []rival{
	{
		programs: []string{"nri-resource-policy-topology-aware", "nri-resource-policy-balloons", "nri-resource-policy-template"},
		plugins:  []string{"topology-aware", "balloons", "template"},
		result:   Finding, does: "of nri-plugins sets containers' cpusets", remedy: stopIt,
	},
	{programs: []string{"cri-resmgr", "koordlet", "dracpu", "cpusetter"}, result: Finding, does: "sets containers' cpusets", remedy: stopIt},
	{programs: []string{"numad"}, result: Finding, does: "moves processes and their memory between nodes", remedy: "Stop it: systemctl disable --now numad."},
	{
		programs: []string{"resource-topology-exporter", "nfd-topology-updater"},
		result:   Finding, does: "publishes the kubelet's view as this machine's NodeResourceTopology, which berth would overwrite",
		remedy: "Remove it from this machine when berth takes over, or run berth serve with --publish-topology=false.",
	},
	{
		programs: []string{"irqbalance"}, result: Note, does: "moves interrupts back to exclusive CPUs",
		remedy: "To use --isolate or --steer-interrupts, stop it: systemctl disable --now irqbalance.",
	},
}

func (e *exam) checkRivals() {
	plugins, _ := os.ReadDir(e.path(nriPluginDir)) // Most machines have no such folder.
	found := false
	for _, r := range rivals {
		if i := slices.IndexFunc(e.processes, func(p process) bool { return slices.Contains(r.programs, p.program()) }); i >= 0 {
			p := e.processes[i]
			e.say(r.result, fmt.Sprintf("%s (process %d) %s", p.program(), p.pid, r.does), r.remedy)
			found = true
		} else if i := slices.IndexFunc(plugins, r.isPlugin); i >= 0 {
			e.say(r.result, fmt.Sprintf("%s/%s %s", nriPluginDir, plugins[i].Name(), r.does), r.remedy)
			found = true
		}
	}
	if e.processFault != nil {
		e.say(Note, "cannot look for rivals among the processes: "+e.processFault.Error(), asRoot)
	} else if !found {
		e.say(OK, "no other known manager of CPUs or memory is here", "")
	}
}

// isPlugin matches a name such as 90-balloons, if the runtime would start the file.
func (r rival) isPlugin(file os.DirEntry) bool {
	_, name, _ := strings.Cut(file.Name(), "-")
	info, err := file.Info()
	return err == nil && info.Mode()&0o111 != 0 && (slices.Contains(r.plugins, name) || slices.Contains(r.programs, name))
}
