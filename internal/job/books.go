package job

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

// Books is the ledger of this machine, and the jobs in it.
type Books struct {
	options Options
	ledger  *ledger.Ledger
	empty   *placement.State
	placer  *joint.Placer
	folder  Tag
	// searched is set once the books have been checked against what is running.
	searched bool
}

// Open opens the books. The caller must Close them.
func Open(options Options) (*Books, error) {
	empty, err := options.Load()
	if err != nil {
		return nil, err
	}
	l, err := ledger.Open(ledger.Options{Dir: options.Dir, ReadOnly: options.ReadOnly, Warn: options.Warn}, empty)
	if err != nil {
		return nil, err
	}
	return &Books{options: options, ledger: l, empty: empty, placer: joint.New(), folder: folderTag(options.Dir)}, nil
}

// Close closes the ledger.
func (b *Books) Close() { b.ledger.Close() }

// Machine returns this machine as it was last read.
func (b *Books) Machine() *topology.Machine { return b.empty.Machine() }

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
func (b *Books) Look() (*View, error) {
	if !b.options.ReadOnly {
		if err := b.update(func(*ledger.Tx) error { return nil }); err != nil {
			b.warnf("the books cannot be brought up to date: %v", err)
		}
	}
	var view *View
	err := b.ledger.View(context.Background(), func(books *ledger.Books) error {
		view = viewOf(books)
		for uid, job := range view.Jobs {
			if !job.Alive() {
				delete(view.Jobs, uid)
				if err := view.State.Apply(placement.Change{Pod: uid}); err != nil {
					return err
				}
			}
		}
		if b.mayLackJobs(books) {
			_, err := b.findLostJobs(view)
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
func (b *Books) update(work func(*ledger.Tx) error) error {
	if _, err := b.followHotplug(); err != nil {
		return err
	}
	return b.ledger.Update(context.Background(), func(tx *ledger.Tx) error {
		if err := b.reconcile(tx); err != nil {
			return err
		}
		return work(tx)
	})
}

// followHotplug reads the machine again if its online CPUs have changed.
func (b *Books) followHotplug() (changed bool, err error) {
	online, err := proc.OnlineCPUs()
	if err != nil || online.Equal(b.empty.Machine().CPUs) {
		return false, nil // Without that file there is no hotplug.
	}
	empty, err := b.options.Load()
	if err != nil {
		return false, err
	}
	changed = !empty.Machine().CPUs.Equal(b.empty.Machine().CPUs)
	b.empty = empty
	return changed, b.ledger.Rebase(context.Background(), empty)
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

func (b *Books) warnf(format string, args ...any) { b.options.Warn(fmt.Sprintf(format, args...)) }

func (b *Books) informf(format string, args ...any) { b.options.Inform(fmt.Sprintf(format, args...)) }
