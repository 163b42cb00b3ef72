// Command bench measures berth beside the kubelet's own managers, and prints the
// tables of docs/performance.md. Run it with `make bench`, on a quiet machine.
package main

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/test/conformance/managers"
)

// settings are the flags.
type settings struct {
	// each is how long one side of one row runs; limit is where it is cut off.
	each, limit time.Duration
	// root is berth's own module, and disk a folder on the disk to measure.
	root, disk string
}

type table struct {
	name  string
	print func(settings) error
}

var tables = []table{{"admission", printAdmission}, {"disk", printDisk}, {"pcie", printPCIe}, {"alone", printAlone}}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	var s settings
	flag.DurationVar(&s.each, "each", time.Second, "how long to repeat one side of one row")
	flag.DurationVar(&s.limit, "limit", 15*time.Second, "when to give up on one admission")
	flag.StringVar(&s.root, "root", "../..", "the folder of berth's module")
	flag.StringVar(&s.disk, "disk", "/var/tmp", "a folder on a real disk")
	flag.Parse()
	if job := os.Getenv(jobVariable); job != "" {
		return work(job)
	}
	var names []string
	for _, t := range tables {
		names = append(names, t.name)
	}
	for _, name := range flag.Args() {
		if err := suggest.OneOf("table", name, names...); err != nil {
			return err
		}
	}
	if err := managers.Isolate(); err != nil {
		return err
	}
	fmt.Printf("%s, %d CPUs, %s\n", processor(), runtime.NumCPU(), runtime.Version())
	for _, t := range tables {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), t.name) {
			fmt.Println()
			if err := t.print(s); err != nil {
				return fmt.Errorf("%s: %w", t.name, err)
			}
		}
	}
	return nil
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // Not every architecture names its model there.
	for line := range strings.Lines(string(info)) {
		if key, model, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(model)
		}
	}
	return runtime.GOARCH
}
