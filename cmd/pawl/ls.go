package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/pawl-go/pawl/core"
)

func newLs(store *storeFlags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls [PREFIX]",
		Aliases: []string{"list"},
		Short:   "List who holds each key, and who waits for it",
		Long: `List who holds each key that starts with PREFIX, and who waits for it, in order.

AGE is how long an entry has held or waited, LEASE how long it lasts unless it is
renewed, and QUEUED how many more callers wait behind it in the same process.
Keys and labels with spaces or unprintable bytes are quoted.`,
		Example: "  pawl ls order/\n  pawl ls --json | jq -r '.[] | select(.waiting > 10) | .key'",
		Args:    argCount(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return store.observe(cmd.Context(), func(locks *core.Locker) error {
				keys, err := list(cmd.Context(), locks, strings.Join(args, ""), time.Duration(store.timeout))
				switch {
				case err != nil:
					return err
				case asJSON:
					return printJSON(cmd.OutOrStdout(), mapSlice(keys, keyJSONOf))
				}
				return printKeys(cmd.OutOrStdout(), keys)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// list returns all the keys in order, or none. A long list may take any time, as
// long as the store is never silent for longer than timeout.
func list(ctx context.Context, locks *core.Locker, prefix string, timeout time.Duration) ([]core.KeyInfo, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(timeout, cancel)
	defer silence.Stop()

	var keys []core.KeyInfo
	for info, err := range locks.List(ctx, prefix) {
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("%w: it listed nothing for %v (see --timeout)", core.ErrUnavailable, timeout)
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, info)
		silence.Reset(timeout)
	}
	slices.SortFunc(keys, func(a, b core.KeyInfo) int { return strings.Compare(a.Key, b.Key) })
	return keys, nil
}

func printKeys(out io.Writer, keys []core.KeyInfo) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "KEY\tSTATE\tKIND\tHOLDER\tTOKEN\tAGE\tLEASE\tQUEUED")
	for _, info := range keys {
		printEntries(w, info.Key, "holds", info.Holders, info.Holding)
		printEntries(w, info.Key, "waits", info.Waiters, info.Waiting)
	}
	return outputError(w.Flush())
}

func printEntries(w io.Writer, key, state string, entries []core.EntryInfo, total int) {
	for _, e := range entries {
		state, kind, token := state, e.Kind(), "-"
		if e.Broken {
			state = "broken"
		}
		if n := permits(e); n > 0 {
			kind += "/" + strconv.Itoa(n)
		}
		if e.Token != 0 {
			token = strconv.FormatInt(e.Token, 10)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%v\t%v\t%d\n", cell(key), state, kind, cell(e.Holder), token, rounded(e.Age), rounded(e.Lease), e.Queued)
	}
	if more := total - len(entries); more > 0 {
		fmt.Fprintf(w, "%s\t%s\t-\t(%d more)\t-\t-\t-\t-\n", cell(key), state, more)
	}
}

// permits returns a semaphore's limit, and 0 for other kinds.
func permits(e core.EntryInfo) int {
	if e.Limit == 1 || e.Limit == core.Unlimited {
		return 0
	}
	return e.Limit
}

type keyJSON struct {
	Key     string      `json:"key"`
	Base64  []byte      `json:"key_base64,omitempty"` // for a key that JSON cannot spell
	Holding int         `json:"holding"`
	Waiting int         `json:"waiting"`
	Holders []entryJSON `json:"holders"`
	Waiters []entryJSON `json:"waiters"`
}

type entryJSON struct {
	Holder  string `json:"holder"`
	Kind    string `json:"kind"`
	Limit   int    `json:"limit,omitempty"`
	Token   int64  `json:"token,omitempty,string"`
	AgeMS   int64  `json:"age_ms"`
	LeaseMS int64  `json:"lease_ms"`
	Queued  int    `json:"queued"`
	Broken  bool   `json:"broken"`
}

func keyJSONOf(info core.KeyInfo) keyJSON {
	k := keyJSON{
		Key: info.Key, Holding: info.Holding, Waiting: info.Waiting,
		Holders: mapSlice(info.Holders, entryJSONOf), Waiters: mapSlice(info.Waiters, entryJSONOf),
	}
	if !utf8.ValidString(info.Key) {
		k.Base64 = []byte(info.Key)
	}
	return k
}

func entryJSONOf(e core.EntryInfo) entryJSON {
	return entryJSON{
		Holder: e.Holder, Kind: e.Kind(), Limit: permits(e), Token: e.Token,
		AgeMS: e.Age.Milliseconds(), LeaseMS: e.Lease.Milliseconds(), Queued: e.Queued, Broken: e.Broken,
	}
}

// mapSlice never returns nil, which JSON would print as null.
func mapSlice[From, To any](from []From, convert func(From) To) []To {
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = convert(v)
	}
	return to
}
