package main

import (
	"context"
	"crypto/subtle"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	_ "modernc.org/sqlite"

	"github.com/pawl-go/pawl/examples/transfer/bankpb"
	"github.com/pawl-go/pawl/grpclock"
	"github.com/pawl-go/pawl/sqlfence"
)

// A secret is how the ledger knows the bank. Across a network, use mutual TLS
// and grpclock.PeerNamed.
type secret string

func (s secret) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(s)}, nil
}

func (secret) RequireTransportSecurity() bool { return false }

func (s secret) presented(ctx context.Context) bool {
	values := metadata.ValueFromIncomingContext(ctx, "authorization")
	return len(values) == 1 && subtle.ConstantTimeCompare([]byte(values[0]), []byte(s)) == 1
}

func (s secret) dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithPerRPCCredentials(s),
		grpc.WithChainUnaryInterceptor(grpclock.UnaryClientInterceptor()),
	}
}

func openBooks(ctx context.Context) (*sql.DB, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would be a database of its own
	_, err = db.ExecContext(ctx, `CREATE TABLE accounts (name TEXT PRIMARY KEY, cents INTEGER NOT NULL);
		INSERT INTO accounts VALUES ('ada', 1000), ('bob', 1000)`)
	if err = errors.Join(err, sqlfence.New(db, sqlfence.SQLite).Migrate(ctx)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func newLedgerServer(db *sql.DB, bank secret) *grpc.Server {
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(grpclock.UnaryTokenInterceptor(bank.presented)))
	bankpb.RegisterLedgerServer(server, ledger{guard: sqlfence.New(db, sqlfence.SQLite)})
	return server
}

type ledger struct {
	bankpb.UnimplementedLedgerServer
	guard *sqlfence.Guard
}

// Read is fenced too, so that an old holder cannot write after it.
func (l ledger) Read(ctx context.Context, req *bankpb.Accounts) (*bankpb.Balances, error) {
	found := make(map[string]int64)
	err := l.each(ctx, req.GetNames(), func(ctx context.Context, tx *sql.Tx, name string) error {
		var cents int64
		err := tx.QueryRowContext(ctx, `SELECT cents FROM accounts WHERE name = ?`, name).Scan(&cents)
		found[name] = cents
		return err
	})
	return &bankpb.Balances{Cents: found}, err
}

func (l ledger) Write(ctx context.Context, req *bankpb.Balances) (*bankpb.Balances, error) {
	return req, l.each(ctx, slices.Collect(maps.Keys(req.GetCents())), func(ctx context.Context, tx *sql.Tx, name string) error {
		_, err := tx.ExecContext(ctx, `UPDATE accounts SET cents = ? WHERE name = ?`, req.GetCents()[name], name)
		return err
	})
}

// each runs step for each account, in one transaction under the caller's tokens.
func (l ledger) each(ctx context.Context, names []string, step func(context.Context, *sql.Tx, string) error) error {
	err := l.guard.Tx(ctx, accounts(names...), func(ctx context.Context, tx *sql.Tx) error {
		for _, name := range names {
			if err := step(ctx, tx, name); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case errors.Is(err, sqlfence.ErrStale):
		return status.Error(codes.FailedPrecondition, err.Error())
	case errors.Is(err, sqlfence.ErrNoToken):
		return status.Error(codes.PermissionDenied, err.Error())
	case errors.Is(err, sql.ErrNoRows):
		return status.Error(codes.NotFound, "no such account")
	}
	return err
}
