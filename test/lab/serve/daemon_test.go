//go:build lab

package serve_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/cluster"
)

const (
	configFile = "/etc/berth/config.yaml"
	stateDir   = "/var/lib/berth"
	logFile    = lab.LogDir + "/berth.log"
)

var withAPI = []string{"--kubeconfig=" + cluster.Kubeconfig, "--node-name=" + cluster.NodeName, "--publish-topology=false"}

// daemon is `berth serve`, with its usual folders and port.
type daemon struct {
	t       *testing.T
	process *lab.Process
	// logStart is where this run's lines begin.
	logStart int
}

// newDaemon writes the config, and removes it and the books when the test ends.
func newDaemon(t *testing.T, config string) *daemon {
	if err := os.MkdirAll(filepath.Dir(configFile), 0o755); err != nil {
		t.Fatal(err)
	}
	lab.Write(t, configFile, config)
	d := &daemon{t: t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("berth's last run logged:\n%s", d.log())
		}
		lab.Must(t, "berth", "reset")
		lab.Must(t, "rm", "-rf", configFile, stateDir)
	})
	return d
}

func (d *daemon) start(flags ...string) {
	d.t.Helper()
	d.launch(flags...)
	d.awaitReady()
}

func (d *daemon) launch(flags ...string) {
	d.t.Helper()
	logged, _ := os.ReadFile(logFile) // There is none before the first run.
	d.logStart = len(logged)
	script := "exec berth serve " + cluster.RuntimeFlag + ` "$@" 2>>` + logFile
	d.process = lab.Start(d.t, exec.Command("sh", append([]string{"-c", script, "sh"}, flags...)...))
}

func (d *daemon) awaitReady() {
	d.t.Helper()
	d.awaitPage("/readyz")
}

func (d *daemon) awaitPage(path string) {
	d.t.Helper()
	lab.Eventually(d.t, "berth's "+path, func() error {
		if d.process.Ended() {
			d.t.Fatal("berth has ended")
		}
		_, err := get(path)
		return err
	})
}

func (d *daemon) end(signal syscall.Signal) {
	d.t.Helper()
	d.process.Signal(signal)
	if status := d.process.Wait().Status; signal == syscall.SIGTERM && status != 0 {
		d.t.Errorf("berth ended with status %d", status)
	}
}

func (d *daemon) log() string {
	logged, _ := os.ReadFile(logFile) // There is none before the first run.
	return string(logged[d.logStart:])
}

func (d *daemon) awaitLog(text string) {
	d.t.Helper()
	expect(d.t, "berth's log", func() error {
		if !strings.Contains(d.log(), text) {
			return fmt.Errorf("it does not say %q", text)
		}
		return nil
	})
}

func get(path string) (string, error) {
	response, err := http.Get("http://127.0.0.1:9477" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// awaitMetric waits until a series has at least this value.
func (d *daemon) awaitMetric(series string, least float64) {
	d.t.Helper()
	expect(d.t, series, func() error {
		page, err := get("/metrics")
		_, rest, _ := strings.Cut(page, "\n"+series+" ")
		text, _, _ := strings.Cut(rest, "\n")
		if value, _ := strconv.ParseFloat(text, 64); err == nil && value < least {
			return fmt.Errorf("it is %q, want %v or more", text, least)
		}
		return err
	})
}

// books returns the exclusive CPUs in `berth status`, by "pod/container".
func books(t *testing.T) map[string]string {
	t.Helper()
	var status struct {
		Pods []struct {
			Name       string
			Containers []struct {
				Name string
				CPUs idset.Set
			}
		}
	}
	if err := json.Unmarshal([]byte(lab.Must(t, "berth", "status", "-o", "json")), &status); err != nil {
		t.Fatal(err)
	}
	held := map[string]string{}
	for _, pod := range status.Pods {
		for _, c := range pod.Containers {
			held[pod.Name+"/"+c.Name] = c.CPUs.String()
		}
	}
	return held
}
