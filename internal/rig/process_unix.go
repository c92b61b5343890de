//go:build unix

package rig

import (
	"os"
	"syscall"
)

func pause(child *os.Process) error {
	if err := child.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return awaitStopped(child)
}

func resume(child *os.Process) error { return child.Signal(syscall.SIGCONT) }

func childAttr(as *account, killSig syscall.Signal) *syscall.SysProcAttr {
	attr := dieWithParent(killSig)
	if as != nil {
		attr.Credential = &syscall.Credential{Uid: as.uid, Gid: as.gid}
	}
	return attr
}
