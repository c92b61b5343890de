package main

import (
	"context"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type writerFunc func(line string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestEachInvoiceIsPaidOnce(t *testing.T) {
	addr, printed := rig.StartRedis(t).Addr, make(chan string, 1000)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	replicas, ctx := errgroup.WithContext(ctx)
	for range 3 {
		replicas.Go(func() error { return run(ctx, addr, "@every 1s", writerFunc(func(line string) { printed <- line })) })
	}
	go func() {
		if err := replicas.Wait(); err != nil {
			t.Error(err)
		}
		close(printed)
	}()

	counts := map[string]int{}
	for line := range printed {
		if counts[line]++; counts[line] > 1 && strings.HasPrefix(line, "paid") {
			t.Errorf("twice %s", line)
		}
		if len(counts) == 5 { // four invoices and the statement
			stop()
		}
	}
}
