package scheduler

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/placement"
)

// This file reckons with the memory that victims use outside any grant. An object says neither
// whose that is nor where a pod's pages lie, so berth picks no victim of its own for it.

// relievedOf returns a copy of a judged machine, for reading, in the hope that some pods that leave
// had all that they may use, on whichever node it is needed.
func (m *machine) relievedOf(leavers []*pod) *machine {
	s := m.outlook.Expected()
	if len(s.Use()) == 0 || len(leavers) == 0 {
		return m
	}
	most := placement.Amounts{}
	for _, p := range leavers {
		var booked []placement.Block
		if g := s.Grant(placement.PodUID(p.uid)); g != nil {
			booked = g.AppendMemory(nil)
		}
		for _, resource := range s.Resources() {
			most[resource] = min(most[resource]+p.mayUse(resource, booked), placement.MaxAmount)
		}
	}
	relieved, outlook := *m, *m.outlook
	outlook.Outlook, outlook.verdicts = outlook.Relieved(most), nil
	relieved.outlook = &outlook
	return &relieved
}

// mayUse returns how much a pod's limit allows beyond its bookings. That of hugepages is their request.
func (p *pod) mayUse(resource placement.Resource, booked []placement.Block) int64 {
	bytes := amountOf(p.totals, corev1.ResourceName(resource))
	if resource == placement.Memory {
		bytes = cmp.Or(p.memoryLimit, placement.MaxAmount)
	}
	for _, block := range booked {
		if block.Resource == resource {
			bytes -= block.Bytes
		}
	}
	return max(bytes, 0)
}

// lagsBehindVictims reports whether the object may still count the memory of victims that have gone for a pod.
func (m *machine) lagsBehindVictims(p *pod, now time.Time) bool {
	n := m.nominees[p.uid]
	return n != nil && now.Sub(n.victimLeft) < settleTime && m.outlook != nil && len(m.outlook.Expected().Use()) > 0
}
