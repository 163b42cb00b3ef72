package roster

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Rank orders the pods that wait for room.
type Rank struct {
	// Priority and Created are the API server's, if there is one.
	Priority  int32
	Created   time.Time
	firstSeen time.Time
}

// Compare puts first the pod of higher priority, and then the older one.
func Compare(p, q *Pod) int {
	return cmp.Or(
		cmp.Compare(q.Priority, p.Priority),
		cmp.Or(p.Created, p.firstSeen).Compare(cmp.Or(q.Created, q.firstSeen)),
		p.firstSeen.Compare(q.firstSeen),
		strings.Compare(p.String(), q.String()))
}

// Refuse forgets a container that may not be created, and has its pod wait for room.
func (r *Roster) Refuse(c *Container) {
	r.Drop(c.ID)
	// Devices that berth chooses are for a container that exists.
	if c.Pod.Grant == nil && len(c.DeviceRequests) == 0 {
		c.Pod.refused = c
	}
}

// Waiting returns the container for which a pod without a grant was refused, or nil.
func (p *Pod) Waiting() *Container {
	if p.Grant != nil || p.Absent() || p.life >= Ending {
		return nil
	}
	return p.refused
}

// Due returns the pods whose grants are to be decided again, in order of rank.
func (r *Roster) Due() (due []*Pod) {
	for _, p := range r.Pods {
		if p.Stale && !p.Absent() && (p.Grant != nil || p.Waiting() != nil) {
			due = append(due, p)
		}
	}
	slices.SortFunc(due, Compare)
	return due
}
