package redisx

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

// scanCount is how many keys one SCAN examines.
const scanCount = 500

// Inspect implements [core.Store].
func (s *Store) Inspect(ctx context.Context, key string) (core.KeyInfo, error) {
	r, err := s.do(ctx, s.entryOp(opInspect, core.Entry{Key: key}))
	if err != nil {
		return core.KeyInfo{}, err
	}
	return keyInfo(key, r)
}

// List implements [core.Store].
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[core.KeyInfo, error] {
	return func(yield func(core.KeyInfo, error) bool) {
		if err := s.list(ctx, prefix, func(info core.KeyInfo) bool { return yield(info, nil) }); err != nil {
			yield(core.KeyInfo{}, err)
		}
	}
}

func (s *Store) list(ctx context.Context, prefix string, yield func(core.KeyInfo) bool) error {
	seen := make(map[string]bool) // SCAN may repeat a key
	for keys, err := range s.scan(ctx, prefix) {
		if err != nil {
			return err
		}
		infos, err := s.inspectUnseen(ctx, keys, seen)
		if err != nil {
			return err
		}
		for _, info := range infos {
			if !yield(info) {
				return nil
			}
		}
	}
	return nil
}

// scan gives, a page at a time, the Redis keys of the locks whose names start
// with prefix. It ends at the first error.
func (s *Store) scan(ctx context.Context, prefix string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		if s.life.Err() != nil {
			yield(nil, core.ErrClosed)
			return
		}
		primaries, err := promptly(ctx, func() ([]redis.UniversalClient, error) { return s.primaries(ctx) })
		if err != nil {
			yield(nil, err)
			return
		}
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				page, err := promptly(ctx, func() (*redis.ScanCmd, error) {
					cmd := primary.Scan(ctx, cursor, s.keys.lockPattern(prefix), scanCount)
					return cmd, cmd.Err()
				})
				var keys []string
				if err == nil {
					keys, cursor = page.Val()
				}
				if !yield(keys, err) || err != nil {
					return
				}
			}
		}
	}
}

// inspectUnseen describes the locks that are in use among the given Redis keys.
func (s *Store) inspectUnseen(ctx context.Context, keys []string, seen map[string]bool) ([]core.KeyInfo, error) {
	var ops []*op
	for _, key := range keys {
		if !seen[key] {
			seen[key] = true
			ops = append(ops, s.entryOp(opInspect, core.Entry{Key: s.keys.lockName(key)}))
		}
	}
	if err := s.doAll(ctx, ops); err != nil {
		return nil, err
	}
	infos := make([]core.KeyInfo, 0, len(ops))
	for _, o := range ops {
		info, err := keyInfo(s.keys.lockName(o.key), o.result)
		if err != nil {
			return nil, err
		}
		if info.Holding+info.Waiting > 0 {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

func keyInfo(key string, r result) (core.KeyInfo, error) {
	reply := reader{fields: r.fields}
	number := func() int64 { return next[int64](&reply) }
	info := core.KeyInfo{Key: key, Holding: int(number()), Waiting: int(number())}
	for len(reply.fields) > 0 {
		e := core.EntryInfo{
			Holder: next[string](&reply),
			Limit:  int(number()),
			Token:  number()*core.TurnSize + number(),
			Age:    time.Duration(number()) * time.Millisecond,
			Lease:  time.Duration(number()) * time.Millisecond,
			Queued: int(number()),
			Broken: number() == 1,
		}
		if e.Token != 0 {
			info.Holders = append(info.Holders, e)
		} else {
			info.Waiters = append(info.Waiters, e)
		}
	}
	if reply.bad {
		return core.KeyInfo{}, errReply
	}
	return info, nil
}

// primaries returns a client for each server that has some of the keys.
func (s *Store) primaries(ctx context.Context) ([]redis.UniversalClient, error) {
	if s.cluster == nil {
		return []redis.UniversalClient{s.client}, nil
	}
	var (
		mu      sync.Mutex
		clients []redis.UniversalClient
	)
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, client *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		clients = append(clients, client)
		return nil
	})
	return clients, err
}

// promptly returns when ctx ends, which a call through go-redis need not.
func promptly[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var (
		value, none T
		done        = make(chan error, 1)
	)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
