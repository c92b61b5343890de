package etcdstore_test

import (
	"context"
	"crypto/tls"
	"log"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/etcdstore"
)

func Example() {
	if err := pay(context.Background()); err != nil {
		log.Print(err)
	}
}

func pay(ctx context.Context) error {
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{"etcd-1:2379", "etcd-2:2379", "etcd-3:2379"},
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		TLS:                  &tls.Config{},
		Username:             "payments",
		Password:             os.Getenv("ETCD_PASSWORD"),
	})
	if err != nil {
		return err
	}
	defer client.Close()

	store, err := etcdstore.New(ctx, client, etcdstore.Prefix("/payments/locks"))
	if err != nil {
		return err
	}
	defer store.Close()
	locks := core.New(store)

	return locks.Do(ctx, core.Key("order/42"), func(ctx context.Context) error {
		token, _ := core.Token(ctx, "order/42")
		log.Print("paying under token ", token)
		return nil
	})
}
