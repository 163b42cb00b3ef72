//go:build lab

// Package lab is what tests in a guest share. A program that imports it exits
// before its first test anywhere but in a guest, so tests are free to move
// processes and interrupts and to take CPUs offline. See docs/lab.md.
package lab

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/test/lab/internal/guests"
)

// Guest is the guest that the tests run in.
var Guest = currentOrExit()

// What every guest has, beside node 0 with CPUs 0-3 and node 1 with CPUs 4-7.
const (
	// HugePagesPerNode counts pages of 2 MiB.
	HugePagesPerNode = guests.HugePagesPerNode
	// FarDevice is the address of the PCI device on node 1.
	FarDevice = "0000:81:00.0"
	// LogDir's files are copied to bin/lab/GUEST on the host.
	LogDir = guests.LogDir
)

// patience is long because a busy host can stall an emulated guest for minutes.
const patience = 5 * time.Minute

func currentOrExit() guests.Guest {
	guest, err := guests.Current()
	if err != nil {
		fmt.Fprintf(os.Stderr, "These tests change the whole machine, so they run only in a guest of `make lab`: %v\n", err)
		os.Exit(1)
	}
	return guest
}

// Eventually calls check until it returns nil. If it never does, the test fails
// with the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline, told := time.Now().Add(patience), false
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		if !told && time.Until(deadline) < patience-time.Minute {
			t.Logf("still waiting for %s: %.300s", what, err)
			told = true
		}
		time.Sleep(pause)
	}
}

// Read returns a file's text without the white space around it.
func Read(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(content))
}

// Write writes a file, which may be one of the kernel's.
func Write(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatalf("writing %q: %v", text, err)
	}
}

// Set changes one of the kernel's settings until the test ends.
func Set(t testing.TB, path, text string) {
	t.Helper()
	before := Read(t, path)
	Write(t, path, text)
	t.Cleanup(func() { Write(t, path, before) })
}
