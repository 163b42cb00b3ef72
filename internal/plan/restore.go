package plan

import (
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

// KubeletDir is a machine on which a kubelet's state files say what is held.
type KubeletDir struct {
	Path string
	Idle *placement.State
	// Configured says that Idle's policy is a config's. If not, the files say what memory is reserved.
	Configured bool
}

// Restored is what a kubelet's files come to.
type Restored struct {
	*checkpoint.Restored
	// State holds the grants, without the kubelet's account of memory.
	State   *placement.State
	layouts map[string]int
	// unlisted warns of devices that the machine lacks, and disagreements of another policy.
	unlisted, disagreements []string
}

// Restore reads the files. pods, which may be nil, give names and requests to their
// UIDs. The kubelet placement would ignore requests for devices that it does not
// know, so for it the files also supply those.
func (k KubeletDir) Restore(how decide.Placement, pods []*corev1.Pod) (*Restored, error) {
	files, err := checkpoint.Read(os.DirFS(k.Path), checkpoint.Containers(pods))
	if err != nil {
		return nil, err
	}
	if err := files.CheckMachine(k.Idle.Machine()); err != nil {
		return nil, err
	}
	policy := *k.Idle.Policy()
	if reserved := files.ReservedMemory(); !k.Configured && len(reserved) > 0 {
		policy.Memory = placement.MemoryStatic
		policy.ReservedMemory = reserved
		policy.ReservedBytes = 0
	}
	devices, unlisted := completeDevices(k.Idle, files.Devices(), how)
	state, err := placement.NewState(files.Complete(k.Idle.Machine()), policy, devices)
	if err != nil {
		return nil, err
	}
	disagreements := files.Disagreements(state)
	if len(disagreements) > 0 && how == decide.Kubelet && k.Configured {
		return nil, fmt.Errorf("the kubelet would not start on these files with this config: %s", strings.Join(disagreements, "; "))
	}
	restored, err := files.Restore(state, pods)
	if err != nil {
		return nil, err
	}
	for _, change := range restored.Grants {
		if err := state.Apply(change); err != nil {
			return nil, err
		}
	}
	return &Restored{restored, state, files.Layouts, unlisted, disagreements}, nil
}

func completeDevices(idle *placement.State, known []placement.Device, how decide.Placement) (all []placement.Device, warnings []string) {
	all = idle.AllDevices()
	for _, device := range known {
		switch _, listed := idle.Device(device.Resource, device.ID); {
		case listed:
		case len(idle.Devices(device.Resource)) > 0:
			warnings = append(warnings, fmt.Sprintf("the kubelet knows %s %s, which --devices does not list", device.Resource, device.ID))
		case how == decide.Kubelet:
			// With nodes for the held devices alone, no free one would count in the hints.
			device.Nodes = idset.Set{}
			all = append(all, device)
			warnings = append(warnings, string(device.Resource)+
				" is not aligned, as the kubelet's files lack the nodes of free devices; list them with --devices")
		}
	}
	return all, warnings
}
