// Package checkpoint reads the state files of the kubelet's CPU, memory and device
// managers, in every layout that they have had, and turns them into grants.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/textfile"
	"github.com/berth/berth/placement"
)

// The files, relative to the kubelet's root folder.
const (
	CPUFile    = "cpu_manager_state"
	MemoryFile = "memory_manager_state"
	DeviceFile = "device-plugins/kubelet_internal_checkpoint"
)

// These are far above what a full Kubernetes node writes.
const (
	maxStateBytes  = 2 << 20
	maxDeviceBytes = 16 << 20
)

// Files is what a kubelet's state files say.
type Files struct {
	// Layouts gives the version of each file that was found, by name.
	Layouts map[string]int

	// Each of these is nil if its file is missing.
	cpu     *cpuState
	memory  *memoryState
	devices *deviceState
}

// Read reads and verifies the state files in the kubelet's root folder. Some may
// be missing, but not all.
//
// The oldest CPU layout names containers by ID, and containers must have each of
// those. It may be nil otherwise.
func Read(root fs.FS, containers *containermap.Map) (*Files, error) {
	f := &Files{Layouts: map[string]int{}}
	for _, file := range []struct {
		name  string
		parse func(text []byte) (layout int, err error)
	}{
		{CPUFile, func(text []byte) (layout int, err error) {
			f.cpu, layout, err = parseCPUs(text, containers)
			return layout, err
		}},
		{MemoryFile, func(text []byte) (layout int, err error) {
			f.memory, layout, err = parseMemory(text)
			return layout, err
		}},
		{DeviceFile, func(text []byte) (layout int, err error) {
			f.devices, layout, err = parseDevices(text)
			return layout, err
		}},
	} {
		text, err := readFile(root, file.name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			f.Layouts[file.name], err = file.parse(text)
		}
		if err != nil {
			return nil, document.FileError(file.name, err)
		}
	}
	if len(f.Layouts) == 0 {
		return nil, fmt.Errorf("it has none of %s, %s and %s; the kubelet keeps them in /var/lib/kubelet", CPUFile, MemoryFile, DeviceFile)
	}
	return f, nil
}

func readFile(root fs.FS, name string) ([]byte, error) {
	// Opening a pipe could wait for ever.
	info, err := fs.Stat(root, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if name == DeviceFile {
		return textfile.ReadAll(file, maxDeviceBytes)
	}
	return textfile.ReadAll(file, maxStateBytes)
}

// decode words JSON's errors for people who have not seen the Go types.
func decode[T any](text []byte, into *T) error {
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("unexpected %s at byte %d (field %q)", mismatch.Value, mismatch.Offset, mismatch.Field)
	}
	return err
}

// byContainer holds something for each container of each pod.
type byContainer[T any] map[placement.PodUID]map[string]T

func (b byContainer[T]) set(pod placement.PodUID, container string, value T) {
	if b[pod] == nil {
		b[pod] = map[string]T{}
	}
	b[pod][container] = value
}
