package zkstore_test

import (
	"context"
	"crypto/tls"
	"log"
	"os"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/zkstore"
)

func Example() {
	if err := settle(context.Background()); err != nil {
		log.Print(err)
	}
}

func settle(ctx context.Context) error {
	store, err := zkstore.New(ctx, []string{"zk-1:2281", "zk-2:2281", "zk-3:2281"},
		zkstore.Prefix("/payments/locks"),
		zkstore.TLS(&tls.Config{}),
		zkstore.Digest("payments", os.Getenv("ZK_PASSWORD")),
	)
	if err != nil {
		return err
	}
	defer store.Close()
	locks := core.New(store)

	return locks.Lead(ctx, "settlement", func(ctx context.Context) error {
		log.Print("leading")
		<-ctx.Done()
		return nil
	})
}
