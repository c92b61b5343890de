package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// Process is a server's process. It keeps its ports and files across a restart.
// Its methods are safe for concurrent use, and report a failure to the TB that
// started it.
type Process struct {
	tb      TB
	dir     string
	argv    []string
	ready   func() error
	account *account       // nil for the current user
	killSig syscall.Signal // ends the server at once

	mu     sync.Mutex
	child  *os.Process
	exited chan struct{}
}

// account is a user of the operating system.
type account struct{ uid, gid uint32 }

// StartProcess runs a program that the rig does not know, such as Prometheus,
// in a temporary folder, and waits until ready returns nil.
func StartProcess(tb TB, ready func() error, program string, args ...string) *Process {
	tb.Helper()
	p := newProcess(tb, tempDir(tb), ready, program, args...)
	p.Restart()
	return p
}

func newProcess(tb TB, dir string, ready func() error, program string, args ...string) *Process {
	p := &Process{tb: tb, dir: dir, argv: append([]string{program}, args...), ready: ready, killSig: syscall.SIGKILL}
	tb.Cleanup(p.Kill)
	return p
}

// Dir returns the folder that holds the server's files.
func (p *Process) Dir() string { return p.dir }

// PID returns the id of the latest process.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.child.Pid
}

// Running reports whether the process is alive, paused or not.
func (p *Process) Running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running()
}

func (p *Process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.child != nil
	}
}

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kill()
}

func (p *Process) kill() {
	if !p.running() {
		return
	}
	if p.child.Signal(p.killSig) != nil {
		_ = p.child.Kill() // Windows has no other signal.
	}
	_ = resume(p.child)
	select {
	case <-p.exited:
	case <-time.After(patience):
		_ = p.child.Kill()
		<-p.exited
	}
}

// Pause freezes the process: its connections stay open and nothing answers.
// The children of a server that forks, as PostgreSQL does, run on.
func (p *Process) Pause() { p.tb.Helper(); p.ifRunning(pause) }

// Resume undoes Pause.
func (p *Process) Resume() { p.tb.Helper(); p.ifRunning(resume) }

func (p *Process) ifRunning(act func(*os.Process) error) {
	p.tb.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running() {
		must(p.tb, act(p.child))
	}
}

// Restart kills the process if it runs, starts it again and waits until it
// answers.
func (p *Process) Restart() {
	p.tb.Helper()
	p.spawn()
	p.awaitReady()
}

// Log returns what the server has printed, over all its restarts.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath())
	return string(text)
}

func (p *Process) logPath() string { return filepath.Join(p.dir, "output.log") }

func (p *Process) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = p.dir
	cmd.SysProcAttr = childAttr(p.account, p.killSig)
	return cmd
}

// prepare runs a server's set-up program to its end.
func (p *Process) prepare(argv ...string) {
	p.tb.Helper()
	runtime.LockOSThread() // See spawn.
	defer runtime.UnlockOSThread()
	if out, err := p.command(argv...).CombinedOutput(); err != nil {
		p.tb.Fatalf("rig: %s: %v\n%s", argv[0], err, out)
	}
}

// spawn replaces the running process, if any, in one step, so none is orphaned.
func (p *Process) spawn() {
	p.tb.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kill()
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(p.tb, err)
	defer log.Close()
	cmd := p.command(p.argv...)
	cmd.Stdout, cmd.Stderr = log, log

	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		// Linux signals the child when the thread that forked it ends, so that
		// thread must live as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	must(p.tb, <-started)
	p.child, p.exited = cmd.Process, exited
}

func (p *Process) awaitReady() {
	p.tb.Helper()
	err := poll(func() error {
		if !p.Running() {
			return nil
		}
		return p.ready()
	})
	if err == nil && !p.Running() {
		err = fmt.Errorf("process %d exited", p.PID())
	}
	if err != nil {
		log := p.Log()
		p.tb.Fatalf("rig: %s did not start: %v\n%s", p.argv[0], err, log[max(0, len(log)-4000):])
	}
}
