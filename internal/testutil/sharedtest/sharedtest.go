// Package sharedtest finds whole machines and recorded kubelet decisions: the
// samples in testdata, and the larger reference data that may lie beside the checkout.
package sharedtest

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Sample returns a path below this package's testdata.
func Sample(elements ...string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "testdata", filepath.Join(elements...))
}

// Path returns a path below ../shared, or skips the test if it is not there.
func Path(tb testing.TB, elements ...string) string {
	tb.Helper()
	shared := Sample("..", "..", "..", "..", "..", "shared")
	if _, err := os.Stat(filepath.Join(shared, "CONTRACT.md")); err != nil {
		tb.Skip("needs the reference data in ../shared")
	}
	return filepath.Join(shared, filepath.Join(elements...))
}

// Each runs a test on the samples' folder of a name, and then on that of ../shared.
func Each(t *testing.T, name string, test func(t *testing.T, folder string)) {
	t.Run("samples", func(t *testing.T) { test(t, Sample(name)) })
	t.Run("shared", func(t *testing.T) { test(t, Path(t, name)) })
}
