package device_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/device"
)

func TestMergeKeepsTheFirstAndCopies(t *testing.T) {
	options := device.RunOptions{
		Env:      map[string]string{"A": "first"},
		Mounts:   []device.Mount{{HostPath: "/first", ContainerPath: "/lib"}},
		CDINames: []string{"x/gpu=0"},
	}
	other := device.RunOptions{
		Env:         map[string]string{"A": "second", "B": "second"},
		Annotations: map[string]string{"note": "second"},
		Mounts:      []device.Mount{{HostPath: "/second", ContainerPath: "/lib"}, {HostPath: "/second", ContainerPath: "/bin"}},
		Files:       []device.File{{HostPath: "/dev/a", ContainerPath: "/dev/a"}},
		CDINames:    []string{"x/gpu=0", "x/gpu=1"},
	}
	options.Merge(other)
	other.Annotations["note"], other.Files[0].HostPath = "changed", "changed"
	want := device.RunOptions{
		Env:         map[string]string{"A": "first", "B": "second"},
		Annotations: map[string]string{"note": "second"},
		Mounts:      []device.Mount{{HostPath: "/first", ContainerPath: "/lib"}, {HostPath: "/second", ContainerPath: "/bin"}},
		Files:       []device.File{{HostPath: "/dev/a", ContainerPath: "/dev/a"}},
		CDINames:    []string{"x/gpu=0", "x/gpu=1"},
	}
	if diff := cmp.Diff(want, options); diff != "" {
		t.Error(diff)
	}
}
