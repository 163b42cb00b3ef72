package job

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const systemDir = "/var/lib/berth"

// DefaultDir returns the state folder of the user who runs this process.
func DefaultDir() (string, error) {
	if os.Geteuid() == 0 {
		return systemDir, nil
	}
	return userDir()
}

// userDir is kept apart by machine, as many may share one home. Cloned machines
// share an id, and unnamed ones a name, so it takes both.
func userDir() (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no state folder: %w; set XDG_STATE_HOME or give --state-dir", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	id, _ := os.ReadFile("/etc/machine-id") // Not every system has one.
	sum := sha256.Sum256(append([]byte("berth "), id...))
	return filepath.Join(base, "berth", fmt.Sprintf("%s-%x", strings.ReplaceAll(host, "/", "_"), sum[:4])), nil
}

// hasLedger also says yes to a folder that is too private to look into.
func hasLedger(dir string) bool {
	if _, err := os.Stat(dir); err != nil {
		return false
	}
	_, err := os.Stat(filepath.Join(dir, "ledger"))
	return !errors.Is(err, fs.ErrNotExist)
}

// OwnsLedger reports whether a folder has a ledger, and is this user's to write to.
func OwnsLedger(dir string) bool { return hasLedger(dir) && ownsFolder(dir) }
