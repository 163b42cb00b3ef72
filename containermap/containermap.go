// Package containermap maps a runtime's container IDs to (pod UID, container
// name) and back.
//
// A restarted container gets a new ID, often before the old one is removed, so
// several IDs can name one container. The newest answers for it.
package containermap

import (
	"cmp"
	"iter"
	"slices"
	"sync"
)

// ID is the runtime's name for one run of a container.
type ID string

// Ref names a container across its restarts.
type Ref struct {
	PodUID    string
	Container string
}

// Map is safe for concurrent use. The zero value is empty and ready; do not
// copy one, Clone it. Adding, looking up and removing an ID take constant time.
type Map struct {
	mu     sync.RWMutex
	byID   map[ID]*entry
	newest map[Ref]*entry
	added  uint64
}

// entry is a link in the chain of one container's IDs.
type entry struct {
	id           ID
	ref          Ref
	order        uint64
	older, newer *entry
}

// Add makes id the newest ID of the container, and takes it from any other
// container. Adding a pair that is already there changes nothing, so a repeated
// event cannot put an old ID ahead of its successor.
func (m *Map) Add(id ID, ref Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.byID[id]; known != nil {
		if known.ref == ref {
			return
		}
		m.unlink(known)
	}
	if m.byID == nil {
		m.byID, m.newest = map[ID]*entry{}, map[Ref]*entry{}
	}
	m.added++
	e := &entry{id: id, ref: ref, order: m.added, older: m.newest[ref]}
	if e.older != nil {
		e.older.newer = e
	}
	m.byID[id], m.newest[ref] = e, e
}

// Ref returns the container that an ID names.
func (m *Map) Ref(id ID) (Ref, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e := m.byID[id]; e != nil {
		return e.ref, true
	}
	return Ref{}, false
}

// ID returns the newest ID of a container.
func (m *Map) ID(ref Ref) (ID, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e := m.newest[ref]; e != nil {
		return e.id, true
	}
	return "", false
}

// RemoveID removes one ID, if it is there. The container's other IDs stay.
func (m *Map) RemoveID(id ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.byID[id]; e != nil {
		m.unlink(e)
	}
}

// RemoveRef removes every ID of a container.
func (m *Map) RemoveRef(ref Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for e := m.newest[ref]; e != nil; e = e.older {
		delete(m.byID, e.id)
	}
	delete(m.newest, ref)
}

func (m *Map) unlink(e *entry) {
	delete(m.byID, e.id)
	if e.older != nil {
		e.older.newer = e.newer
	}
	switch {
	case e.newer != nil:
		e.newer.older = e.older
	case e.older != nil:
		m.newest[e.ref] = e.older
	default:
		delete(m.newest, e.ref)
	}
}

// Len returns the number of IDs.
func (m *Map) Len() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.byID)
}

// All visits the pairs that the map has when the loop starts, oldest first.
// The loop's body may change the map.
func (m *Map) All() iter.Seq2[ID, Ref] {
	return func(yield func(ID, Ref) bool) {
		m.mu.RLock()
		entries := make([]*entry, 0, len(m.byID))
		for _, e := range m.byID {
			entries = append(entries, e)
		}
		m.mu.RUnlock()
		// Only an entry's links ever change, so the rest can be read unlocked.
		slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.order, b.order) })
		for _, e := range entries {
			if !yield(e.id, e.ref) {
				return
			}
		}
	}
}

// Clone returns a map that changes independently of m.
func (m *Map) Clone() *Map {
	clone := &Map{}
	for id, ref := range m.All() {
		clone.Add(id, ref)
	}
	return clone
}
