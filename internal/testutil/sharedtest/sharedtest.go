// Package sharedtest finds the reference data that may lie beside the checkout.
package sharedtest

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Path returns a path below ../shared, or skips the test if it is not there.
func Path(tb testing.TB, elements ...string) string {
	tb.Helper()
	_, source, _, _ := runtime.Caller(0)
	shared := filepath.Join(filepath.Dir(source), "..", "..", "..", "..", "shared")
	if _, err := os.Stat(filepath.Join(shared, "CONTRACT.md")); err != nil {
		tb.Skip("needs the reference data in ../shared")
	}
	return filepath.Join(append([]string{shared}, elements...)...)
}
