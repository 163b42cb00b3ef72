package controlplane

import "syscall"

// endsWithTest lets nothing outlive a test that is killed.
func endsWithTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
