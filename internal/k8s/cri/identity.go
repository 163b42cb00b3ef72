package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// This file is all that berth knows of particular runtimes and their versions.

var (
	// ErrVersion means that the runtime answers, but not in CRI v1.
	ErrVersion = errors.New("berth needs CRI v1, which containerd 1.7 and CRI-O 1.26 and later serve")
	// ErrTooOld means that the runtime has no NRI, or one that is not safe to join.
	ErrTooOld = errors.New("berth needs containerd 1.7.16 or CRI-O 1.31, or later")
)

// Identity is which runtime answers. One that berth does not know, or whose version it
// cannot read, is taken for a recent containerd.
type Identity struct {
	Name, Version string
	config        config
}

// config is what a verbose Status shows of containerd's config, or of CRI-O's.
type config struct {
	DisableHugetlbController bool
	Containerd, CRIO         struct {
		DefaultRuntimeName, DefaultRuntime string
		Runtimes                           map[string]handler
	}
}

type handler struct {
	RuntimeType, RuntimePath string
	Options                  struct{ BinaryName string }
}

// Identify asks which runtime answers. The error may be ErrVersion.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return Identity{}, fmt.Errorf("the runtime at %s is too old, or has its CRI plugin disabled: %w", c.socket, ErrVersion)
	case err != nil:
		return Identity{}, fmt.Errorf("runtime at %s: %w", c.socket, err)
	case reply.RuntimeApiVersion != "v1":
		return Identity{}, fmt.Errorf("the runtime at %s speaks CRI %q: %w", c.socket, reply.RuntimeApiVersion, ErrVersion)
	}
	state, err := c.runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if ctx.Err() != nil || status.Code(err) == codes.Unavailable {
		return Identity{}, fmt.Errorf("the status of the runtime at %s: %w", c.socket, cmp.Or(err, ctx.Err()))
	}
	id := Identity{Name: reply.RuntimeName, Version: reply.RuntimeVersion}
	_ = json.Unmarshal([]byte(state.GetInfo()["config"]), &id.config) // CRI gives it no form, and a runtime need not show it.
	c.identity.Store(&id)
	return id, nil
}

// Identity returns what Identify last found.
func (c *Client) Identity() Identity { return *c.identity.Load() }

func (id Identity) String() string { return id.Name + " " + id.Version }

// IsContainerd reports whether the runtime says that it is containerd.
func (id Identity) IsContainerd() bool { return id.Name == "containerd" }

// IsCRIO reports whether the runtime says that it is CRI-O.
func (id Identity) IsCRIO() bool { return id.Name == "cri-o" }

// within reports whether the version is at least from, and below until.
func (id Identity) within(from, until string) bool {
	v, err := version.ParseGeneric(id.Version)
	return err == nil && v.AtLeast(version.MustParseGeneric(from)) && v.LessThan(version.MustParseGeneric(until))
}

func (id Identity) before(containerd, crio string) bool {
	return id.IsContainerd() && id.within("1.0", containerd) || id.IsCRIO() && id.within("1.0", crio)
}

// CheckJoinable returns ErrTooOld for a runtime with NRI before 0.6.1. That takes two
// locks in one order for a plugin that joins, and in the other for an event.
func (id Identity) CheckJoinable() error {
	switch {
	case id.before("1.7", "1.26"):
		return fmt.Errorf("%s is too old to have NRI: %w", id, ErrTooOld)
	case id.before("1.7.16", "1.31"):
		return fmt.Errorf("%s is too old, and can deadlock when a plugin connects: %w", id, ErrTooOld)
	}
	return nil
}

// SplitsListings reports whether a plugin can join when the containers' descriptions exceed 4 MiB.
func (id Identity) SplitsListings() bool { return !id.before("1.7.26", "1.32") }

// CheckCDI returns an error if the runtime would ignore the CDI devices that a plugin adds.
func (id Identity) CheckCDI() error {
	if id.before("1.7.30", "1.34") || id.IsContainerd() && id.within("2.0", "2.1") {
		return fmt.Errorf("%s drops the CDI devices that an NRI plugin adds, unlike containerd 1.7.30, containerd 2.1 and CRI-O 1.34", id)
	}
	return nil
}

// StopsHoldUpJoining reports whether a plugin that joins while a container is within its
// grace period holds up all other containers until that one has ended.
func (id Identity) StopsHoldUpJoining() bool {
	return !id.IsContainerd() || !id.within("1.0", "1.7.26") && !id.within("2.0", "2.0.3")
}

// StopsHoldUpUpdates reports whether the update of a container waits for the end of its
// grace period. If the update is in a reply, all other containers wait with it.
func (id Identity) StopsHoldUpUpdates() bool { return id.IsCRIO() }

// ForgetsUpdates reports whether a restart takes the runtime back to what each container was created with.
func (id Identity) ForgetsUpdates() bool { return id.IsCRIO() }

// HidesHugePages reports whether the runtime leaves hugepage limits out of its
// containers, as containerd does by default.
func (id Identity) HidesHugePages() bool { return id.config.DisableHugetlbController }

// Virtualizes reports whether a handler runs its pods under a kernel of their own. Their
// work is then done outside the containers' cgroups. "" is the default handler.
func (id Identity) Virtualizes(name string) bool {
	runtime := id.config.Containerd
	if id.IsCRIO() {
		runtime = id.config.CRIO
	}
	name = cmp.Or(name, runtime.DefaultRuntimeName, runtime.DefaultRuntime)
	text := name
	h, shown := runtime.Runtimes[name]
	if shown {
		text = h.RuntimeType + " " + h.RuntimePath + " " + h.Options.BinaryName
	}
	return h.RuntimeType == "vm" || slices.ContainsFunc([]string{"runsc", "gvisor", "kata", "firecracker"}, func(word string) bool {
		return strings.Contains(text, word)
	})
}

// VirtualizingHandlers returns those that the runtime shows, sorted.
func (id Identity) VirtualizingHandlers() (names []string) {
	for _, handlers := range []map[string]handler{id.config.Containerd.Runtimes, id.config.CRIO.Runtimes} {
		for name := range handlers {
			if id.Virtualizes(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}
