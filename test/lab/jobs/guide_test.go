//go:build lab

package jobs

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/test/lab"
)

func TestQuietCoresGuide(t *testing.T) {
	if !lab.Guest.Isolated.IsZero() {
		t.Skip("isolcpus leaves two CPUs beside the NIC")
	}
	h, b, dir := newHost(t), &books{t: t, dir: "/var/lib/berth"}, t.TempDir()
	t.Cleanup(func() {
		b.must("reset")
		os.RemoveAll(b.dir)
	})
	for name, script := range map[string]string{"sudo": `exec "$@"`, "forwarder": "exec workload -memory=16"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	var forwarder job
	var printed string
	for _, line := range lab.GuideCommands(t, "quiet-cores.md") {
		cmd := exec.Command("sh", "-c", "PATH=$PWD:$PATH; exec "+line)
		cmd.Dir = dir
		process := lab.Start(t, cmd)
		if strings.HasSuffix(line, "./forwarder") {
			forwarder = job{process, process.Ready()}
			t.Logf("$ %s\n%s", line, forwarder.messages())
			wantCPUs(t, "the forwarder", forwarder.pid, node1)
			if pages, _ := lab.Pages(t, forwarder.pid); pages[0] > 0 || pages[1] < 16<<8 {
				t.Errorf("its pages by node are %v", pages)
			}
			h.wantOff(node1, forwarder.messages())
			continue
		}
		result := process.Wait()
		if t.Logf("$ %s\n%s\n%s", line, result.Stdout, result.Stderr); result.Status != 0 {
			t.Fatalf("exit status %d", result.Status)
		}
		printed += result.Stdout
	}
	wantText(t, printed, "eth0", "No findings; 1 of 1")
	h.wantRestored()
	forwarder.end(t)
	b.awaitEmpty()
}
