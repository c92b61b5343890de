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

type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestEachTickIsPrintedByOneReplica(t *testing.T) {
	addr, out := rig.StartRedis(t).Addr, make(lines, 1000)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	replicas, ctx := errgroup.WithContext(ctx)
	for range 3 {
		replicas.Go(func() error { return run(ctx, addr, "@every 1s", out) })
	}
	for seen := map[string]bool{}; len(seen) < 2 && ctx.Err() == nil; {
		select {
		case line := <-out:
			tick, _, _ := strings.Cut(line, " ")
			if seen[tick] {
				t.Errorf("%s ran twice", tick)
			}
			seen[tick] = true
		case <-ctx.Done():
		}
	}
	stop()
	if err := replicas.Wait(); err != nil {
		t.Fatal(err)
	}
}
