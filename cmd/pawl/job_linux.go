package main

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToParent has the kernel kill the command if pawl dies, even together with
// its watchdog. It also makes pawl adopt the command's orphans: in a container
// without an init, they would stay in the group for ever as zombies.
func bindToParent(attr *syscall.SysProcAttr) {
	runtime.LockOSThread() // the signal comes when the starting thread ends
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // else init adopts them, as usual
}

// executable names this program even after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }
