package berth

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/berth/berth/"

// imports returns, by package, what the files other than tests import. Packages of
// this module go by their folders.
func imports(t *testing.T) map[string][]string {
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}}/ {{join .Imports " "}}`, "./...").Output()
	ok(t, err)
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
		words := strings.Fields("./" + line)
		all[filepath.ToSlash(filepath.Clean(words[0]))] = words[1:]
	}
	return all
}

func within(name string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return name == folder || strings.HasPrefix(name, folder+"/") })
}

// A commit needs a ledger.Tx, which the engine hands to nobody.
func TestOnlyTheEngineCommits(t *testing.T) {
	const ledger = "internal/engine/ledger"
	all := imports(t)
	if !slices.Contains(all["internal/engine"], ledger) {
		t.Fatalf("the engine imports %q", all["internal/engine"])
	}
	for name, imported := range all {
		if slices.Contains(imported, ledger) && !within(name, "internal/engine") {
			t.Errorf("%s imports the ledger", name)
		}
	}
	inspect(t, "internal/engine", func(at token.Position, node ast.Node) {
		if f, is := node.(*ast.FuncDecl); is && f.Name.IsExported() {
			ast.Inspect(f.Type, func(node ast.Node) bool {
				if name, is := node.(*ast.SelectorExpr); is && (name.Sel.Name == "Tx" || name.Sel.Name == "Ledger") {
					t.Errorf("%s: %s lets its caller commit", at, f.Name)
				}
				return true
			})
		}
	})
}

func TestDecideIsPure(t *testing.T) {
	harmless := []string{
		"bytes", "cmp", "encoding/json", "errors", "fmt", "iter", "maps", "slices", "strings",
		"idset", "containermap", "topology", "placement", "placement/joint", "placement/kubelet",
	}
	imported := imports(t)["internal/decide"]
	if !slices.Contains(imported, "placement") {
		t.Fatalf("decide imports %q", imported)
	}
	for _, name := range imported {
		if !slices.Contains(harmless, name) {
			t.Errorf("decide imports %s", name)
		}
	}
	inspect(t, "internal/decide", func(at token.Position, node ast.Node) {
		switch node := node.(type) {
		case *ast.GoStmt:
			t.Errorf("%s: decide starts a goroutine", at)
		case *ast.SelectorExpr:
			from, _ := node.X.(*ast.Ident)
			if from != nil && (from.Name == "topology" && node.Sel.Name != "Machine" || from.Name == "fmt" && strings.HasPrefix(node.Sel.Name, "Print")) {
				t.Errorf("%s: decide uses %s.%s", at, from.Name, node.Sel.Name)
			}
		}
	})
}

func TestImportsPointDownwards(t *testing.T) {
	layers := [][]string{
		{"idset", "containermap", "internal/backoff", "internal/text"},
		{"topology", "cgroup"},
		{"placement"},
		{"internal/decide"},
		{"kube", "device", "internal/host", "internal/devices", "internal/text/render"},
		{"internal/engine"},
		{".", "device/host", "internal/k8s", "internal/plan", "internal/job"},
		{"internal/daemon", "internal/handover", "internal/inspect", "internal/scheduler"},
		{"internal/cli", "cmd"},
	}
	// The longest folder that holds a package says which layer it is in.
	layerOf := func(name string) int {
		layer, longest := -1, 0
		for i, folders := range layers {
			for _, folder := range folders {
				if within(name, folder) && len(folder) > longest {
					layer, longest = i, len(folder)
				}
			}
		}
		return layer
	}
	for name, imported := range imports(t) {
		if within(name, "test", "deploy", "internal/testutil") {
			continue
		}
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer", name)
		}
		for _, other := range imported {
			if other+"/" == module {
				other = "."
			}
			if layerOf(other) > layerOf(name) || within(other, "internal/testutil") {
				t.Errorf("%s imports %s", name, other)
			}
		}
	}
}

// inspect visits the syntax of a package, less its tests.
func inspect(t *testing.T, folder string, visit func(token.Position, ast.Node)) {
	files := token.NewFileSet()
	for _, path := range must(filepath.Glob(folder + "/*.go")) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		ok(t, err)
		for node := range ast.Preorder(file) {
			visit(files.Position(node.Pos()), node)
		}
	}
}
