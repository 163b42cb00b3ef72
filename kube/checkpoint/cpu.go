package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

type cpuState struct {
	policy     placement.CPUPolicy
	shared     idset.Set
	containers byContainer[idset.Set]
	// pods has the CPUs of pods that were placed as a whole.
	pods map[placement.PodUID]idset.Set
}

// storedCPUs is layouts 1 and 2, whose entries are a list of CPUs by container
// ID, and one by pod UID and container name.
type storedCPUs[Entry string | map[string]string] struct {
	PolicyName    string
	DefaultCPUSet string
	Entries       map[string]Entry
	Checksum      checksum `json:"-"`
}

// storedCPUsWithPods is layout 3, and the content of layout 4.
type storedCPUsWithPods struct {
	PolicyName    string
	DefaultCPUSet string
	Entries       map[string]map[string]string
	PodEntries    storedPodCPUs
	Checksum      checksum `json:"-"`
}

type storedPodCPUs map[string]struct{ CPUSet storedCPUSet }

type storedCPUSet struct{ elems map[int]struct{} }

func (s *storedCPUSet) UnmarshalText(text []byte) error {
	cpus, err := idset.Parse(string(text))
	s.elems = map[int]struct{}{}
	for cpu := range cpus.All() {
		s.elems[cpu] = struct{}{}
	}
	return err
}

const cpuTypeName = "CPUManagerCheckpoint"

func parseCPUs(text []byte, ids *containermap.Map) (*cpuState, int, error) {
	e, content, err := unwrap(text)
	if err != nil {
		return nil, 0, err
	}
	var shape struct {
		Entries    map[string]json.RawMessage
		PodEntries map[string]struct{ CPUSet idset.Set }
	}
	if err := decode(content, &shape); err != nil {
		return nil, 0, err
	}
	// These unfold into a map entry for each CPU, so count them first.
	count := 0
	for _, entry := range shape.PodEntries {
		count += entry.CPUSet.Len()
	}
	if count > idset.Limit {
		return nil, 0, fmt.Errorf("podEntries hold %d CPUs, above the limit of %d", count, idset.Limit)
	}
	byID := slices.ContainsFunc(slices.Collect(maps.Values(shape.Entries)), func(entry json.RawMessage) bool { return entry[0] == '"' })
	if byID && !e.wraps() {
		state, err := migrateCPUs(content, e.Checksum, ids)
		return state, 1, err
	}
	// A map that the file leaves out was hashed as empty, not as nil.
	stored := storedCPUsWithPods{Entries: map[string]map[string]string{}, PodEntries: storedPodCPUs{}}
	if err := decode(content, &stored); err != nil {
		return nil, 0, err
	}
	layout := 4
	if !e.wraps() {
		if layout, err = stored.layoutFor(e.Checksum); err != nil {
			return nil, 0, err
		}
	}
	state, err := stored.state()
	return state, layout, err
}

// layoutFor goes by the checksum, as layouts can differ in nothing else.
func (s *storedCPUsWithPods) layoutFor(sum checksum) (int, error) {
	err := verify(sum, *s, cpuTypeName, cpuTypeName+"V3")
	if err == nil || len(s.PodEntries) > 0 {
		return 3, err
	}
	empty := storedCPUs[string]{s.PolicyName, s.DefaultCPUSet, map[string]string{}, 0}
	if len(s.Entries) == 0 && verify(sum, empty, cpuTypeName) == nil {
		return 1, nil
	}
	if sum == 0 {
		// The kubelet takes this to mean that no sum was stored.
		return 2, nil
	}
	return 2, verify(sum, storedCPUs[map[string]string]{s.PolicyName, s.DefaultCPUSet, s.Entries, 0}, cpuTypeName, cpuTypeName+"V2")
}

func migrateCPUs(content []byte, sum checksum, ids *containermap.Map) (*cpuState, error) {
	var old storedCPUs[string]
	if err := decode(content, &old); err != nil {
		return nil, err
	}
	if err := verify(sum, old, cpuTypeName); err != nil && sum != 0 {
		return nil, err
	}
	if ids == nil {
		ids = &containermap.Map{}
	}
	stored := storedCPUsWithPods{PolicyName: old.PolicyName, DefaultCPUSet: old.DefaultCPUSet, Entries: map[string]map[string]string{}}
	for _, id := range slices.Sorted(maps.Keys(old.Entries)) {
		ref, ok := ids.Ref(containermap.ID(id))
		if !ok {
			return nil, fmt.Errorf("container ID %q holds CPUs %s, but no known container has that ID; this layout needs a pod list with container statuses", id, old.Entries[id])
		}
		if stored.Entries[ref.PodUID] == nil {
			stored.Entries[ref.PodUID] = map[string]string{}
		}
		// Two runs of one container can both hold CPUs.
		cpus := old.Entries[id]
		if earlier := stored.Entries[ref.PodUID][ref.Container]; earlier != "" {
			cpus += "," + earlier
		}
		stored.Entries[ref.PodUID][ref.Container] = cpus
	}
	return stored.state()
}

func (s *storedCPUsWithPods) state() (*cpuState, error) {
	shared, err := idset.Parse(s.DefaultCPUSet)
	if err != nil {
		return nil, fmt.Errorf("defaultCpuSet: %w", err)
	}
	state := &cpuState{placement.CPUPolicy(s.PolicyName), shared, byContainer[idset.Set]{}, map[placement.PodUID]idset.Set{}}
	for _, pod := range slices.Sorted(maps.Keys(s.Entries)) {
		for _, container := range slices.Sorted(maps.Keys(s.Entries[pod])) {
			cpus, err := idset.Parse(s.Entries[pod][container])
			if err == nil && state.policy == placement.CPUStatic && cpus.Overlaps(shared) {
				err = fmt.Errorf("CPUs %s are in defaultCpuSet too", cpus.Intersect(shared))
			}
			if err != nil {
				return nil, fmt.Errorf("container %q of pod %q: %w", container, pod, err)
			}
			state.containers.set(placement.PodUID(pod), container, cpus)
		}
	}
	for pod, entry := range s.PodEntries {
		state.pods[placement.PodUID(pod)] = idset.Of(slices.Collect(maps.Keys(entry.CPUSet.elems))...)
	}
	return state, nil
}

// all returns every CPU that the file names.
func (s *cpuState) all() idset.Set {
	cpus := s.shared
	for _, containers := range s.containers {
		for _, held := range containers {
			cpus = cpus.Union(held)
		}
	}
	for _, held := range s.pods {
		cpus = cpus.Union(held)
	}
	return cpus
}
