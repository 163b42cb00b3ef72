package live

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"testing/fstest"

	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// readCollected reads what collect.sh has printed.
func readCollected(text []byte, k *snapshot.Kubelet) error {
	files := fstest.MapFS{}
	for line := range bytes.Lines(text) {
		name, content, found := bytes.Cut(line, []byte("\t"))
		if !found || !fs.ValidPath(string(name)) {
			continue
		}
		if files[string(name)] == nil {
			files[string(name)] = &fstest.MapFile{}
		}
		files[string(name)].Data = append(files[string(name)].Data, content...)
	}
	if files["end"] == nil {
		return errors.New("its pod's log is cut short")
	}
	machine, warnings, err := topology.Options{SkipPCI: true}.ReadSysfs(files)
	if err != nil {
		return err
	}
	k.Topology, k.Notes, k.DeviceNodes = machine, append(k.Notes, warnings...), deviceNodes(files)
	k.Files, err = fs.Sub(files, "kubelet")
	return err
}

// deviceNodes knows the ids that are PCI addresses, as those of NICs and of AMD's GPUs are, and NVIDIA's UUIDs.
func deviceNodes(files fstest.MapFS) map[placement.DeviceID]int {
	nodes := map[placement.DeviceID]int{}
	for name, file := range files {
		address := path.Base(path.Dir(name))
		nodeFile := files["sys/bus/pci/devices/"+address+"/numa_node"]
		if nodeFile == nil {
			continue
		}
		node, err := strconv.Atoi(strings.TrimSpace(string(nodeFile.Data)))
		if err != nil {
			continue
		}
		nodes[placement.DeviceID(address)] = node
		if _, after, found := strings.Cut(string(file.Data), "GPU UUID:"); found {
			uuid, _, _ := strings.Cut(after, "\n")
			nodes[placement.DeviceID(strings.TrimSpace(uuid))] = node
		}
	}
	return nodes
}
