package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

// Imported is the outcome of Import.
type Imported struct {
	// State is what the ledger holds afterwards, and Grants the kubelet's part of it.
	State    *placement.State
	Grants   []*placement.Grant
	Warnings []string
}

// Import books what a kubelet's static policies have given out, in place of any
// earlier grants for those pods or CPUs. A read-only ledger stays as it is.
//
// The kubelet's files name pods by UID alone and guess at their requests. The
// daemon puts that right when it takes over, without moving a container.
func Import(storage ledger.Options, empty *placement.State, kubeletDir string) (*Imported, error) {
	grants, warnings, err := kubeletGrants(kubeletDir, empty)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubeletDir, err)
	}
	books, err := ledger.Open(storage, empty)
	if err != nil {
		return nil, err
	}
	defer books.Close()
	imported := &Imported{Grants: grants, Warnings: warnings}
	if storage.ReadOnly {
		return imported, books.View(context.Background(), func(b *ledger.Books) error {
			_, err := imported.entries(b)
			return err
		})
	}
	return imported, books.Update(context.Background(), func(tx *ledger.Tx) error {
		entries, err := imported.entries(tx.Books)
		if err != nil {
			return err
		}
		return tx.Commit(entries...)
	})
}

func kubeletGrants(dir string, empty *placement.State) (grants []*placement.Grant, warnings []string, err error) {
	files, err := checkpoint.Read(os.DirFS(dir), nil)
	if err != nil {
		return nil, nil, err
	}
	if staticPolicyIn(dir) == "" {
		return nil, nil, errors.New("the kubelet's CPU and memory policies are none, so there is nothing to import; berth serve adopts the pods that run")
	}
	restored, err := files.Restore(empty, nil)
	if err != nil {
		return nil, nil, err
	}
	for _, change := range restored.Grants {
		if g := withoutDevices(change.Grant); !g.CPUs().IsZero() || len(g.AppendMemory(nil)) > 0 {
			grants = append(grants, g)
		}
	}
	return grants, restored.Warnings, nil
}

// withoutDevices leaves out what the kubelet goes on handing out itself.
func withoutDevices(g *placement.Grant) *placement.Grant {
	bare := &placement.Grant{Request: g.Request, Containers: slices.Clone(g.Containers)}
	bare.Request.Containers = cloneContainers(g.Request.Containers)
	for i, spec := range bare.Request.Containers {
		maps.DeleteFunc(spec.Requests, func(resource placement.Resource, _ int64) bool { return resource.IsDevice() })
		bare.Containers[i].Devices = nil
	}
	return bare
}

// entries returns the releases of what is in the way, and then the grants.
func (im *Imported) entries(b *ledger.Books) (entries []ledger.Entry, err error) {
	for _, held := range b.Pods() {
		request := &held.Grant.Request
		same := slices.ContainsFunc(im.Grants, func(g *placement.Grant) bool { return g.Request.UID == request.UID })
		at := slices.IndexFunc(im.Grants, func(g *placement.Grant) bool { return g.CPUs().Overlaps(held.Grant.CPUs()) })
		switch {
		case at >= 0 && held.Job != nil:
			return nil, fmt.Errorf("the kubelet has given CPUs %s to pod %s, but job %s holds them; end the job, or `berth release` it",
				im.Grants[at].CPUs().Intersect(held.Grant.CPUs()), im.Grants[at].Request.UID, request)
		case at >= 0 && !same:
			im.Warnings = append(im.Warnings, fmt.Sprintf("the grant of pod %s is dropped: the kubelet has given its CPUs to another", request))
		case !same:
			continue
		}
		entries = append(entries, ledger.Entry{UID: request.UID})
	}
	for _, g := range im.Grants {
		entries = append(entries, ledger.Entry{UID: g.Request.UID, Pod: &ledger.Pod{Grant: g}})
	}
	im.State = b.State().Clone()
	for _, entry := range entries {
		change := placement.Change{Pod: entry.UID}
		if entry.Pod != nil {
			change.Grant = entry.Pod.Grant
		}
		if err := im.State.Apply(change); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// isImported reports whether the daemon has yet to revise what Import guessed.
func isImported(g *placement.Grant) bool { return g != nil && g.Request.Name == "" }

// withoutGuesses corrects an imported request. The files do not say which of two
// containers with the same CPUs is the init container, but only one of them runs.
func (p *pod) withoutGuesses(g *placement.Grant) (containers []placement.Container) {
	var inUse idset.Set
	for i, spec := range g.Request.Containers {
		if p.running(spec.Name) != nil {
			inUse = inUse.Union(g.Containers[i].CPUs)
		}
	}
	for i, spec := range cloneContainers(g.Request.Containers) {
		if p.running(spec.Name) != nil || spec.Role != placement.Init && !g.Containers[i].CPUs.Overlaps(inUse) {
			spec.Role = placement.App
			containers = append(containers, spec)
		}
	}
	return containers
}
