// Package device describes what a container needs in order to use the devices
// that it was granted.
package device

import (
	"maps"
	"slices"
)

// RunOptions is what a device plugin or a CDI spec adds to a container.
type RunOptions struct {
	Env         map[string]string `json:"env,omitempty"`
	Mounts      []Mount           `json:"mounts,omitempty"`
	Files       []File            `json:"files,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// CDINames are fully qualified, such as "example.com/gpu=0".
	CDINames []string `json:"cdiNames,omitempty"`
}

// Mount is a path of the host that the container must see.
type Mount struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	ReadOnly      bool   `json:"readOnly,omitempty"`
}

// File is a device node, such as /dev/vfio/12.
type File struct {
	HostPath      string `json:"hostPath"`
	ContainerPath string `json:"containerPath"`
	// Permissions is any of "r", "w" and "m", as in a device cgroup.
	Permissions string `json:"permissions,omitempty"`
}

// Merge adds a copy of other. Where both name the same variable, annotation or
// path in the container, the value that is already there stays.
func (o *RunOptions) Merge(other RunOptions) {
	o.Env = mergeKeys(o.Env, other.Env)
	o.Annotations = mergeKeys(o.Annotations, other.Annotations)
	o.Mounts = mergeItems(o.Mounts, other.Mounts, func(m Mount) string { return m.ContainerPath })
	o.Files = mergeItems(o.Files, other.Files, func(f File) string { return f.ContainerPath })
	o.CDINames = mergeItems(o.CDINames, other.CDINames, func(name string) string { return name })
}

func mergeKeys(first, second map[string]string) map[string]string {
	if len(second) == 0 {
		return first
	}
	merged := maps.Clone(second)
	maps.Copy(merged, first)
	return merged
}

func mergeItems[T Mount | File | string](first, second []T, key func(T) string) []T {
	merged := slices.Clip(first)
	for _, item := range second {
		if !slices.ContainsFunc(merged, func(other T) bool { return key(other) == key(item) }) {
			merged = append(merged, item)
		}
	}
	return merged
}
