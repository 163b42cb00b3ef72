// Command api checks that the exported Go API still has all that baseline.txt
// records, or with -record writes that file anew. Run it from the top of the source.
//
// The baseline is text, like the Go project's own, so that a review shows each
// promise that is made or broken.
package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const baseline = "test/api/baseline.txt"

func main() {
	log.SetFlags(0)
	record := flag.Bool("record", false, "make the present API the baseline")
	flag.Parse()
	present, err := load()
	switch {
	case err != nil:
	case *record:
		err = os.WriteFile(baseline, []byte(strings.Join(present, "\n")+"\n"), 0o644)
	default:
		err = check(present)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func check(present []string) error {
	text, err := os.ReadFile(baseline)
	if err != nil {
		return err
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(recorded) == 0 {
		return fmt.Errorf("%s is empty", baseline)
	}
	if broken := missing(recorded, present); len(broken) > 0 {
		return fmt.Errorf("these are gone or have changed, which breaks programs that use berth:\n\t%s", strings.Join(broken, "\n\t"))
	}
	fmt.Printf("all %d recorded features are there, and %d new ones\n", len(recorded), len(present)-len(recorded))
	return nil
}

func missing(recorded, present []string) []string {
	return slices.DeleteFunc(slices.Clone(recorded), func(feature string) bool { return slices.Contains(present, feature) })
}

// load returns the features of every package that another module can import, as built for Linux.
func load() ([]string, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-f",
		`{{.ImportPath}} {{if or .DepOnly (eq .Name "main")}}-{{else}}{{.Module.Path}}{{end}} {{.Export}}`, "./...")
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux"), os.Stderr
	output, err := list.Output()
	if err != nil {
		return nil, err
	}
	compiled, module := map[string]string{}, ""
	var public []string
	for line := range strings.Lines(string(output)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		path, within := fields[0], strings.TrimPrefix(fields[0], fields[1])+"/"
		if compiled[path] = fields[2]; fields[1] != "-" && !strings.Contains(within, "/internal/") && !strings.HasPrefix(within, "/test/") {
			public, module = append(public, path), fields[1]
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	var all []string
	for _, path := range public {
		pkg, err := packages.Import(path)
		if err != nil {
			return nil, err
		}
		all = append(all, features(module, pkg)...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}
