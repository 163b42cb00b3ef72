//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/test/lab/internal/guests"
)

const (
	labPackage     = "github.com/berth/berth/test/lab"
	clusterPackage = labPackage + "/cluster"
)

// testPackage is the part of `go list -json` that the driver reads.
type testPackage struct {
	Dir, ImportPath           string
	TestGoFiles, XTestGoFiles []string
	TestImports, XTestImports []string
}

func (p *testPackage) uses(path string) bool {
	return p.ImportPath == path || slices.Contains(p.TestImports, path) || slices.Contains(p.XTestImports, path)
}

var testFunction = regexp.MustCompile(`(?m)^func (Test\w*)\(\w+ \*testing\.T\)`)

func (p *testPackage) hasTest(pattern *regexp.Regexp) (bool, error) {
	for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
		source, err := os.ReadFile(filepath.Join(p.Dir, name))
		if err != nil {
			return false, err
		}
		for _, match := range testFunction.FindAllSubmatch(source, -1) {
			if pattern.Match(match[1]) {
				return true, nil
			}
		}
	}
	return false, nil
}

// findPackages returns the lab's test packages that have a test to run, so that
// no other is built and no guest is booted for nothing.
func findPackages(ctx context.Context, run string) ([]testPackage, error) {
	topLevel, _, _ := strings.Cut(run, "/")
	pattern, err := regexp.Compile(topLevel)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	listed, err := output(command(ctx, "", "go", "list", "-tags=lab", "-json=Dir,ImportPath,TestGoFiles,XTestGoFiles,TestImports,XTestImports", "./test/lab/..."))
	if err != nil {
		return nil, err
	}
	var packages []testPackage
	for decoder := json.NewDecoder(bytes.NewReader(listed)); decoder.More(); {
		var p testPackage
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		if strings.HasPrefix(p.ImportPath, labPackage+"/cmd/") || strings.HasPrefix(p.ImportPath, labPackage+"/internal/") {
			continue // The lab's own unit tests run on the host.
		}
		wanted, err := p.hasTest(pattern)
		if err != nil {
			return nil, err
		}
		if !wanted {
			continue
		}
		if !p.uses(labPackage) && !p.uses(clusterPackage) {
			return nil, fmt.Errorf("the tests in %s must import %s, which keeps them from running on a host", p.Dir, labPackage)
		}
		packages = append(packages, p)
	}
	return packages, nil
}

func packagesFor(guest guests.Guest, all []testPackage) []testPackage {
	return slices.DeleteFunc(slices.Clone(all), func(p testPackage) bool {
		return p.uses(clusterPackage) != guest.Kubernetes || p.ImportPath == installPackage && !getsRelease(guest)
	})
}

// class is what guests that run the same tests have in common.
func class(guest guests.Guest) string {
	if guest.Kubernetes {
		return "kubernetes"
	}
	return "plain"
}

// jobDisks builds the disk with berth and the tests, once for each class of guest.
// A guest that also gets a release has a disk of its own.
type jobDisks struct {
	dir string
	options
}

func (j jobDisks) get(ctx context.Context, guest guests.Guest, packages []testPackage) (string, error) {
	tree := filepath.Join(j.dir, class(guest))
	installs := slices.ContainsFunc(packages, func(p testPackage) bool { return p.ImportPath == installPackage })
	if installs {
		tree += "-" + guest.Name
	}
	image := tree + ".img"
	if _, err := os.Stat(image); err == nil {
		return image, nil
	}
	log.Printf("building berth and the tests for the %s guests", class(guest))
	build := []string{"build", "-ldflags=-s -w", "-o", tree + "/bin/", "./cmd/berth", "./test/lab/cmd/agent", "./test/lab/cmd/workload"}
	if guest.Kubernetes && !j.short {
		build = append(build, "./cmd/berth-scheduler")
	}
	if err := execute(ctx, "", "go", build...); err != nil {
		return "", err
	}
	if err := errors.Join(
		os.CopyFS(filepath.Join(tree, guests.GuideDir), os.DirFS("docs/guides")),
		os.CopyFS(filepath.Join(tree, guests.DefinitionDir), os.DirFS("deploy/helm/berth/crds")),
	); err != nil {
		return "", err
	}
	if err := j.addKubectl(ctx, tree+"/bin", packages); err != nil {
		return "", err
	}
	if installs {
		if err := buildRelease(ctx, filepath.Join(tree, guests.ReleaseDir), guest); err != nil {
			return "", err
		}
	}
	// The tests time out first, as their stack traces say more than a killed guest does.
	job := guests.Job{Flags: []string{"-test.v", "-test.run=" + j.run, fmt.Sprint("-test.short=", j.short), fmt.Sprint("-test.timeout=", j.limit*4/5)}}
	for _, p := range packages {
		name := strings.ReplaceAll("lab"+strings.TrimPrefix(p.ImportPath, labPackage), "/", "-")
		if err := buildTest(ctx, p, filepath.Join(tree, "tests", name)); err != nil {
			return "", err
		}
		job.Packages = append(job.Packages, name)
	}
	encoded, err := json.Marshal(job)
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(tree, guests.JobFile), encoded, 0o644); err != nil {
		return "", err
	}
	return image, makeDisk(ctx, image, tree)
}

func buildTest(ctx context.Context, p testPackage, binary string) error {
	err := errors.Join(makeDirs(binary+".d", "."), execute(ctx, "", "go", "test", "-c", "-vet=off", "-tags=lab", "-ldflags=-s -w", "-o", binary, p.ImportPath))
	testdata := filepath.Join(p.Dir, "testdata")
	if _, absent := os.Stat(testdata); err != nil || absent != nil {
		return err
	}
	return os.CopyFS(filepath.Join(binary+".d", "testdata"), os.DirFS(testdata))
}
