package memstore

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/pawl-go/pawl/core"
)

func (p *peer) Inspect(_ context.Context, key string) (core.KeyInfo, error) {
	p.mu.Lock()
	defer p.unlock()
	if err := p.usable(); err != nil {
		return core.KeyInfo{}, err
	}
	info := core.KeyInfo{Key: key}
	if q := p.queues[key]; q != nil {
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

func (p *peer) List(ctx context.Context, prefix string) iter.Seq2[core.KeyInfo, error] {
	return func(yield func(core.KeyInfo, error) bool) {
		keys, err := p.keys(prefix)
		for i := 0; err == nil && i < len(keys); i++ {
			var info core.KeyInfo
			if info, err = p.Inspect(ctx, keys[i]); err == nil {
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

func (p *peer) keys(prefix string) ([]string, error) {
	p.mu.Lock()
	defer p.unlock()
	var keys []string
	for key := range p.queues {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys, p.usable()
}

func (p *peer) Break(_ context.Context, key string, token int64) (bool, error) {
	p.mu.Lock()
	defer p.unlock()
	q := p.queues[key]
	if err := p.usable(); err != nil || q == nil {
		return false, err
	}
	for e := range q.holders.all() {
		if e.Grant == token/core.TurnSize && int64(e.Place) <= token%core.TurnSize {
			e.broken = true
			p.push(e, core.Notice{Err: core.ErrBroken})
			return true, nil
		}
	}
	return false, nil
}
