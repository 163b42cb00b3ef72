package job

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/host/proc"
)

func TestJobsOfOtherRealms(t *testing.T) {
	job, err := newJob(1)
	if err != nil {
		t.Skip(err)
	}
	if !job.Alive() {
		t.Error("a job whose supervisor runs has ended")
	}
	job.Realm.Boot = "an earlier boot"
	if job.Alive() {
		t.Error("a job has outlived a reboot, as its PID is in use again")
	}
	job.Realm, job.Supervisor = proc.Here(), proc.ID{PID: os.Getpid(), Start: job.Supervisor.Start + 1}
	if job.Alive() {
		t.Error("a job lives on in another process with its supervisor's PID")
	}
	job.Realm.Namespace = "another"
	if !job.Alive() {
		t.Error("a job that cannot be seen was taken for ended")
	}
}

func TestTagKnowsItsFolder(t *testing.T) {
	dir := t.TempDir()
	tag := folderTag(filepath.Join(dir, "state")).fresh()
	if parseTag(tag.scope()) != tag || parseTag(tag.String()) != tag || parseTag("berth-1") != 0 {
		t.Errorf("%s does not read back", tag)
	}
	if tag.folder() == folderTag(dir) {
		t.Error("two folders have one tag")
	}
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(dir, link); err != nil {
		t.Skip(err)
	}
	if tag.folder() != folderTag(filepath.Join(link, "state")) {
		t.Error("one folder has two tags")
	}
}
