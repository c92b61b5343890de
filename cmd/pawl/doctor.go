package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/storeurl"
)

// slowRoundTrip is where a hand-over starts to cost more than short work does.
const slowRoundTrip = 20 * time.Millisecond

type status string

const (
	statusOK   status = "ok"
	statusWarn status = "warn" // locks work, with a risk or a cost
	statusFail status = "fail" // locks do not work, or are not safe
)

// A finding is the result of one check of one server, or of the whole store.
type finding struct {
	Server string `json:"server"`
	Check  string `json:"check"`
	Status status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"` // set unless the status is ok
}

func ok(check, detail string) finding {
	return finding{Check: check, Status: statusOK, Detail: detail}
}

func warn(check, detail, fix string) finding {
	return finding{Check: check, Status: statusWarn, Detail: detail, Fix: fix}
}

func fail(check, detail, fix string) finding {
	return finding{Check: check, Status: statusFail, Detail: detail, Fix: fix}
}

const connection = "connection"

func unreachable(err error) finding {
	return fail(connection, err.Error(), "check that the server is up, and the URL's address, credentials and TLS")
}

func about(server string, findings ...finding) []finding {
	for i := range findings {
		findings[i].Server = server
	}
	return findings
}

func newDoctor(store *storeFlags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that a store is fit to keep locks, and say how to fix it",
		Long: `Check that a store is fit to keep locks, and say how to fix what is not.

On Redis it checks each primary's eviction policy, persistence, replicas, ACL rights,
latency and clock. On every store it takes and releases a lock of its own. Run it
with the URL that your programs use, from where they run. It changes no setting.

The exit code is 1 if a check failed, and 69 if no server answered. Warnings leave it 0.`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			u, err := store.url()
			if err != nil {
				return err
			}
			findings, err := examine(cmd.Context(), store, u)
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), findings)
			} else {
				printFindings(cmd.OutOrStdout(), findings)
			}
			if err != nil {
				return err
			}
			return verdict(findings)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func examine(ctx context.Context, store *storeFlags, u *storeurl.URL) ([]finding, error) {
	if u.Kind == storeurl.Etcd || u.Kind == storeurl.ZooKeeper {
		return about(u.String(), examineEnsemble(ctx, store, u)...), nil
	}
	findings, err := examineRedis(ctx, u, time.Duration(store.timeout))
	if err != nil || !answered(findings) {
		return findings, err
	}
	lenient := *u
	lenient.AllowEviction = true // it has its own finding
	locks, closeAll, err := store.open(ctx, &lenient)
	if err == nil {
		defer closeAll() //nolint:errcheck // the process is about to end
		err = tryLock(ctx, locks, u, store.timeout)
	}
	return append(findings, about(u.String(), checkLock(err))...), nil
}

// examineEnsemble has little to check: etcd and ZooKeeper evict nothing, write
// to a majority's disks, and take tokens from no clock.
func examineEnsemble(ctx context.Context, store *storeFlags, u *storeurl.URL) []finding {
	locks, closeAll, err := store.open(ctx, u)
	if err != nil {
		return []finding{unreachable(err)}
	}
	defer closeAll() //nolint:errcheck // the process is about to end

	replicas := ok("replicas", fmt.Sprintf("the URL names %d servers", len(u.Addrs)))
	if len(u.Addrs) < 3 {
		replicas = warn("replicas", "the URL names fewer than 3 servers, so one failure can stop all locks",
			"run 3 or 5 servers and name them all, unless this address leads to several")
	}
	latency := checkLatency(func() error {
		_, err := locks.Inspect(ctx, "pawl-doctor")
		return err
	})
	return []finding{replicas, latency, checkLock(tryLock(ctx, locks, u, store.timeout))}
}

// tryLock takes a key that no one else wants. It waits only for a store that has
// paused its grants.
func tryLock(ctx context.Context, locks *core.Locker, u *storeurl.URL, wait duration) error {
	nothing := func(context.Context) error { return nil }
	return locks.Do(ctx, core.Key("pawl-doctor/"+rand.Text()), nothing, core.Wait(time.Duration(wait)), core.TTL(u.TTL()))
}

func checkLock(err error) finding {
	if err != nil {
		return fail("lock", err.Error(), "mend what the message or another finding names; the user must be able to write under the prefix")
	}
	return ok("lock", "took and released a lock")
}

func checkLatency(roundTrip func() error) finding {
	times := make([]time.Duration, 9)
	for i := range times {
		began := time.Now()
		if err := roundTrip(); err != nil {
			return warn("latency", "unknown: "+err.Error(), "mend what the message names")
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	median := times[len(times)/2]
	detail := fmt.Sprintf("a round trip takes %v, and the slowest of %d took %v", rounded(median), len(times), rounded(slices.Max(times)))
	if median > slowRoundTrip {
		return warn("latency", detail, "move the store closer to its clients, or find what loads it; keep each TTL above 20 round trips")
	}
	return ok("latency", detail)
}

func answered(findings []finding) bool {
	return slices.ContainsFunc(findings, func(f finding) bool { return f.Check != connection })
}

func verdict(findings []finding) error {
	switch {
	case !answered(findings):
		return exit{code: exitUnavailable}
	case slices.ContainsFunc(findings, func(f finding) bool { return f.Status == statusFail }):
		return exit{code: exitFailed}
	}
	return nil
}

func printFindings(w io.Writer, findings []finding) {
	for i, f := range findings {
		if i == 0 || f.Server != findings[i-1].Server {
			fmt.Fprintln(w, printable(f.Server))
		}
		fmt.Fprintf(w, "  %-4s  %-11s  %s\n", f.Status, f.Check, printable(f.Detail))
		if f.Fix != "" {
			fmt.Fprintf(w, "  %17s  %s\n", "fix:", printable(f.Fix))
		}
	}
}
