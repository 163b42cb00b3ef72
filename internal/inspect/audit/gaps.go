package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"github.com/berth/berth/internal/host/proc"
)

// gaps collects what could not be read, with the first cause for each subject.
type gaps map[string]error

// add reports whether there is an error. One that only says that a process or
// cgroup has ended meanwhile leaves no gap.
func (g gaps) add(subject string, err error) bool {
	if err != nil && !proc.Gone(err) && !errors.Is(err, syscall.ENODEV) {
		g.require(subject, err)
	}
	return err != nil
}

// require is add for what cannot have ended.
func (g gaps) require(subject string, err error) bool {
	if err != nil && g[subject] == nil {
		g[subject] = err
	}
	return err != nil
}

func (g gaps) lines() []string {
	lines := []string{}
	for _, subject := range slices.Sorted(maps.Keys(g)) {
		cause := g[subject].Error()
		if errors.Is(g[subject], fs.ErrPermission) {
			cause = "permission denied; run the audit as root"
		}
		lines = append(lines, fmt.Sprintf("%s: %s", subject, cause))
	}
	return lines
}
