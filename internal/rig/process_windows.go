package rig

import (
	"errors"
	"os"
	"syscall"
)

func pause(*os.Process) error  { return errors.ErrUnsupported }
func resume(*os.Process) error { return errors.ErrUnsupported }

func childAttr(*account, syscall.Signal) *syscall.SysProcAttr { return nil }
