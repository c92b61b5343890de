// Transfer runs two replicas of a gRPC bank that lock both accounts of each
// transfer, and a ledger service that fences its database with their tokens.
//
//	go run ./examples/transfer [-store redis://localhost:6379]
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/examples/transfer/bankpb"
	"github.com/pawl-go/pawl/internal/storeurl"
)

// retryPolicy has gRPC repeat a busy call, after the delay that the server names.
const retryPolicy = `{"methodConfig": [{
	"name": [{"service": "bank.Bank"}],
	"retryPolicy": {
		"maxAttempts": 5, "initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2,
		"retryableStatusCodes": ["ABORTED"]
	}
}]}`

func main() {
	url := flag.String("store", "memory://", "the URL of the lock store")
	flag.Parse()
	if err := run(context.Background(), *url, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, out io.Writer) error {
	store, closeStore, err := storeurl.Open(ctx, url)
	if err != nil {
		return err
	}
	defer closeStore() //nolint:errcheck // the program is ending
	db, err := openBooks(ctx)
	if err != nil {
		return err
	}
	defer db.Close()

	key := secret(rand.Text())
	conn, stop, err := serve(ctx, newLedgerServer(db, key), key.dialOptions()...)
	if err != nil {
		return err
	}
	defer stop()
	ledger := bankpb.NewLedgerClient(conn)

	var banks [2]bankpb.BankClient
	for i := range banks {
		conn, stop, err := serve(ctx, newBankServer(core.New(store), ledger), grpc.WithDefaultServiceConfig(retryPolicy))
		if err != nil {
			return err
		}
		defer stop()
		banks[i] = bankpb.NewBankClient(conn)
	}

	// This context stands for a replica that was paused while it held the key.
	var stale context.Context
	err = core.New(store).Do(ctx, accounts("ada"), func(held context.Context) error {
		stale = core.WithTokens(ctx, core.Tokens(held))
		return nil
	})
	if err != nil {
		return err
	}
	if err := trade(ctx, banks); err != nil {
		return err
	}
	_, err = ledger.Write(stale, &bankpb.Balances{Cents: map[string]int64{"ada": 0}})
	if status.Code(err) != codes.FailedPrecondition {
		return fmt.Errorf("a write with an old token was not fenced off: %w", err)
	}
	last, err := banks[0].Transfer(ctx, &bankpb.TransferRequest{From: "ada", To: "bob", Cents: 1})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "the ledger refused a write with an old token\nafter 41 transfers: %v\n", last.GetCents())
	return err
}

// trade sends money both ways at once, through both replicas. Locking one
// account and then the other would deadlock.
func trade(ctx context.Context, banks [2]bankpb.BankClient) error {
	var calls errgroup.Group
	calls.SetLimit(8)
	for i := range 20 {
		for _, req := range []*bankpb.TransferRequest{{From: "ada", To: "bob", Cents: 30}, {From: "bob", To: "ada", Cents: 10}} {
			calls.Go(func() error {
				_, err := banks[i%2].Transfer(ctx, req)
				return err
			})
		}
	}
	return calls.Wait()
}

// serve starts server on loopback, and connects to it.
func serve(ctx context.Context, server *grpc.Server, opts ...grpc.DialOption) (conn *grpc.ClientConn, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	go server.Serve(listener) //nolint:errcheck // a failure shows in the calls
	conn, err = grpc.NewClient(listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		server.Stop()
		return nil, nil, err
	}
	return conn, func() {
		_ = conn.Close()
		server.GracefulStop()
	}, nil
}
