// Pawl runs commands under a distributed lock, and shows, breaks and checks the
// locks of a store. Run "pawl help", or see docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/storeurl"
)

// Exit codes, from sysexits.h and the shell.
const (
	exitFailed      = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

func main() {
	logging.Disable() // what go-redis would print comes back as errors
	err := newRoot().Execute()
	if err != nil && err.Error() != "" {
		fmt.Fprintln(os.Stderr, errorLine(err))
	}
	os.Exit(exitCode(err))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "pawl",
		Short: "Run commands under distributed locks, and see, break and check those locks",
		Long: `Pawl runs commands under distributed locks, and sees, breaks and checks those locks.

The store is a URL, from --store or PAWL_STORE. Prefer the variable if the URL has
a password, since other users can read a command line.

  redis://[user:password@]host[:port][/db]    one Redis or Valkey; rediss:// for TLS
  redis+sentinel://host,host,host/primary     Redis behind Sentinel
  redis+cluster://host,host                   Redis Cluster
  redlock://host,host,host                    independent Redis servers
  etcd://host,host,host[/prefix]
  zk://host,host,host[/prefix]                ZooKeeper

Options follow as parameters, as in redis://cache?prefix=shop&acks=1. The prefix
must be the one that your programs use.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	store := &storeFlags{timeout: duration(10 * time.Second)}
	// PAWL_STORE is not the flag's default, which the help would print.
	root.PersistentFlags().StringVar(&store.raw, "store", "", "the store's `URL` (default $PAWL_STORE)")
	root.PersistentFlags().Var(&store.timeout, "timeout", "how long the store may take to connect or to answer")
	root.AddCommand(newRun(store), newLs(store), newBreak(store), newDoctor(store))
	root.AddCommand(platformCommands()...)
	return root
}

type storeFlags struct {
	raw     string
	timeout duration
}

func (f *storeFlags) url() (*storeurl.URL, error) {
	raw := f.raw
	if raw == "" {
		raw = os.Getenv("PAWL_STORE")
	}
	if raw == "" {
		return nil, errors.New("no store: give --store or set PAWL_STORE, as in redis://localhost")
	}
	u, err := storeurl.Parse(raw)
	if err == nil && u.Kind == storeurl.Memory {
		return nil, errors.New("memory:// is private to one process, so it would keep no other command out")
	}
	return u, err
}

func (f *storeFlags) open(ctx context.Context, u *storeurl.URL) (*core.Locker, func() error, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(f.timeout))
	defer cancel()
	store, closeAll, err := u.Open(ctx)
	if err != nil {
		return nil, nil, err
	}
	return core.New(store), closeAll, nil
}

// observe calls fn with a Locker from which no work is run, so a server that may
// evict is no reason to refuse.
func (f *storeFlags) observe(ctx context.Context, fn func(*core.Locker) error) error {
	u, err := f.url()
	if err != nil {
		return err
	}
	u.AllowEviction = true
	locks, closeAll, err := f.open(ctx, u)
	if err != nil {
		return err
	}
	defer closeAll() //nolint:errcheck // the process is about to end
	return fn(locks)
}

// An exit is an outcome with a code of its own. Without an err it is silent.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func exitCode(err error) int {
	e, chosen := errors.AsType[exit](err)
	switch {
	case err == nil:
		return 0
	case chosen:
		return e.code
	case errors.Is(err, core.ErrUnavailable):
		return exitUnavailable
	}
	return exitUsage
}
