package controlplane

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var (
	found     = map[string]string{}
	foundLock sync.Mutex
)

// once remembers a path for as long as the tests run.
func once(key string, find func() string) string {
	foundLock.Lock()
	defer foundLock.Unlock()
	if found[key] == "" {
		found[key] = find()
	}
	return found[key]
}

// Source returns the top of the checkout, from any of its modules.
func Source(t testing.TB) string {
	return once("source", func() string {
		return Shell{T: t}.Run("go", "list", "-m", "-f={{.Dir}}", "github.com/berth/berth")
	})
}

// Tool returns the path of etcd, helm, kubectl or one of Kubernetes' servers.
func Tool(t testing.TB, name string) string {
	source := Shell{T: t, Dir: Source(t)}
	return filepath.Join(once("tools", func() string { return source.Run("deploy/tool.sh", "cluster") }), name)
}

// Program builds cmd/NAME, and returns its path. All are in one folder.
func Program(t testing.TB, name string) string {
	source := Shell{T: t, Dir: Source(t), Env: []string{"CGO_ENABLED=0"}}
	return once("cmd/"+name, func() string {
		path := filepath.Join(source.Dir, "bin", "test", name)
		// Another package's tests may be about to run the same file.
		own := fmt.Sprint(path, ".", os.Getpid())
		source.Run("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", own, "./cmd/"+name)
		check(t, os.Rename(own, path))
		return path
	})
}
