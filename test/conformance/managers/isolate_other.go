//go:build !linux

package managers

import "errors"

var errNotIsolated = errors.New("the kubelet's managers need Linux's mount namespaces")

// Isolate fails: only Linux has mount namespaces.
func Isolate() error { return errNotIsolated }

// IsolateOn fails as Isolate does.
func IsolateOn(string) error { return Isolate() }
