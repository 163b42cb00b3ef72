package isolation

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/proc"
)

const (
	recordDir  = "/run/berth"
	recordFile = recordDir + "/isolation.json"
)

// record is all that is needed to undo every claim.
type record struct {
	Boot string `json:"boot"`
	// Claims has no CPUs for an owner whose claim is being ended.
	Claims map[string]idset.Set `json:"claims"`
	// Applied lists the sets of isolated CPUs that settings may reflect: the one
	// of the last finished change, and those of the unfinished since.
	Applied []idset.Set `json:"applied"`
	// Usual is the original affinity of a task that nobody has pinned.
	Usual idset.Set `json:"usual"`
	// Tasks and Steering hold originals, by thread id and by file.
	Tasks    map[int]taskRecord   `json:"tasks"`
	Steering map[string]idset.Set `json:"steering"`
}

type taskRecord struct {
	Start uint64    `json:"start"`
	CPUs  idset.Set `json:"cpus"`
}

func newRecord() *record { return &record{Boot: proc.Here().Boot, Claims: map[string]idset.Set{}} }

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
	if r.Boot != proc.Here().Boot || r.Claims == nil {
		return newRecord(), nil
	}
	return r, nil
}

// store needs no sync: the record matters only as long as the kernel runs.
func (kernel) store(r *record) error {
	if len(r.Claims) == 0 {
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
