package berth

import (
	"fmt"
	"os"
	"testing"

	"github.com/berth/berth/placement"
)

// BenchmarkAdmit times one admission and one release, each stored and synced,
// with compaction included.
func BenchmarkAdmit(b *testing.B) {
	for _, medium := range []string{"memory", "tmpfs", "disk"} {
		for _, count := range []int{10, 1000} {
			b.Run(fmt.Sprintf("%s/held=%d", medium, count), func(b *testing.B) {
				m := started(b, Options{Machine: machine("sockets=2,nodes=8,cores=1024,threads=2,memory=4Ti"), StateDir: folderOn(b, medium)})
				for i := range count {
					must(m.Admit(b.Context(), pod(placement.PodUID(fmt.Sprint("held", i)), app("c", 1, 0))))
				}
				request := pod("timed", app("c", 4, 0))
				b.ReportAllocs()
				for b.Loop() {
					must(m.Admit(b.Context(), request))
					must(0, m.Release(request.UID))
				}
			})
		}
	}
}

func folderOn(b *testing.B, medium string) string {
	switch medium {
	case "memory":
		return ""
	case "disk":
		return onDisk(b, Options{}).StateDir
	}
	dir, err := os.MkdirTemp("/dev/shm", "berth") //nolint:usetesting // TempDir cannot choose the file system.
	if err != nil {
		b.Skip(err)
	}
	b.Cleanup(func() { ok(b, os.RemoveAll(dir)) })
	return dir
}
