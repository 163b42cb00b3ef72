package cgroup

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/idset"
)

// fakeV2 is a folder of plain files, which take writes and do nothing about them.
func fakeV2(t *testing.T, dir string, files map[string]string) Group {
	t.Helper()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	files["cgroup.procs"] = ""
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Group{V2, map[Controller]string{Cpuset: dir, CPU: dir, Memory: dir, HugeTLB: dir}}
}

func TestMembership(t *testing.T) {
	unified := t.TempDir()
	fakeV2(t, unified, map[string]string{"cgroup.controllers": "cpuset memory io"})
	v2 := mount{point: unified, root: "/", unified: true}
	for name, c := range map[string]struct {
		mounts     []mount
		membership string
		want       map[Controller]string
	}{
		"v2": {[]mount{v2}, "0::/a:b/c\n", map[Controller]string{Cpuset: unified + "/a:b/c", Memory: unified + "/a:b/c"}},
		"hybrid": {
			[]mount{v2, {point: "/cs", root: "/", options: "rw,cpuset"}, {point: "/c", root: "/", options: "rw,cpu,cpuacct"}},
			"3:cpuset:/x\n2:cpu,cpuacct:/y\n0::/z\n", map[Controller]string{Cpuset: "/cs/x", CPU: "/c/y"},
		},
		"container":          {[]mount{{point: "/cs", root: "/pod", options: "cpuset"}}, "3:cpuset:/pod/x\n", map[Controller]string{Cpuset: "/cs/x"}},
		"beside the mount":   {[]mount{{point: "/cs", root: "/pod", options: "cpuset"}}, "3:cpuset:/pod2\n", nil},
		"outside namespace":  {[]mount{v2}, "0::/../other\n", nil},
		"not in a hierarchy": {[]mount{{point: "/cs", root: "/", options: "cpuset"}}, "0::/\n", nil},
	} {
		hierarchy, err := newHierarchy(c.mounts)
		if err != nil {
			t.Fatal(err)
		}
		got := hierarchy.parseMembership(c.membership).Dirs
		if !maps.EqualFunc(got, c.want, func(a, b string) bool { return a == filepath.Clean(b) }) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if _, err := newHierarchy(nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without mounts: %v", err)
	}
}

func TestHostPathsFromAContainer(t *testing.T) {
	for root, want := range map[string]string{"/": "/cs/kubepods/a", "/../../..": "/cs/kubepods/a", "/kubepods": "/cs/a", "/../other": ""} {
		hierarchy, err := newHierarchy([]mount{{point: "/cs", root: root, options: "cpuset"}})
		if err != nil {
			t.Fatal(err)
		}
		if got := hierarchy.At("/kubepods/a").Dirs[Cpuset]; filepath.ToSlash(got) != want {
			t.Errorf("with the root %s: got %q, want %q", root, got, want)
		}
	}
}

func TestIgnoredCpusetIsAnError(t *testing.T) {
	group := fakeV2(t, t.TempDir(), map[string]string{"cpuset.cpus": "", "cpuset.cpus.effective": "0-3"})
	if err := group.Set(Limits{CPUs: idset.Of(6, 7)}); err == nil || !strings.Contains(err.Error(), `reads "0-3", not "6-7"`) {
		t.Errorf("got %v", err)
	}
}

func TestV2Files(t *testing.T) {
	dir := t.TempDir()
	group := fakeV2(t, dir, map[string]string{
		"cpu.max": "max 50000", "cpu.weight": "100", "memory.max": "max", "memory.swap.max": "max",
		"hugetlb.2MB.max": "max", "hugetlb.1GB.max": "max", "hugetlb.64KB.max": "0",
		"cpu.stat": "usage_usec 9\nnr_periods 10\nnr_throttled 4\nthrottled_usec 1500",
	})
	err := group.Set(Limits{
		Shares: 1024, Weight: 39, Quota: AtMost(20000), Memory: AtMost(1 << 30), Swap: AtMost(0),
		HugePages: map[int64]Limit{2 << 20: AtMost(4 << 20), 1 << 30: AtMost(0), 64 << 10: Unlimited()},
	})
	if err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]string{
		"cpu.max": "20000 50000", "cpu.weight": "39", "memory.max": "1073741824", "memory.swap.max": "0",
		"hugetlb.2MB.max": "4194304", "hugetlb.1GB.max": "0", "hugetlb.64KB.max": "max",
	} {
		if got, _ := os.ReadFile(filepath.Join(dir, file)); string(got) != want {
			t.Errorf("%s is %q, want %q", file, got, want)
		}
	}
	if got, err := group.Throttling(); err != nil || got != (Throttling{10, 4, 1500 * time.Microsecond}) {
		t.Errorf("throttling is %+v, %v", got, err)
	}
}

func TestControllerThatIsNotHandedDown(t *testing.T) {
	top := t.TempDir()
	fakeV2(t, top, map[string]string{"cpuset.cpus.effective": "0-3", "cpuset.mems.effective": "0"})
	group := fakeV2(t, filepath.Join(top, "leaf"), map[string]string{"cgroup.controllers": "cpu memory"})
	if cpus, _, err := group.Cpuset(); err != nil || cpus.String() != "0-3" {
		t.Errorf("the cpuset is %q, %v; want the parent's", cpus, err)
	}
	err := group.Set(Limits{CPUs: idset.Of(1)})
	if missing, ok := errors.AsType[*MissingError](err); !ok || missing.Since != "5.0" || !strings.Contains(missing.Feature, "cpuset") {
		t.Errorf("got %v", err)
	}
}
