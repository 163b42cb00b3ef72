//go:build !linux

package controlplane

import "syscall"

func endsWithTest() *syscall.SysProcAttr { return nil }
