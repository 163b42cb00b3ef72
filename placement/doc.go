// Package placement holds what every placement shares: the request, the
// policy, the grant or refusal, and the one state in which grants are booked.
//
// A Placer decides without changing anything and returns a Change; State.Apply
// commits it. Nothing here uses a clock, a file, a goroutine or randomness.
package placement
