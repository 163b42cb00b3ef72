package nrt

import (
	"context"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"

	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/keep"
	"github.com/berth/berth/placement/joint"
)

type object = v1alpha2.NodeResourceTopology

const topologies = "noderesourcetopologies"

// Options are what Publish works with.
type Options struct {
	keep.Options
	Engine *engine.Engine
	// Standing says whether the Engine's grants are what runs on the machine.
	Standing func() Standing
}

// Standing is how berth stands towards the machine's containers.
type Standing struct {
	// Connected is set while the runtime shows them, and Enforcing unless berth stands by.
	Connected, Enforcing bool
}

// Publish keeps the object current until ctx ends.
func Publish(ctx context.Context, o Options) {
	var standing Standing
	placer, steady := joint.New(), o.Engine.Steady(o.Interval)
	keep.Run(ctx, o.Options, keep.Subject[*object]{
		Group: o.API.Topology, Kind: "NodeResourceTopology", Resource: topologies, Flag: "--publish-topology",
		WritesMetric: "berth_topology_writes_total", FailuresMetric: "berth_topology_failures_total", CurrentMetric: "berth_topology_current",
		Changes: o.Engine.Watch(ctx),
		Poll:    func() bool { return o.Standing() != standing || standing.Enforcing && steady.Stale() },
		Same:    func(a, b *object) bool { return content{a.Attributes, a.Zones}.isIn(b) },
		Describe: func(ctx context.Context, next *object) (keep.Verdict, error) {
			switch standing = o.Standing(); {
			case !standing.Enforcing:
				// The kubelet places pods again, and its own exporter may take over.
				withdrawn().putIn(next)
				return keep.Withdrawn, nil
			case !standing.Connected:
				return keep.Unknown, nil
			}
			state, err := steady.Snapshot(ctx)
			if err != nil {
				return keep.Unknown, err
			}
			describe(placer, state, o.Pods).putIn(next)
			return keep.Current, nil
		},
	})
}
