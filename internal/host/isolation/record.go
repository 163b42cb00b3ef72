package isolation

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
)

const (
	recordDir  = "/run/berth"
	recordFile = recordDir + "/isolation.json"
)

// record is all that is needed to undo every claim.
type record struct {
	Boot string `json:"boot"`
	// Usual is the original affinity of a task that nobody has pinned.
	Usual idset.Set `json:"usual"`
	// Steady is the CPUs that were online at every change.
	Steady idset.Set `json:"steady"`
	// Contained says that the thread ids are not those of the first PID namespace.
	// A record without it is taken for the host's, which is the side that loses nothing.
	Contained bool `json:"contained,omitempty"`
	// Tasks go by thread id, and Steering by file. Every claim is in Steering.
	Tasks    layer[int, taskRecord]   `json:"tasks"`
	Steering layer[string, idset.Set] `json:"steering"`
}

// layer is the claims on one kind of setting, and what those were at first.
type layer[K comparable, V idset.Set | taskRecord] struct {
	// Claims has no CPUs for an owner whose claim is being ended.
	Claims map[string]idset.Set `json:"claims"`
	// Applied lists the sets of isolated CPUs that settings may reflect: the one
	// of the last finished change, and those of the unfinished since.
	Applied   []idset.Set `json:"applied"`
	Originals map[K]V     `json:"originals"`
}

func (l *layer[K, V]) begin(claim Claim) {
	if l.Claims == nil {
		l.Claims = map[string]idset.Set{}
	}
	l.Claims[claim.Owner] = claim.CPUs
}

func (l *layer[K, V]) isolated() (all idset.Set) {
	for _, cpus := range l.Claims {
		all = all.Union(cpus)
	}
	return all
}

func (l *layer[K, V]) finish(owner string) {
	if l.Applied = []idset.Set{l.isolated()}; l.Claims[owner].IsZero() {
		delete(l.Claims, owner)
	}
	if len(l.Claims) == 0 {
		*l = layer[K, V]{}
	}
}

type taskRecord struct {
	Start uint64    `json:"start"`
	CPUs  idset.Set `json:"cpus"`
}

func newRecord() *record { return &record{Boot: proc.Here().Boot} }

func (kernel) load() (*record, error) {
	data, err := os.ReadFile(recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return newRecord(), nil
	} else if err != nil {
		return nil, err
	}
	r := newRecord()
	if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove it, and restore affinities by hand or by a reboot", recordFile, err)
	}
	if r.Boot != proc.Here().Boot {
		return newRecord(), nil
	}
	return r, nil
}

// store needs no sync: the record matters only as long as the kernel runs.
func (kernel) store(r *record) error {
	if len(r.Steering.Claims) == 0 {
		return os.Remove(recordFile)
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.WriteFile(recordFile+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(recordFile+".new", recordFile)
}
