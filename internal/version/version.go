// Package version says which release of berth a program belongs to.
package version

import (
	"cmp"
	"runtime/debug"
)

// release is set by the linker.
var release string

// Current is the release, or else what the build knows.
func Current() string {
	var built string
	if build, ok := debug.ReadBuildInfo(); ok {
		built = build.Main.Version
	}
	return cmp.Or(release, built, "(devel)")
}
