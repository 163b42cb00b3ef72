package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

// Options says which books to open.
type Options struct {
	Dir string
	// ReadOnly writes nothing, neither in Dir nor to the kernel.
	ReadOnly bool
	// Load reads this machine and its policy into a state that holds nothing. It
	// is called again when a CPU goes offline or comes back.
	Load func() (*placement.State, error)
	// Inform and Warn take messages for people.
	Inform, Warn func(message string)
}

// Runner starts and changes the jobs of one state folder.
type Runner struct {
	options Options
	engine  *engine.Engine
	ledger  *ledger.Ledger
	empty   *placement.State
	placer  *joint.Placer
	folder  Tag
	// searched is set once the books have been checked against what is running.
	searched bool
}

// Open returns a Runner with an engine of its own. The caller must Close it.
func Open(options Options) (*Runner, error) {
	empty, err := options.Load()
	if err != nil {
		return nil, err
	}
	e, err := engine.Open(engine.Options{
		Config: engine.ConfigOf(empty), StateDir: options.Dir, ReadOnly: options.ReadOnly,
		Log: slog.New(warnHandler{slog.DiscardHandler, options.Warn}),
	})
	if err != nil {
		return nil, err
	}
	r := Over(e, options)
	r.empty = empty
	return r, nil
}

// Over returns a Runner on an engine that the caller has opened on options.Dir, and
// will close. Load is nil, as the engine's owner follows hotplug.
func Over(e *engine.Engine, options Options) *Runner {
	return &Runner{options: options, engine: e, ledger: e.Ledger(), placer: joint.New(), folder: folderTag(options.Dir)}
}

// Close closes the engine.
func (r *Runner) Close() { r.engine.Close() }

// warnHandler passes on the message of each record.
type warnHandler struct {
	slog.Handler
	warn func(message string)
}

func (warnHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h warnHandler) Handle(_ context.Context, record slog.Record) error {
	h.warn(record.Message)
	return nil
}

// Reclaim frees the jobs that have ended, and books again those that the ledger has lost.
func (r *Runner) Reclaim(ctx context.Context) error { return r.Reconcile(ctx) }

// Reconcile is Reclaim, and also replaces offline CPUs and binds each job to its grant.
func (r *Runner) Reconcile(context.Context) error {
	return r.update(func(*ledger.Tx) error { return nil })
}

// Move is what mending makes of one holder. New is nil where it stays, and Err then says why.
type Move struct {
	Old, New *placement.Grant
	Err      error
}

// PreviewMend returns what Runner.Mend would do to the holders that have a conflict.
func (v *View) PreviewMend() ([]Move, error) {
	var holders []placement.PodUID
	for _, conflict := range v.Conflicts() {
		if conflict.Pod != "" {
			holders = append(holders, conflict.Pod)
		}
	}
	var moves []Move
	s, decider := v.State.Clone(), decide.New(decide.Joint, nil)
	for _, uid := range slices.Compact(holders) {
		old := s.Grant(uid)
		change, err := decider.MendRunning(s, old)
		if job := v.Jobs[uid]; job != nil && change.Grant != nil {
			if err = job.canTake(old, change.Grant); job.Foreign() {
				err = errForeign
			}
		}
		if err != nil {
			moves = append(moves, Move{Old: old, Err: err})
		} else if change.Grant != nil {
			moves = append(moves, Move{Old: old, New: change.Grant})
			if err := s.Apply(change); err != nil {
				return nil, err
			}
		}
	}
	return moves, nil
}

// Machine returns this machine as it was last read.
func (r *Runner) Machine() *topology.Machine { return r.empty.Machine() }

// View is what is held now. It is the caller's own.
type View struct {
	State *placement.State
	// Jobs has an entry for each grant that is a job's.
	Jobs       map[placement.PodUID]*Job
	Containers *containermap.Map
}

// Conflicts returns the state's. Only the daemon learns which devices there are,
// so none counts as missing unless its resource has a list.
func (v *View) Conflicts() []placement.Conflict {
	return slices.DeleteFunc(v.State.Conflicts(), func(c placement.Conflict) bool {
		if c.Kind != placement.MissingDevice {
			return false
		}
		grant := v.State.Grant(c.Pod)
		for resource := range grant.Containers[grant.Index(c.Container)].Devices {
			if v.State.Devices(resource) == nil {
				return true
			}
		}
		return false
	})
}

// Look returns what is held, without the jobs that have ended. Unless the books
// are read-only it also reclaims those, and mends what it can.
func (r *Runner) Look() (*View, error) {
	if !r.options.ReadOnly {
		if err := r.update(func(*ledger.Tx) error { return nil }); err != nil {
			r.warnf("the books cannot be brought up to date: %v", err)
		}
	}
	var view *View
	err := r.ledger.View(context.Background(), func(books *ledger.Books) error {
		view = viewOf(books)
		for uid, job := range view.Jobs {
			if !job.Alive() {
				delete(view.Jobs, uid)
				if err := view.State.Apply(placement.Change{Pod: uid}); err != nil {
					return err
				}
			}
		}
		if r.mayLackJobs(books) {
			_, err := r.findLostJobs(view)
			return err
		}
		return nil
	})
	return view, err
}

func viewOf(books *ledger.Books) *View {
	view := &View{books.State().Clone(), map[placement.PodUID]*Job{}, books.Containers()}
	for _, pod := range books.Pods() {
		if job := JobOf(pod); job != nil {
			view.Jobs[pod.Grant.Request.UID] = job
		}
	}
	return view
}

// update runs work under the ledger's lock, on books that match what is running.
func (r *Runner) update(work func(*ledger.Tx) error) error {
	if _, err := r.followHotplug(); err != nil {
		return err
	}
	return r.ledger.Update(context.Background(), func(tx *ledger.Tx) error {
		if err := r.reconcile(tx); err != nil {
			return err
		}
		return work(tx)
	})
}

// followHotplug reads the machine again if its online CPUs have changed.
func (r *Runner) followHotplug() (changed bool, err error) {
	if r.options.Load == nil {
		return false, nil
	}
	online, err := proc.OnlineCPUs()
	if err != nil || online.Equal(r.empty.Machine().CPUs) {
		return false, nil // Without that file there is no hotplug.
	}
	empty, err := r.options.Load()
	if err != nil {
		return false, err
	}
	changed = !empty.Machine().CPUs.Equal(r.empty.Machine().CPUs)
	r.empty = empty
	return changed, r.ledger.Rebase(context.Background(), empty)
}

// find returns the pod that has a name, a "namespace/name" or a UID.
func find(books *ledger.Books, name string) (*ledger.Pod, error) {
	var names []string
	var found []*ledger.Pod
	for _, pod := range books.Pods() {
		request := &pod.Grant.Request
		if names = append(names, request.String()); request.String() == name || string(request.UID) == name {
			found = append(found, pod)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return nil, fmt.Errorf("%d grants are named %q; give a UID, such as %s", len(found), name, found[0].Grant.Request.UID)
	case len(names) == 0:
		return nil, fmt.Errorf("unknown name %q: nothing is held", name)
	}
	return nil, suggest.OneOf("name", name, names...)
}

var (
	errNoJob   = errors.New("it is a pod, whose containers are the runtime's to change")
	errForeign = errors.New("it runs in another PID namespace")
)

// findJob is find for a job within this process's reach.
func findJob(books *ledger.Books, name string) (*Job, *placement.Grant, error) {
	pod, err := find(books, name)
	if err != nil {
		return nil, nil, err
	}
	job := JobOf(pod)
	if job == nil {
		return nil, nil, fmt.Errorf("%s: %w", name, errNoJob)
	}
	if job.Foreign() {
		return nil, nil, fmt.Errorf("%s: %w", name, errForeign)
	}
	return job, pod.Grant, nil
}

func (r *Runner) warnf(format string, args ...any) { r.options.Warn(fmt.Sprintf(format, args...)) }

func (r *Runner) informf(format string, args ...any) { r.options.Inform(fmt.Sprintf(format, args...)) }
