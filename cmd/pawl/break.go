package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/pawl-go/pawl/core"
)

func newBreak(store *storeFlags) *cobra.Command {
	var (
		tokenText      string
		quoted, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "break KEY",
		Short: "Tell a key's holder that it has lost the lock",
		Long: `Tell a key's holder that it has lost the lock, and stop its renewal.

The key passes on when the holder unlocks or its lease ends, so a break lets no one
in beside it. Give the token that "pawl ls" showed, and the break does nothing if
the key has changed hands since. A key with several holders needs one.

The exit code is 1 if nothing was broken.`,
		Example: "  pawl break nightly-report\n  pawl break order/7 --token 1841923522345984000",
		Args:    argCount(1, 1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			key, token := args[0], int64(0)
			if quoted {
				if key, err = strconv.Unquote(key); err != nil {
					return errors.New("with --quoted, KEY must be as ls prints it, with its double quotes")
				}
			}
			if cmd.Flags().Changed("token") {
				if token, err = strconv.ParseInt(tokenText, 10, 64); err != nil || token < 1 {
					return errors.New("--token must be a positive number, as ls prints it")
				}
			}
			return store.observe(cmd.Context(), func(locks *core.Locker) error {
				holder, err := breakHold(cmd.Context(), locks, key, token)
				switch {
				case err != nil:
					return err
				case asJSON:
					return printJSON(cmd.OutOrStdout(), brokenJSON{key, holder.Holder, holder.Token})
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "broke %s, held by %s with token %d; it passes on at the holder's unlock, or when its lease ends\n",
					cell(key), cell(holder.Holder), holder.Token)
				return outputError(err)
			})
		},
	}
	cmd.Flags().StringVar(&tokenText, "token", "", "break only the hold with this `token`")
	cmd.Flags().BoolVar(&quoted, "quoted", false, "read KEY with quotes and escapes, as ls prints it")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

type brokenJSON struct {
	Key    string `json:"key"`
	Holder string `json:"holder"`
	Token  int64  `json:"token,string"`
}

// breakHold breaks the hold with token or, if that is 0, the key's only hold.
func breakHold(ctx context.Context, locks *core.Locker, key string, token int64) (holder core.EntryInfo, err error) {
	info, err := locks.Inspect(ctx, key)
	switch {
	case err != nil:
		return holder, err
	case token != 0: // the store decides, since it may not have listed this hold
	case len(info.Holders) == 0:
		return holder, exit{exitFailed, fmt.Errorf("%s is not held", cell(key))}
	case len(info.Holders) > 1:
		return holder, exit{exitFailed, fmt.Errorf("%s has %d holders: see them with pawl ls, and choose one with --token", cell(key), info.Holding)}
	default:
		token = info.Holders[0].Token
	}
	sameGrant := func(e core.EntryInfo) bool { return e.Token/core.TurnSize == token/core.TurnSize }
	if i := slices.IndexFunc(info.Holders, sameGrant); i >= 0 {
		holder = info.Holders[i]
	}
	holder.Token = token

	broken, err := locks.Break(ctx, key, token)
	if err == nil && !broken {
		err = exit{exitFailed, fmt.Errorf("%s is not held with token %d, so nothing was broken", cell(key), token)}
	}
	return holder, err
}
