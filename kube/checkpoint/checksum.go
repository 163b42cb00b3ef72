package checkpoint

import (
	"errors"
	"fmt"
	"hash/fnv"
	"strings"

	"k8s.io/utils/dump"
)

// checksum is FNV-1a over a dump of the kubelet's Go value, type names included.
// The stored forms in this package therefore have the kubelet's field names and
// order, and their type names are translated in the dump.
type checksum uint64

var kubeletTypeNames = strings.NewReplacer(
	"checkpoint.checksum)", "checksum.Checksum)",
	"checkpoint.storedPodCPUs)", "state.PodCPUAssignments)",
	"checkpoint.storedCPUSet)", "cpuset.CPUSet)",
	"checkpoint.storedNodes)", "state.NUMANodeMap)",
	"checkpoint.storedContainerBlocks)", "state.ContainerMemoryAssignments)",
	"checkpoint.storedPodBlocks)", "state.PodMemoryAssignments)",
	"checkpoint.storedBlock)", "state.Block)",
	"checkpoint.storedAmounts)", "state.MemoryTable)",
	"(placement.Resource)", "(v1.ResourceName)",
	"(map[placement.Resource]", "(map[v1.ResourceName]",
	"checkpoint.storedDevices[[]string])", "checkpoint.checkpointData)",
	"checkpoint.storedDeviceEntry[[]string])", "checkpoint.PodDevicesEntry)",
	"checkpoint.storedDevices["+byNodeType+"])", "checkpoint.checkpointData)",
	"checkpoint.storedDeviceEntry["+byNodeType+"])", "checkpoint.PodDevicesEntry)",
	"checkpoint.storedIDsByNode)", "checkpoint.DevicesPerNUMA)",
)

// byNodeType is how storedIDsByNode is spelt as a type argument.
const byNodeType = "github.com/berth/berth/kube/checkpoint.storedIDsByNode"

// verify checks the sum against a value. If any names are given, the kubelet
// hashed a pointer to the value under one of them.
func verify[T any](sum checksum, value T, names ...string) error {
	text := kubeletTypeNames.Replace(dump.ForHash(value))
	if len(names) == 0 {
		return sum.matches(text)
	}
	_, fields, _ := strings.Cut(text, ")")
	for _, name := range names[1:] {
		if sum.matches("(*state."+name+")"+fields) == nil {
			return nil
		}
	}
	return sum.matches("(*state." + names[0] + ")" + fields)
}

func (c checksum) matches(text string) error {
	hash := fnv.New32a()
	hash.Write([]byte(text))
	if actual := checksum(hash.Sum32()); actual != c {
		return fmt.Errorf("the stored checksum is %d, but the content gives %d: the file is damaged or was edited", c, actual)
	}
	return nil
}

// envelope has the fields that tell the CPU and memory layouts apart.
type envelope struct {
	PolicyName   string   `json:"policyName"`
	Data         string   `json:"data"`
	DataChecksum checksum `json:"dataChecksum"`
	Checksum     checksum `json:"checksum"`
}

// wraps reports whether the content is in Data, as in the newest layouts. The
// fields beside it are then only there for older kubelets.
func (e *envelope) wraps() bool { return e.Data != "" || e.DataChecksum != 0 }

// unwrap returns the file's fields, and the text that has its content.
func unwrap(text []byte) (envelope, []byte, error) {
	var e envelope
	if err := decode(text, &e); err != nil {
		return e, nil, err
	}
	if e.wraps() {
		return e, []byte(e.Data), verify(e.DataChecksum, e.Data)
	}
	if e.PolicyName == "" {
		return e, nil, errors.New("it has no policyName, so it is not a kubelet's state file")
	}
	return e, text, nil
}
