//go:build unix && !linux

package rig

import (
	"os"
	"syscall"
)

func dieWithParent(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{} }

func awaitStopped(*os.Process) error { return nil }
