//go:build !linux

package cgroup

func cgroupMounts() ([]mount, error) { return nil, nil }
