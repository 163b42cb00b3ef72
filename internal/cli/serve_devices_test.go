//go:build unix

package cli

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/k8s/podresources"
)

func TestHostFlags(t *testing.T) {
	dir := plugintest.Dir(t)
	kubelets := filepath.Join(dir, podresources.KubeletSocket)
	parse := func(line string) (daemon.Options, error) {
		cmd, o := &cobra.Command{}, daemon.Options{KubeletDir: dir, Log: slog.New(slog.DiscardHandler)}
		f := addHostFlags(cmd)
		if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		err := f.addTo(cmd, &o)
		return o, err
	}
	fails := func(line, words string) {
		t.Helper()
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", line, err, words)
		}
	}
	fails("--plugin-wait=1m", "need --device-plugins")
	fails("--cdi-dir=serve.go", "not a directory")
	fails("--pod-resources-socket="+kubelets, "is the kubelet's")
	if o, err := parse("--device-plugins=" + dir + " --pod-resources-socket=" + kubelets); err != nil || o.KubeletDir != "" {
		t.Errorf("berth would take its own socket for a kubelet's: %v", err)
	}
	for line, servers := range map[string]int{"": 1, "--pod-resources-socket=": 0} {
		if o, err := parse(line); err != nil || len(o.Components) != servers {
			t.Errorf("%q: got %d servers and %v", line, len(o.Components), err)
		}
	}
	kubelet, err := unixsock.Listen(kubelets)
	if err != nil {
		t.Fatal(err)
	}
	defer kubelet.Close()
	fails("--device-plugins="+dir, "for machines without a kubelet")
	fails("--cdi-dir="+dir, "for machines without a kubelet")
}
