//go:build unix

package main

import (
	"os/exec"
	"syscall"
)

const canFreeze = true

// freezer prepares cmd, which has not started, to be stopped and continued.
func freezer(cmd *exec.Cmd) (freeze, thaw func() error) {
	// If the parent is killed, the kernel hangs up on a stopped group that it leaves.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return func() error { return cmd.Process.Signal(syscall.SIGSTOP) },
		func() error { return cmd.Process.Signal(syscall.SIGCONT) }
}
