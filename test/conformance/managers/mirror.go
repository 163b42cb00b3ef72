package managers

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/berth/berth"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Mirror gives berth the same node, through the readers that a user's files go
// through. It writes beside Dir, so it too needs Isolate.
func (c Config) Mirror() (berth.Config, error) {
	if errNotIsolated != nil {
		return berth.Config{}, errNotIsolated
	}
	description, err := json.Marshal(c.Machine)
	if err != nil {
		return berth.Config{}, err
	}
	var mirror berth.Config
	if mirror.Machine, _, err = topology.Read(bytes.NewReader(description)); err != nil {
		return mirror, err
	}
	for _, d := range c.Devices {
		mirror.Devices = append(mirror.Devices, placement.Device{
			Resource: placement.Resource(d.Resource), ID: placement.DeviceID(d.ID), Nodes: idset.Of(d.Nodes...), Unhealthy: d.Unhealthy})
	}
	mirror.Policy, err = c.policy(mirror.Machine)
	return mirror, err
}

func (c Config) policy(machine *topology.Machine) (placement.Policy, error) {
	path := filepath.Join(filepath.Dir(Dir), "kubelet.json")
	text, err := json.Marshal(c.Kubelet)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		return placement.Policy{}, err
	}
	loaded, err := kube.LoadConfig(path)
	if err != nil {
		return placement.Policy{}, err
	}
	policy, _, err := loaded.KubeletPolicy(machine)
	return policy, err
}
