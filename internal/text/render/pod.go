package render

import (
	"cmp"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Pod is a grant or a refusal, as `plan` and `status` print it.
type Pod struct {
	Namespace  string          `json:"namespace"`
	Name       string          `json:"name"`
	QoS        placement.QoS   `json:"qos,omitempty"`
	Admitted   bool            `json:"admitted"`
	Containers []Container     `json:"containers,omitempty"`
	Home       *placement.Home `json:"home,omitempty"`
	// Proven is false where the search gave up, and otherwise left out.
	Proven *bool    `json:"proven,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	*placement.Refusal
}

// Container is what one container was granted.
type Container struct {
	Name        string                                      `json:"name"`
	Role        placement.Role                              `json:"role,omitempty"`
	CPUs        idset.Set                                   `json:"cpus"`
	IdleCPUs    idset.Set                                   `json:"idleCPUs,omitzero"`
	AlsoShared  bool                                        `json:"alsoShared,omitempty"`
	MemoryNodes idset.Set                                   `json:"memoryNodes"`
	Memory      []placement.Block                           `json:"memory,omitempty"`
	Devices     map[placement.Resource][]placement.DeviceID `json:"devices,omitempty"`
}

// Admitted describes a grant. An init container that has ended shows what it had.
func Admitted(g *placement.Grant) Pod {
	r := &g.Request
	pod := Pod{Namespace: r.Namespace, Name: cmp.Or(r.Name, string(r.UID)), QoS: r.QoS, Admitted: true, Notes: g.Notes}
	if g.Unproven {
		pod.Proven = new(false)
	}
	pod.Containers = make([]Container, len(g.Containers))
	for i, c := range g.Containers {
		pod.Containers[i] = Container{
			Name: r.Containers[i].Name, Role: r.Containers[i].Role,
			CPUs: c.CPUs, IdleCPUs: c.IdleCPUs, AlsoShared: c.AlsoShared,
			MemoryNodes: c.MemoryNodes, Memory: c.Memory, Devices: c.Devices,
		}
	}
	return pod
}

// Held describes what is held now, which leaves out init containers that have ended.
func Held(s *placement.State) []Pod {
	pods := []Pod{}
	for _, g := range s.Grants() {
		pod := Admitted(g)
		pod.Home = s.Home(g.Request.UID)
		running := pod.Containers[:0]
		for i, c := range pod.Containers {
			if !g.Containers[i].Returned {
				running = append(running, c)
			}
		}
		pod.Containers = running
		pods = append(pods, pod)
	}
	return pods
}

// Refused describes a refusal.
func Refused(r *placement.Request, refusal *placement.Refusal) Pod {
	return Pod{Namespace: r.Namespace, Name: r.Name, QoS: r.QoS, Refusal: refusal}
}

// String returns "namespace/name", or the name alone if there is no namespace.
func (p *Pod) String() string {
	if p.Namespace == "" {
		return p.Name
	}
	return p.Namespace + "/" + p.Name
}
