package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/storeurl"
)

const maxGrace = 500 * time.Millisecond

type runFlags struct {
	store                     *storeFlags
	wait, ttl, maxHold, grace duration
	shared                    bool
	limit                     int
	holder                    string
	busyExit                  uint8
}

func newRun(store *storeFlags) *cobra.Command {
	f := &runFlags{store: store, wait: duration(core.Forever), ttl: duration(core.DefaultTTL), maxHold: duration(core.Forever)}
	cmd := &cobra.Command{
		Use:   "run KEY [flags] -- COMMAND [ARG...]",
		Short: "Run a command while holding a key, like flock(1) across machines",
		Long: `Wait for KEY, run COMMAND, and unlock once it and its process group have ended.

The command gets the fencing token in PAWL_TOKEN, the key in PAWL_KEY, and the signals
that pawl receives. If the lock is lost, its process group gets SIGTERM and then
SIGKILL, before the key can pass to another.

The exit code is the command's, or 128 plus the signal that ended it, or:
   64  bad usage
   69  the store is unavailable; the command did not run
   75  the key was busy; the command did not run
   76  the lock was lost; the command may have been stopped halfway
  126  the command cannot be run
  127  the command was not found`,
		Example: `  pawl run migrate -- ./migrate up
  pawl run nightly-report --wait 0 --busy-exit 0 -- ./report.sh
  pawl run transcode --limit 4 -- ffmpeg -i in.mov out.mp4`,
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			u, err := store.url()
			if err != nil {
				return err
			}
			f.complete(u, args[1], cmd.Flags().Changed)
			return f.run(cmd.Context(), u, args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	flags.VarP(&f.wait, "wait", "w", "how long to wait for the key; 0 tries once")
	flags.Var(&f.ttl, "ttl", "the lease: how long the key outlives a pawl that dies")
	flags.BoolVarP(&f.shared, "shared", "s", false, "take a read lock")
	flags.IntVar(&f.limit, "limit", 1, "let `n` commands hold the key at once")
	flags.Var(&f.maxHold, "max-hold", "lose the lock after this long, and so stop the command")
	flags.Var(&f.grace, "grace", "time from SIGTERM to SIGKILL after a loss (default ttl/20, at most 500ms)")
	flags.StringVar(&f.holder, "holder", "", "the `label` that ls shows (default host:pid:command)")
	flags.Uint8VarP(&f.busyExit, "busy-exit", "E", exitBusy, "the exit `code` for a busy key; 0 is also silent")
	cmd.MarkFlagsMutuallyExclusive("shared", "limit")
	return cmd
}

// complete works out the defaults that depend on other settings.
func (f *runFlags) complete(u *storeurl.URL, program string, given func(flag string) bool) {
	if !given("ttl") {
		f.ttl = duration(u.TTL())
	}
	if !given("grace") { // a loss can come with only a tenth of the lease left
		f.grace = min(f.ttl/20, duration(maxGrace))
	}
	if !given("holder") {
		// Not the arguments, which may hold secrets.
		host, _ := os.Hostname() // the rest is still a usable label
		f.holder = fmt.Sprintf("%.100s:%d:%.30s", host, os.Getpid(), filepath.Base(program))
	}
}

func (f *runFlags) run(ctx context.Context, u *storeurl.URL, key string, command []string) error {
	claim := core.Key(key).Limit(f.limit)
	if f.shared {
		claim = claim.Shared()
	}
	if err := claim.Err(); err != nil {
		return err
	}
	if _, err := exec.LookPath(command[0]); err != nil { // now, and not after a long wait
		return cannotRun(err)
	}

	signals := make(chan os.Signal, 16)
	notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	waiting, doneWaiting := untilSignal(ctx, signals)
	locks, closeAll, err := f.store.open(waiting, u)
	if err != nil {
		return cmp.Or(doneWaiting(), err)
	}
	defer closeAll() //nolint:errcheck // the process is about to end
	defer drain(ctx, locks)

	var code int
	err = locks.Do(waiting, claim, func(held context.Context) (err error) {
		if err = doneWaiting(); err == nil {
			code, err = f.supervise(core.Detach(held), key, command, signals)
		}
		return err
	}, core.Wait(time.Duration(f.wait)), core.TTL(time.Duration(f.ttl)), core.MaxHold(time.Duration(f.maxHold)), core.Holder(f.holder))
	return f.outcome(cmp.Or[error](doneWaiting(), err, exit{code: code}))
}

// drain lets a release that went to the background finish, so that the next
// holder has no lease to wait out.
func drain(ctx context.Context, locks *core.Locker) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = locks.Shutdown(ctx) // the lease's end does the same
}

// supervise runs command until it has ended, and returns its exit code.
func (f *runFlags) supervise(held context.Context, key string, command []string, signals chan os.Signal) (int, error) {
	token, _ := core.Token(held, key)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "PAWL_KEY="+key, "PAWL_TOKEN="+strconv.FormatInt(token, 10))
	job, err := startJob(cmd, signals)
	if err != nil {
		return 0, cannotRun(err)
	}
	ended := make(chan int, 1)
	go func() { ended <- job.wait() }()

	lost, overdue := held.Done(), (<-chan time.Time)(nil)
	for {
		select {
		case code := <-ended:
			return code, nil
		case sig := <-signals:
			job.signal(sig.(syscall.Signal))
		case <-lost:
			job.signal(syscall.SIGTERM)
			lost, overdue = nil, time.After(time.Duration(f.grace))
		case <-overdue:
			job.signal(syscall.SIGKILL)
		}
	}
}

func (f *runFlags) outcome(err error) error {
	switch {
	case errors.Is(err, core.ErrLost): // whatever the command's own code was
		return exit{exitLost, err}
	case errors.Is(err, core.ErrBusy) && f.busyExit == 0:
		return nil
	case errors.Is(err, core.ErrBusy):
		return exit{int(f.busyExit), err}
	}
	return err
}

func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{exitNotFound, err}
	}
	return exit{exitCannotRun, err}
}

// notify leaves alone the signals that pawl was started ignoring, as by nohup.
func notify(c chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// untilSignal returns a context that ends at the first of signals, or at stop.
// Once stop has returned, each signal is either its result or still to be read.
func untilSignal(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	var interrupted error
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case sig := <-signals:
			interrupted = exit{code: exitSignal + int(sig.(syscall.Signal))}
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, func() error {
		cancel()
		<-done
		return interrupted
	}
}
