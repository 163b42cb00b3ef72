package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

// benchmark names Go benchmarks as `go test` takes them.
type benchmark struct{ pkg, pattern, time string }

type unit string

// results has each benchmark's figures, by its name.
type results map[string]map[unit]float64

// resultLine leaves out the number of CPUs that follows a name.
var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.+)$`)

func (b benchmark) run(root string) (results, error) {
	cmd := exec.Command("go", "test", "-run=^$", "-bench=^Benchmark"+b.pattern, "-benchtime="+b.time, b.pkg)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "TMPDIR=/dev/shm", "GOTMPDIR="+os.TempDir())
	output, err := cmd.CombinedOutput()
	r := parseResults(string(output))
	if err != nil || len(r) == 0 {
		return nil, fmt.Errorf("%s gave no result (%w):\n%s", cmd, err, output)
	}
	return r, nil
}

func parseResults(output string) results {
	r := results{}
	for _, line := range resultLine.FindAllStringSubmatch(output, -1) {
		r[line[1]] = map[unit]float64{}
		for fields := strings.Fields(line[2]); len(fields) >= 2; fields = fields[2:] {
			if value, err := strconv.ParseFloat(fields[0], 64); err == nil {
				r[line[1]][unit(fields[1])] = value
			}
		}
	}
	return r
}

// most returns the largest figure among the cases that match. With none it is
// not a number, so that a renamed benchmark shows.
func (r results) most(cases string, u unit) float64 {
	most := math.NaN()
	for name, figures := range r {
		if figure, ok := figures[u]; ok && regexp.MustCompile(cases).MatchString(name) && !(figure <= most) {
			most = figure
		}
	}
	return most
}
