package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/internal/rig"
)

var redisServer = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "doomed" {
		log.Fatal(doomedWorker(os.Args[2], os.Args[3], os.Args[4]))
	}
	goleak.VerifyTestMain(rig.Main(m))
}

// doomedWorker saves some orders and then hangs, waiting to be killed: with some
// tasks just before their commit, and others between it and the mark.
func doomedWorker(name, addr, file string) error {
	s, err := openSale(context.Background(), name, addr, file)
	if err != nil {
		return err
	}
	var count atomic.Int64
	if _, err := s.startWorker(func(ctx context.Context, o order) error {
		n := count.Add(1)
		if n <= 20 || n%2 == 0 {
			if err := s.save(ctx, o); err != nil || n <= 20 {
				return err
			}
		}
		fmt.Println("hanging")
		select {}
	}); err != nil {
		return err
	}
	select {}
}

func open(t *testing.T, name, file string) *sale {
	t.Helper()
	s, err := openSale(t.Context(), name, redisServer(t).Addr, file)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	return s
}

func TestNothingIsOversoldOrLostWhenAWorkerIsKilled(t *testing.T) {
	const stock, buyers = 101, 160
	name, file := fmt.Sprint("sale", time.Now().UnixNano()), filepath.Join(t.TempDir(), "sale.db")
	shops := []*sale{open(t, name, file), open(t, name, file)}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	doomed := rig.StartProcess(t, func() error { return nil }, self, "doomed", name, redisServer(t).Addr, file)

	// Both shops warm the stock, and every buyer tries both.
	var selling errgroup.Group
	for _, shop := range shops {
		selling.Go(func() error { return shop.sell(t.Context(), stock, buyers) })
	}
	if err := selling.Wait(); err != nil {
		t.Fatal(err)
	}
	rig.Await(t, "the worker to be midway", func() error {
		if output := doomed.Log(); strings.Count(output, "hanging") < 4 {
			return errors.New(output)
		}
		return nil
	})
	doomed.Kill()

	s := shops[0]
	server, err := s.startWorker(s.save)
	if err != nil {
		t.Fatal(err)
	}
	defer server.Shutdown()
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	promised, err := s.settle(ctx)
	if err != nil {
		t.Fatal(err)
	}
	var orders, lowest, highest int
	if err := s.db.QueryRow(`SELECT count(*), min(unit), max(unit) FROM orders`).Scan(&orders, &lowest, &highest); err != nil {
		t.Fatal(err)
	}
	if promised != stock || orders != stock || lowest != 0 || highest != stock-1 {
		t.Errorf("%d promised and %d saved, of units %d to %d; the stock is %d", promised, orders, lowest, highest, stock)
	}
}

func TestStockThatRedisLostIsNotSoldAgain(t *testing.T) {
	s := open(t, fmt.Sprint("sale", time.Now().UnixNano()), filepath.Join(t.TempDir(), "a ?#% b.db"))
	if err := s.sell(t.Context(), 3, 3); err != nil {
		t.Fatal(err)
	}
	for segment := range segments {
		left, buyers := s.segmentKeys(segment)
		redisServer(t).Do("DEL", left, buyers)
	}
	if err := s.sell(t.Context(), 3, 3); err == nil || !strings.Contains(err.Error(), "not in Redis") {
		t.Errorf("selling again gave %v, want a refusal", err)
	}
}
