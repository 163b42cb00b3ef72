// Package handover takes a machine's pods over from a kubelet's static policies,
// and gives them back to their runtime.
package handover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/kubeletdir"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/placement"
)

// Imported is the outcome of Import.
type Imported struct {
	// State is what the ledger holds afterwards, and Grants the kubelet's part of it.
	State    *placement.State
	Grants   []*placement.Grant
	Warnings []string
}

// Import books what a kubelet's static policies have given out, in place of any
// earlier grants for those pods or CPUs. A read-only ledger stays as it is.
//
// The kubelet's files name pods by UID alone and guess at their requests. The
// daemon puts that right when it takes over, without moving a container.
func Import(ctx context.Context, options engine.Options, empty *placement.State, kubeletDir string) (*Imported, error) {
	grants, warnings, err := kubeletGrants(kubeletDir, empty)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubeletDir, err)
	}
	options.Config = engine.ConfigOf(empty)
	e, err := engine.Open(options)
	if err != nil {
		return nil, err
	}
	defer e.Close()
	after, dropped, err := e.Import(ctx, grants)
	for _, g := range dropped {
		warnings = append(warnings, fmt.Sprintf("the grant of pod %s is dropped: the kubelet has given its CPUs to another", &g.Request))
	}
	return &Imported{after, grants, warnings}, err
}

func kubeletGrants(dir string, empty *placement.State) (grants []*placement.Grant, warnings []string, err error) {
	restored, err := plan.KubeletDir{Path: dir, Idle: empty, Configured: true}.Restore(decide.Joint, nil)
	if err != nil {
		return nil, nil, err
	}
	if kubeletdir.StaticPolicy(dir) == "" {
		return nil, nil, errors.New("the kubelet's CPU and memory policies are none, so there is nothing to import; berth serve adopts the pods that run")
	}
	for _, change := range restored.Grants {
		if g := withoutDevices(change.Grant); !g.CPUs().IsZero() || len(g.AppendMemory(nil)) > 0 {
			grants = append(grants, g)
		}
	}
	return grants, restored.Warnings, nil
}

// withoutDevices leaves out what the kubelet goes on handing out itself.
func withoutDevices(g *placement.Grant) *placement.Grant {
	bare := &placement.Grant{Request: decide.CloneRequest(g.Request), Containers: slices.Clone(g.Containers)}
	for i, spec := range bare.Request.Containers {
		maps.DeleteFunc(spec.Requests, func(resource placement.Resource, _ int64) bool { return resource.IsDevice() })
		bare.Containers[i].Devices = nil
	}
	return bare
}
