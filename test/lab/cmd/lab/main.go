//go:build linux

// Lab boots the virtual machines and runs the tests under test/lab in them.
// Run it from the repository's root, as `make lab` does; see docs/lab.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/test/lab/internal/guests"
)

type options struct {
	guests   string
	run      string
	short    bool
	limit    time.Duration
	prepare  bool
	parallel bool
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("lab: ")
	var o options
	flag.StringVar(&o.guests, "guest", "", "guests to boot, with commas between; all that have a test to run if empty")
	flag.StringVar(&o.run, "run", "", "run only the tests that match, as with go test")
	flag.BoolVar(&o.short, "short", false, "pass -short to the tests")
	flag.DurationVar(&o.limit, "limit", 2*time.Hour, "time limit of each boot")
	flag.BoolVar(&o.parallel, "parallel", false, "emulate each CPU in a thread of its own: faster, but QEMU 7 may crash the guest")
	flag.BoolVar(&o.prepare, "prepare", false, "fill the cache and boot nothing")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) error {
	chosen, err := chooseGuests(o.guests)
	if err != nil {
		return err
	}
	packages, err := findPackages(ctx, o.run)
	if err != nil {
		return err
	}
	if err := installHostTools(ctx); err != nil {
		return err
	}
	work, err := os.MkdirTemp("", "berth-lab-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)

	jobs := jobDisks{dir: work, options: o}
	var failed, passed []string
	for _, guest := range chosen {
		tests := packagesFor(guest, packages)
		if len(tests) == 0 && !o.prepare {
			continue
		}
		vm, err := assemble(ctx, guest)
		if err != nil {
			return err
		}
		if o.prepare {
			continue
		}
		if vm.job, err = jobs.get(ctx, guest, tests); err != nil {
			return err
		}
		if err := vm.boot(ctx, work, o); err != nil {
			log.Printf("%s: %v", guest.Name, err)
			failed = append(failed, guest.Name)
		} else {
			passed = append(passed, guest.Name)
		}
	}
	switch {
	case o.prepare:
	case len(failed) > 0:
		return fmt.Errorf("FAILED in %s", strings.Join(failed, ", "))
	case len(passed) == 0:
		return errors.New("no test matches in these guests")
	default:
		log.Printf("passed in %s", strings.Join(passed, ", "))
	}
	return nil
}

func chooseGuests(list string) ([]guests.Guest, error) {
	if list == "" {
		return guests.All(), nil
	}
	var chosen []guests.Guest
	for name := range strings.SplitSeq(list, ",") {
		guest, err := guests.Named(name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, guest)
	}
	return chosen, nil
}
