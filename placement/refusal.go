package placement

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

// Reason classifies a refusal, with the kubelet's name where it has one.
type Reason string

// The reasons, beside those that OutOf makes.
const (
	TopologyAffinityError    Reason = "TopologyAffinityError"
	SMTAlignmentError        Reason = "SMTAlignmentError"
	UnexpectedAdmissionError Reason = "UnexpectedAdmissionError"
	// SearchLimit means that the search gave up: the pod may well fit.
	SearchLimit Reason = "SearchLimit"
)

// OutOf returns the reason for too little of a resource, such as "OutOfcpu".
func OutOf(resource Resource) Reason { return Reason("OutOf" + resource) }

// Refusal says why a pod was not admitted. Amounts are in the units of Amounts.
type Refusal struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	// Container is the one that does not fit, or empty if it is the pod as a whole.
	Container string `json:"container,omitempty"`
	// Width is the most nodes that the policy allowed, or 0 if that was no obstacle.
	Width int         `json:"width,omitempty"`
	Short []Shortfall `json:"short,omitempty"`
}

func (r *Refusal) Error() string { return string(r.Reason) + ": " + r.Message }

// Shortfall is one resource that stands in the way.
type Shortfall struct {
	Resource Resource `json:"resource"`
	Need     int64    `json:"need"`
	// Free is what the request could use on the whole machine.
	Free int64 `json:"free"`
	// Nodes is sorted by id, and empty when nodes play no part.
	Nodes []NodeRoom `json:"nodes,omitempty"`
}

// NodeRoom is what one node has free of a resource, and who holds the rest.
type NodeRoom struct {
	Node int   `json:"node"`
	Free int64 `json:"free"`
	// Holders is sorted by amount, largest first.
	Holders []Holder `json:"holders,omitempty"`
}

// Holder is a pod and how much it holds.
type Holder struct {
	UID PodUID `json:"uid"`
	// Pod is "namespace/name".
	Pod    string `json:"pod"`
	Amount int64  `json:"amount"`
}

// holderMemo keeps what Holders has worked out until a grant changes, as a full
// machine gives one refusal after another. Readers of a state share it.
type holderMemo struct {
	sync.Mutex
	byResource map[Resource][][]Holder
}

// Holders returns who holds a resource, by position in Machine.Nodes, each list
// sorted as in NodeRoom. The lists must not be changed.
func (s *State) Holders(resource Resource) [][]Holder {
	memo := s.holders
	memo.Lock()
	defer memo.Unlock()
	if memo.byResource == nil {
		memo.byResource = map[Resource][][]Holder{}
	}
	if memo.byResource[resource] == nil {
		memo.byResource[resource] = s.findHolders(resource)
	}
	return memo.byResource[resource]
}

func (s *State) findHolders(resource Resource) [][]Holder {
	byNode := make([][]Holder, len(s.nodes))
	var blocks []Block
	for uid, g := range s.grants {
		name := ""
		add := func(position int, amount int64) {
			holders := byNode[position]
			if last := len(holders) - 1; last >= 0 && holders[last].UID == uid {
				holders[last].Amount += amount
				return
			}
			if name == "" {
				name = g.Request.String()
			}
			byNode[position] = append(holders, Holder{uid, name, amount})
		}
		switch {
		case resource == CPU:
			s.tallyCPUs(g, add)
		case resource.IsMemory():
			blocks = g.AppendMemory(blocks[:0])
			for _, block := range blocks {
				if i, ok := s.machine.NodeIndex(block.Node); ok && block.Resource == resource {
					add(i, block.Bytes)
				}
			}
		default:
			s.tallyDevices(g, resource, add)
		}
	}
	for _, holders := range byNode {
		slices.SortFunc(holders, largestFirst)
	}
	return byNode
}

func largestFirst(a, b Holder) int {
	switch {
	case a.Amount != b.Amount:
		return cmp.Compare(b.Amount, a.Amount)
	case a.Pod != b.Pod:
		return strings.Compare(a.Pod, b.Pod)
	}
	return cmp.Compare(a.UID, b.UID)
}

// MergeHolders adds up the holders of several nodes, sorted as in NodeRoom.
func MergeHolders(lists ...[]Holder) []Holder {
	if len(lists) == 2 && len(lists[0]) == 0 {
		return lists[1]
	}
	all := slices.Concat(lists...)
	merged, position := all[:0], make(map[PodUID]int, len(all))
	for _, holder := range all {
		if i, seen := position[holder.UID]; seen {
			merged[i].Amount += holder.Amount
		} else {
			position[holder.UID], merged = len(merged), append(merged, holder)
		}
	}
	slices.SortFunc(merged, largestFirst)
	return merged
}

func (s *State) tallyCPUs(g *Grant, add func(position int, amount int64)) {
	cpus := g.CPUs()
	for i, left := 0, cpus.Len(); left > 0 && i < len(s.nodes); i++ {
		if count := cpus.CountIn(s.machine.Nodes[i].CPUs); count > 0 {
			add(i, 1000*int64(count))
			left -= count
		}
	}
}

func (s *State) tallyDevices(g *Grant, resource Resource, add func(position int, amount int64)) {
	var buffer [8]DeviceID
	ids := buffer[:0]
	for i := range g.Containers {
		if !g.Containers[i].Returned {
			ids = append(ids, g.Containers[i].Devices[resource]...)
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if stock := s.devices.find(deviceKey{resource, id}); stock != nil {
			for node := range stock.Nodes.All() {
				i, _ := s.machine.NodeIndex(node)
				add(i, 1)
			}
		}
	}
}
