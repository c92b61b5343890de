//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// A job is a command and whatever it starts, in a process group of their own.
type job struct {
	group      int // also the command's pid
	watchdog   io.WriteCloser
	foreground bool // the group has been given the terminal
}

func startJob(cmd *exec.Cmd, signals chan<- os.Signal) (*job, error) {
	watchdog, err := startWatchdog()
	if err != nil {
		return nil, fmt.Errorf("starting the watchdog: %s", err.Error()) // not wrapped: the command itself was found
	}
	notify(signals, syscall.SIGUSR1, syscall.SIGUSR2)
	// A suspended pawl would stop renewing while the command ran on. The command
	// inherits this, as it would otherwise be suspended with the lock held.
	signal.Ignore(syscall.SIGTSTP)

	owner, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	j := &job{watchdog: watchdog, foreground: err == nil && owner == ownGroup()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: j.foreground, Ctty: syscall.Stdin}
	bindToParent(cmd.SysProcAttr)
	err = cmd.Start()
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU) // only now, so that the command does not inherit it
	if err != nil {
		j.takeTerminalBack()
		return nil, err
	}
	j.group = cmd.Process.Pid
	fmt.Fprintln(watchdog, j.group)
	return j, nil
}

func (j *job) signal(sig syscall.Signal) {
	// These fail only if the group has gone, or is another user's; wait goes on
	// until it has gone. A stopped process acts on a signal once it is continued.
	_ = syscall.Kill(-j.group, sig)
	_ = syscall.Kill(-j.group, syscall.SIGCONT)
}

// wait returns the command's exit code once its whole group has ended. It reaps
// every child, since on Linux pawl adopts the group's orphans.
func (j *job) wait() int {
	var status syscall.WaitStatus
	for {
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == j.group || errors.Is(err, syscall.ECHILD) {
			break
		}
	}
	for !errors.Is(syscall.Kill(-j.group, 0), syscall.ESRCH) {
		if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			time.Sleep(10 * time.Millisecond) // no call awaits a group's end
		}
	}
	fmt.Fprintln(j.watchdog, 0)
	j.takeTerminalBack()
	if status.Signaled() {
		return exitSignal + int(status.Signal())
	}
	return status.ExitStatus()
}

func (j *job) takeTerminalBack() {
	if j.foreground {
		_ = unix.IoctlSetPointerInt(syscall.Stdin, unix.TIOCSPGRP, ownGroup()) // it may have hung up
	}
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // cannot fail for the caller
	return group
}

// startWatchdog starts a second pawl, which kills the job if this one dies. The
// kernel can be asked to kill a child, but not the child's own children.
func startWatchdog() (io.WriteCloser, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "watchdog")
	cmd.Args[0] = "pawl"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of what kills pawl's group
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return pipe, cmd.Start()
}

func platformCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    "watchdog",
		Short:  "Kill a process group unless its pawl lives to say that it has ended",
		Hidden: true,
		Run: func(cmd *cobra.Command, _ []string) {
			signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
			var group, allClear int
			if n, _ := fmt.Fscan(cmd.InOrStdin(), &group, &allClear); n == 1 && group > 1 {
				_ = syscall.Kill(-group, syscall.SIGKILL) // there is no one left to tell
			}
		},
	}}
}
