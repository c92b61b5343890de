//go:build unix && !linux

package main

import (
	"os"
	"syscall"
)

// bindToParent leaves the job to the watchdog alone.
func bindToParent(*syscall.SysProcAttr) {}

func executable() (string, error) { return os.Executable() }
