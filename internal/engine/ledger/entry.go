package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/device"
	"github.com/berth/berth/placement"
)

// Entry is one step of the books, stored whole or not at all. It replaces what
// it names instead of amending it, so a damaged entry spoils no later one.
type Entry struct {
	// UID, if set, is the pod whose record becomes Pod; nil releases it.
	UID placement.PodUID `json:"uid,omitempty"`
	Pod *Pod             `json:"pod,omitempty"`
	// Memory and Homes are as in placement.Change.
	Memory []placement.NodeMemory               `json:"memory,omitempty"`
	Homes  map[placement.PodUID]*placement.Home `json:"homes,omitempty"`
	// Undo replaces its owner's list; one without writes removes it.
	Undo *Undo `json:"undo,omitempty"`
	// Rebuilt names the kinds of holder that have been looked for since a loss.
	Rebuilt Loss `json:"rebuilt,omitzero"`
}

// Pod is all that is stored of one pod. It is immutable once committed.
type Pod struct {
	Grant *placement.Grant `json:"grant"`
	// Runs are the runtime's IDs for the pod's containers, oldest first.
	Runs        []Run        `json:"runs,omitempty"`
	Allocations []Allocation `json:"allocations,omitempty"`
	// Job is set for a command that `berth run` started. It is package job's
	// record of the job's boot, processes and cgroups.
	Job json.RawMessage `json:"job,omitempty"`
}

// Run is one start of a container.
type Run struct {
	ID        containermap.ID `json:"id"`
	Container string          `json:"container"`
}

// Allocation is a device plugin's answer for one container's devices.
type Allocation struct {
	Container string               `json:"container"`
	Resource  placement.Resource   `json:"resource"`
	IDs       []placement.DeviceID `json:"ids"`
	Options   device.RunOptions    `json:"options,omitzero"`
	// Adopted means that the container was found running, and no plugin has been asked yet.
	Adopted bool `json:"adopted,omitempty"`
}

// Loss names the kinds of holder that may be missing from the books.
type Loss struct {
	Jobs       bool `json:"jobs,omitempty"`
	Containers bool `json:"containers,omitempty"`
}

// IsZero reports whether the entry does nothing.
func (e *Entry) IsZero() bool {
	return e.UID == "" && e.Pod == nil && len(e.Memory) == 0 && len(e.Homes) == 0 && e.Undo == nil && e.Rebuilt == Loss{}
}

// Change returns what the entry does to the state.
func (e *Entry) Change() placement.Change {
	change := placement.Change{Pod: e.UID, Memory: e.Memory, Homes: e.Homes}
	if e.Pod != nil {
		change.Grant = e.Pod.Grant
	}
	return change
}

// With returns a copy of the record that has another grant, less the runs and
// allocations that no longer belong to it. p may be nil.
func (p *Pod) With(g *placement.Grant) *Pod {
	if p == nil {
		return &Pod{Grant: g}
	}
	next := &Pod{Grant: g, Job: p.Job}
	for _, run := range p.Runs {
		if g.Index(run.Container) >= 0 {
			next.Runs = append(next.Runs, run)
		}
	}
	for _, a := range p.Allocations {
		if i := g.Index(a.Container); i >= 0 && slices.Equal(g.Containers[i].Devices[a.Resource], a.IDs) {
			next.Allocations = append(next.Allocations, a)
		}
	}
	return next
}

// validate checks what does not depend on the books.
func (e *Entry) validate() error {
	switch {
	case e.Undo != nil && e.Undo.Owner == "":
		return errors.New("an undo record has no owner")
	case e.Pod == nil:
		return nil
	case e.Pod.Grant == nil:
		return fmt.Errorf("pod %q has no grant", e.UID)
	case e.Pod.Grant.Request.Claims != nil:
		// Nothing could read them back, and the grant would be lost with them.
		return fmt.Errorf("pod %q: a request with Claims cannot be stored; give its devices' nodes as Intent.Near", e.Pod.Grant.Request.String())
	}
	g := e.Pod.Grant
	if err := g.Request.Validate(); err != nil {
		return err
	}
	for _, run := range e.Pod.Runs {
		if run.ID == "" || g.Index(run.Container) < 0 {
			return fmt.Errorf("pod %q: ID %q names no container of it", g.Request.String(), run.ID)
		}
	}
	if !e.Pod.namesAreText() {
		return fmt.Errorf("pod %q: a name or ID is not valid UTF-8", g.Request.String())
	}
	return nil
}

// namesAreText reports whether the names that identify things survive JSON,
// which would turn a stray byte into another character.
func (p *Pod) namesAreText() bool {
	valid := utf8.ValidString(string(p.Grant.Request.UID))
	for i := range p.Grant.Request.Containers {
		valid = valid && utf8.ValidString(p.Grant.Request.Containers[i].Name)
	}
	for i := range p.Grant.Containers {
		for resource, ids := range p.Grant.Containers[i].Devices {
			for _, id := range ids {
				valid = valid && utf8.ValidString(string(resource)) && utf8.ValidString(string(id))
			}
		}
	}
	for _, run := range p.Runs {
		valid = valid && utf8.ValidString(string(run.ID))
	}
	return valid
}
