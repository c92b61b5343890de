package memstore

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/pawl-go/pawl/core"
)

// Inspect implements [core.Store].
func (s *Store) Inspect(_ context.Context, key string) (core.KeyInfo, error) {
	s.mu.Lock()
	defer s.unlock()
	if err := s.usable(); err != nil {
		return core.KeyInfo{}, err
	}
	info := core.KeyInfo{Key: key}
	if q := s.queues[key]; q != nil {
		info.Holders, info.Holding = describe(&q.holders), q.holders.len
		info.Waiters, info.Waiting = describe(&q.waiters), q.waiters.len
	}
	return info, nil
}

func describe(entries *entryList) []core.EntryInfo {
	var infos []core.EntryInfo
	for e := range entries.all() {
		if len(infos) == core.MaxListed {
			break
		}
		infos = append(infos, core.EntryInfo{
			Holder: e.Holder,
			Limit:  e.Limit,
			Token:  e.Grant*core.TurnSize + int64(e.Place),
			Age:    time.Since(e.since),
			Lease:  max(time.Until(e.expires), 0),
			Queued: e.Queued,
			Broken: e.broken,
		})
	}
	return infos
}

// List implements [core.Store].
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[core.KeyInfo, error] {
	return func(yield func(core.KeyInfo, error) bool) {
		keys, err := s.keys(prefix)
		for i := 0; err == nil && i < len(keys); i++ {
			var info core.KeyInfo
			if info, err = s.Inspect(ctx, keys[i]); err == nil {
				err = ctx.Err()
			}
			if err == nil && info.Holding+info.Waiting > 0 && !yield(info, nil) {
				return
			}
		}
		if err != nil {
			yield(core.KeyInfo{}, err)
		}
	}
}

func (s *Store) keys(prefix string) ([]string, error) {
	s.mu.Lock()
	defer s.unlock()
	var keys []string
	for key := range s.queues {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys, s.usable()
}

// Break implements [core.Store].
func (s *Store) Break(_ context.Context, key string, token int64) (bool, error) {
	s.mu.Lock()
	defer s.unlock()
	q := s.queues[key]
	if err := s.usable(); err != nil || q == nil {
		return false, err
	}
	for e := range q.holders.all() {
		if e.Grant == token/core.TurnSize && int64(e.Place) <= token%core.TurnSize {
			e.broken = true
			s.push(e, core.Notice{Err: core.ErrBroken})
			return true, nil
		}
	}
	return false, nil
}
