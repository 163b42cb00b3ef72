package machinestate

import "time"

// Patience is how long an object may disagree with its machine's pods. A daemon writes
// only on change, so that disagreement is the sign that it has stopped.
const Patience = time.Minute

// Stale reports whether the object no longer speaks for its machine. bootID is the
// Kubernetes node's, if it has one. disagreement is how long a pod that holds something
// (decide.Rules.Holds) has run without being listed, or a listed one has been gone.
// An object without a daemon is never stale: it says only how its machine decides.
func (s *Status) Stale(bootID string, disagreement time.Duration) bool {
	return s.BootID != "" && (bootID != "" && bootID != s.BootID || disagreement >= Patience)
}
