package proc

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func TestParseStat(t *testing.T) {
	line := func(name, state, threads string) string {
		return "7 (" + name + ") " + state + " 3 7 7 0 -1 71303424 0 0 0 0 30 12 5 5 20 0 " + threads + " 0 1234" +
			strings.Repeat(" 0", 16) + " 6" + strings.Repeat(" 0", 8) + " 100 120 0 0 0\n"
	}
	got, err := ParseStat(7, line("a) Z (b\n", "T", "1"))
	if want := (Stat{ID: ID{7, 1234}, Name: "a) Z (b\n", Parent: 3, Stopped: true, Bound: true, Ticks: 42, LastCPU: 6, ArgsStart: 100, ArgsEnd: 120}); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	for threads, ended := range map[string]bool{"1": true, "2": false} {
		if got, _ := ParseStat(7, line("x", "Z", threads)); got.Ended != ended || !got.ThreadEnded {
			t.Errorf("a zombie with %s threads: ended is %t", threads, got.Ended)
		}
	}
	if _, err := ParseStat(7, "7 (x) S"); err == nil {
		t.Error("a short line was accepted")
	}
}

func TestReusedPIDIsNotAlive(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	self, err := ReadStat(os.Getpid())
	if err != nil || !self.Alive() {
		t.Fatalf("this process is %+v, %v", self, err)
	}
	if earlier := (ID{self.PID, self.Start - 1}); earlier.Alive() {
		t.Error("an earlier process with the same PID counts as alive")
	}
}

func TestGetenvOutlastsAnExec(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	for range 50 {
		cmd := exec.Command("/bin/sh", "-c", "exec /bin/cat")
		cmd.Env = []string{"WORD=yes"}
		input, err := cmd.StdinPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		for range 40 {
			if got := Getenv(cmd.Process.Pid, "WORD"); got != "yes" {
				t.Errorf("got %q", got)
			}
		}
		input.Close()
		if err := cmd.Wait(); err != nil || t.Failed() {
			t.Fatal(err)
		}
	}
}
