package berth

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The package's documentation promises this.
func TestLinksNothingOfKubernetesOrGRPC(t *testing.T) {
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	ok(t, err)
	packages := strings.Fields(string(listing))
	if !slices.Contains(packages, "github.com/berth/berth/placement") {
		t.Fatalf("go list gave %q", packages)
	}
	for _, name := range packages {
		if strings.Contains(name, "k8s.io/") || strings.HasPrefix(name, "google.golang.org/") {
			t.Errorf("package berth depends on %s", name)
		}
	}
}
