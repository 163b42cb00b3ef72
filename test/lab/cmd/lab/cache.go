//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// cached returns the folder that build fills, and calls build only if no earlier
// run has done so for the same inputs. The folder appears whole or not at all,
// and never changes afterwards, so any number of runs can share it.
func cached(ctx context.Context, name string, inputs []string, build func(out, scratch string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	root = filepath.Join(root, "berth-lab")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%q", inputs))
	dir := filepath.Join(root, fmt.Sprintf("%s-%x", name, key[:6]))
	unlock, err := lock(ctx, dir+".lock", "another run that builds "+name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	log.Printf("building %s", dir)
	partial := dir + ".partial"
	defer os.RemoveAll(partial)
	out, scratch := filepath.Join(partial, "out"), filepath.Join(partial, "scratch")
	if err := errors.Join(os.RemoveAll(partial), makeDirs(partial, "out", "scratch")); err != nil {
		return "", err
	}
	if err := build(out, scratch); err != nil {
		return "", fmt.Errorf("building %s: %w", name, err)
	}
	return dir, os.Rename(out, dir)
}

// lock waits for a lock that the kernel drops if this process dies.
func lock(ctx context.Context, path, holder string) (unlock func(), err error) {
	// Linux refuses O_CREAT on another user's file in /tmp, so try without it first.
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		file, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	}
	if err != nil {
		return nil, err
	}
	// A blocking flock queues fairly; polling would let a run of many boots starve others.
	locked := make(chan error, 1)
	go func() { locked <- syscall.Flock(int(file.Fd()), syscall.LOCK_EX) }()
	slow := time.After(time.Second)
	for {
		select {
		case err := <-locked:
			if err != nil {
				return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
			}
			return func() { file.Close() }, nil
		case <-slow:
			log.Printf("waiting for %s", holder)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
