package scheduler

import (
	"crypto/sha256"
	"errors"
	"runtime"
	"sync"
	"weak"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

// object is what a machine has published. It is immutable.
type object struct {
	name string
	// fault is why the rest is missing.
	fault  error
	model  *model
	status machinestate.Status
	held   *placement.State
}

func (o *object) hasDaemon() bool { return o.status.BootID != "" }

// model is a spec, which equal machines share.
type model struct {
	rules     decide.Rules
	predictor *decide.Predictor
	// idle is the outlook of all those machines that hold nothing.
	idle *outlook
}

// models keeps a model for as long as an object has it. It is safe for concurrent use.
type models struct{ bySpec sync.Map }

func (m *models) read(whole *machinestate.MachineState) *object {
	o := &object{name: whole.Name}
	if o.model, o.fault = m.of(whole); o.fault == nil {
		o.status, o.held, o.fault = whole.ReadStatus(o.model.idle.Expected())
	}
	return o
}

func (m *models) of(whole *machinestate.MachineState) (*model, error) {
	key := sha256.Sum256(whole.Spec)
	if known, ok := m.bySpec.Load(key); ok {
		if model := known.(weak.Pointer[model]).Value(); model != nil {
			return model, nil
		}
	}
	rules, idle, err := whole.ReadSpec()
	if err != nil {
		return nil, err
	}
	made := &model{rules: rules, predictor: rules.Predictor()}
	made.idle = newOutlook(made.predictor, forecast.Facts{Held: idle})
	pointer := weak.Make(made)
	m.bySpec.Store(key, pointer)
	runtime.AddCleanup(made, func(key [sha256.Size]byte) { m.bySpec.CompareAndDelete(key, pointer) }, key)
	return made, nil
}

// standing says whether a machine's pods are judged, or else why all are passed.
type standing string

const (
	judged     standing = "judged"
	absent     standing = "absent"
	withdrawn  standing = "withdrawn"
	unreadable standing = "unreadable"
	stale      standing = "stale"
)

var standings = []standing{judged, absent, withdrawn, unreadable, stale}

// standing is as far as the object alone can tell. o may be nil.
func (o *object) standing() standing {
	switch {
	case o == nil:
		return absent
	case errors.Is(o.fault, machinestate.ErrWithdrawn):
		return withdrawn
	case o.fault != nil:
		return unreadable
	}
	return judged
}
