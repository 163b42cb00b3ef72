package handover

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// Unpin has the runtime give its containers what they had without berth. Writing
// their cgroups is not enough: the runtime remembers the settings, as systemd does,
// and writes them again at the next resize or reload. empty holds nothing.
func Unpin(ctx context.Context, stateDir string, empty *placement.State, criSocket string) (unpinned int, err error) {
	writes, err := podUndoWrites(ctx, stateDir, empty)
	if err != nil {
		return 0, err
	}
	runtime, err := cri.New(criSocket)
	if err != nil {
		return 0, err
	}
	defer runtime.Close()
	if _, err := runtime.Identify(ctx); err != nil {
		return 0, err
	}
	listing, err := runtime.List(ctx)
	if err != nil {
		return 0, err
	}
	failures := map[containermap.ID]error{}
	for id := range listing.Containers {
		if former := formerSettings(id, writes); !former.IsZero() {
			failures[id] = runtime.Update(ctx, id, cri.Change{CPUs: former.CPUs, MemoryNodes: former.MemoryNodes, QuotaMicros: former.QuotaMicros})
			if failures[id] == nil {
				unpinned++
			}
		}
	}
	// A container that has ended meanwhile needs nothing.
	listing, err = runtime.List(ctx)
	for id := range listing.Containers {
		if failures[id] != nil {
			err = errors.Join(err, fmt.Errorf("unpin container %s: %w", id, failures[id]))
		}
	}
	return unpinned, err
}

func podUndoWrites(ctx context.Context, stateDir string, empty *placement.State) ([]engine.Write, error) {
	// The reset that follows warns of any damage.
	e, err := engine.Open(engine.Options{Config: engine.ConfigOf(empty), StateDir: stateDir, ReadOnly: true, Warn: func(string) {}})
	if err != nil {
		return nil, err
	}
	defer e.Close()
	return engine.Read(ctx, e, func(b *engine.Books) (writes []engine.Write, _ error) {
		for _, undo := range b.Undos() {
			if _, ofPod := engine.OwningPod(undo); ofPod {
				writes = append(writes, undo.Writes...)
			}
		}
		return writes, nil
	})
}

// formerSettings reads the daemon's undo records. Every driver names a container's cgroup by its ID.
func formerSettings(id containermap.ID, writes []engine.Write) (former nri.Settings) {
	for _, write := range writes {
		if !strings.Contains(filepath.Base(filepath.Dir(write.File)), string(id)) {
			continue
		}
		// berth wrote the values, and one that does not parse stays unset.
		switch filepath.Base(write.File) {
		case "cpuset.cpus":
			former.CPUs, _ = idset.Parse(write.Old)
		case "cpuset.mems":
			former.MemoryNodes, _ = idset.Parse(write.Old)
		default:
			former.QuotaMicros, _ = strconv.ParseInt(write.Old, 10, 64)
		}
	}
	return former
}
