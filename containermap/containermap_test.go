package containermap_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/containermap"
)

func Example() {
	var m containermap.Map
	db := containermap.Ref{PodUID: "4f1c", Container: "db"}
	m.Add("first-run", db)
	m.Add("second-run", db)
	m.RemoveID("first-run")
	fmt.Println(m.ID(db))
	// Output: second-run true
}

type pair struct {
	id  containermap.ID
	ref containermap.Ref
}

var (
	ids  = []containermap.ID{"a", "b", "c", "d", "e"}
	refs = []containermap.Ref{{PodUID: "p", Container: "x"}, {PodUID: "p", Container: "y"}, {PodUID: "q", Container: "x"}}
)

// The twin is a list of pairs, oldest first.
func TestAgreesWithAList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, list := &containermap.Map{}, []pair(nil)
		for range 40 {
			p := pair{rapid.SampledFrom(ids).Draw(t, "id"), rapid.SampledFrom(refs).Draw(t, "ref")}
			sameID := func(other pair) bool { return other.id == p.id }
			switch rapid.IntRange(0, 5).Draw(t, "step") {
			case 0:
				m.RemoveID(p.id)
				list = slices.DeleteFunc(list, sameID)
			case 1:
				m.RemoveRef(p.ref)
				list = slices.DeleteFunc(list, func(other pair) bool { return other.ref == p.ref })
			case 2:
				original := m
				m = m.Clone()
				original.RemoveRef(p.ref)
			default:
				m.Add(p.id, p.ref)
				if !slices.Contains(list, p) {
					list = append(slices.DeleteFunc(list, sameID), p)
				}
			}
			compare(t, m, list)
		}
	})
}

func compare(t *rapid.T, m *containermap.Map, list []pair) {
	var visited []pair
	for id, ref := range m.All() {
		visited = append(visited, pair{id, ref})
	}
	if !slices.Equal(visited, list) || m.Len() != len(list) {
		t.Fatalf("has %v (%d), want %v", visited, m.Len(), list)
	}
	refOf, newest := map[containermap.ID]containermap.Ref{}, map[containermap.Ref]containermap.ID{}
	for _, p := range list {
		refOf[p.id], newest[p.ref] = p.ref, p.id
	}
	for _, id := range ids {
		if ref, ok := m.Ref(id); ref != refOf[id] || ok != (ref != containermap.Ref{}) {
			t.Fatalf("Ref(%s) = %v, %t; want %v", id, ref, ok, refOf[id])
		}
	}
	for _, ref := range refs {
		if id, ok := m.ID(ref); id != newest[ref] || ok != (id != "") {
			t.Fatalf("ID(%v) = %q, %t; want %q", ref, id, ok, newest[ref])
		}
	}
}

func TestVisitorsMayChangeTheMapConcurrently(t *testing.T) {
	var m containermap.Map
	var group sync.WaitGroup
	for worker := range 8 {
		group.Go(func() {
			for i := range 200 {
				m.Add(containermap.ID(fmt.Sprint(worker, "-", i)), refs[i%len(refs)])
				for id := range m.All() {
					m.RemoveID(id)
				}
			}
		})
	}
	group.Wait()
	if id, ok := m.ID(refs[0]); ok || m.Len() != 0 {
		t.Errorf("%d IDs are left, such as %q", m.Len(), id)
	}
}
