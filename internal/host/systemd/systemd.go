// Package systemd tells systemd of the cgroups that it owns. It overwrites at its
// next reload whatever it has not been told.
package systemd

import "os"

// Running reports whether systemd manages this host.
func Running() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}
