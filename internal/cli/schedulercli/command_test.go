package schedulercli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func run(args ...string) (output string, status int) {
	var out bytes.Buffer
	status = Main(args, &out, &out)
	return out.String(), status
}

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "base.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestConfigKeepsItsBaseAndCanBeAppliedAgain(t *testing.T) {
	base := saved(t, "\xef\xbb\xbfclientConnection: {kubeconfig: /own, qps: 70}\r\nprofiles:\r\n- percentageOfNodesToScore: 5\r\n  future: 1\r\n"+
		"extenders: [{urlPrefix: other, filterVerb: f}]\r\n")
	flags := []string{"config", "--scheduler-name", "default-scheduler", "--kubeconfig", "/flag", "--listen", ":1234", "--base"}
	first, status := run(append(flags, base)...)
	for _, want := range []string{"kubeconfig: /own", "qps: 70", "future: 1", "schedulerName: default-scheduler", "urlPrefix: other\n- bindVerb: bind", "http://127.0.0.1:1234"} {
		if status != 0 || !strings.Contains(first, want) || strings.Contains(first, "leaderElection") || strings.Contains(first, "Score: 5") {
			t.Fatalf("looking for %q in:\n%s", want, first)
		}
	}
	if second, _ := run(append(flags, saved(t, first))...); second != first {
		t.Errorf("the second time:\n%s", second)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"is not on loopback":    {"--listen", "0.0.0.0:9478"},
		"must be host:port":     {"config", "--listen", "9478"},
		"--scheduler-name":      {"config", "--scheduler-name", "Two Words"},
		"at least 1s":           {"--evict-stuck", "-1s"},
		"for --monitor-listen":  {"--token-file", "token"},
		"missing":               {"--kubeconfig", filepath.Join(t.TempDir(), "missing")},
		"it is empty":           {"config", "--base", saved(t, "# nothing\n")},
		"not this Pod":          {"config", "--base", saved(t, "kind: Pod\n")},
		"base.yaml:1: profiles": {"config", "--base", saved(t, "profiles: 3\n")},
		"no profile has":        {"config", "--base", saved(t, "profiles: [{schedulerName: other}]\n")},
		"lets only one do that": {"config", "--base", saved(t, "extenders: [{urlPrefix: other, bindVerb: b}]\n")},
		"more than one config":  {"config", "--base", saved(t, "profiles: []\n---\nprofiles: []\n")},
	} {
		if output, status := run(args...); status != 1 || !strings.Contains(output, want) {
			t.Errorf("%q: status %d: %s", args, status, output)
		}
	}
}
