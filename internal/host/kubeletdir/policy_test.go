package kubeletdir

import (
	"os"
	"path/filepath"
	"testing"
)

func TestStaticKubeletIsSeen(t *testing.T) {
	for content, want := range map[string]string{
		`{"policyName":"static","checksum":1}`: "static", `{"policyName":"none"}`: "", `{"pol`: "",
	} {
		path := filepath.Join(t.TempDir(), "cpu_manager_state")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, _ := PinningPolicy(path); got != want {
			t.Errorf("%s: got %q", content, got)
		}
	}
}
