package workload

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/internal/text/document"
)

// schedulingShape is what bears on a pod's choice among machines.
var schedulingShape = document.Shape{
	"nodeSelector": nil, "affinity": nil, "tolerations": nil, "topologySpreadConstraints": {}, "schedulingGates": {},
	"volumes": {"persistentVolumeClaim": {}, "ephemeral": {}}, "hostNetwork": nil, "runtimeClassName": nil, "priority": nil, "priorityClassName": nil,
}

var schedulingFields = fieldSet{bearing: []string{"nodeSelector", "affinity", "tolerations"}, valid: specFields.valid}

func decodeScheduling(v *document.Value, spec *corev1.PodSpec) error {
	affinity := &corev1.Affinity{}
	err := cmp.Or(
		schedulingFields.check(v),
		document.Decode(v.Get("nodeSelector"), &spec.NodeSelector),
		document.DecodeStrict(v.Get("tolerations"), &spec.Tolerations),
		v.Get("affinity").Only("nodeAffinity", "podAffinity", "podAntiAffinity"),
		document.DecodeStrict(v.Get("affinity", "nodeAffinity"), &affinity.NodeAffinity),
		document.Decode(v.Get("affinity", "podAffinity"), &affinity.PodAffinity),
		document.Decode(v.Get("affinity", "podAntiAffinity"), &affinity.PodAntiAffinity),
		document.Decode(v.Get("topologySpreadConstraints"), &spec.TopologySpreadConstraints),
		document.Decode(v.Get("schedulingGates"), &spec.SchedulingGates),
		document.Decode(v.Get("volumes"), &spec.Volumes),
		document.Decode(v.Get("hostNetwork"), &spec.HostNetwork),
		document.Decode(v.Get("runtimeClassName"), &spec.RuntimeClassName),
		document.Decode(v.Get("priority"), &spec.Priority),
		document.Decode(v.Get("priorityClassName"), &spec.PriorityClassName),
		decodePorts(v.Get("initContainers"), spec.InitContainers),
		decodePorts(v.Get("containers"), spec.Containers),
	)
	if err != nil || v.Get("affinity") == nil {
		return err
	}
	spec.Affinity = affinity
	return v.Get("affinity").Wrap(eligible.Check(spec))
}

func decodePorts(v *document.Value, containers []corev1.Container) error {
	elements, err := v.Elements()
	for i, element := range elements {
		err = cmp.Or(err, document.Decode(element.Get("ports"), &containers[i].Ports))
	}
	return err
}
