package main

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"
)

// A job is only the command itself, as Windows has no process group to signal.
type job struct{ cmd *exec.Cmd }

func startJob(cmd *exec.Cmd, _ chan<- os.Signal) (*job, error) { return &job{cmd}, cmd.Start() }

func (j *job) signal(sig syscall.Signal) {
	if sig != syscall.SIGINT { // the console has sent Ctrl-C to the command too
		_ = j.cmd.Process.Kill() // it may have ended
	}
}

func (j *job) wait() int {
	_ = j.cmd.Wait() // the exit code says it
	return j.cmd.ProcessState.ExitCode()
}

func platformCommands() []*cobra.Command { return nil }
