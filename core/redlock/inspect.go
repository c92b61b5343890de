package redlock

import (
	"context"
	"iter"
	"sync"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/redisx"
)

// Inspect implements [core.Store]. It lists no waiters.
func (s *store) Inspect(ctx context.Context, key string) (core.KeyInfo, error) {
	if s.closed.Load() {
		return core.KeyInfo{}, core.ErrClosed
	}
	return s.startInspection(key)(ctx)
}

// startInspection asks the servers, and returns a function that awaits them.
func (s *store) startInspection(key string) func(context.Context) (core.KeyInfo, error) {
	views, p := make([]core.EntryInfo, s.size), s.newPoll(patient)
	p.settled = func(t tally) bool {
		_, count := commonest(views, t.votes[yes])
		return max(count, t.count(no)) >= s.quorum
	}
	finish := p.send(s.panel.LockRequest(redisx.Inspect, core.Entry{Key: key}, redisx.Attempt{}), func(server int, a redisx.Answer) {
		v := voteOf(a)
		if views[server] = a.Holder(); v == yes && views[server].Token == 0 {
			v = no
		}
		p.answered(server, v, a.Err)
	})
	return func(ctx context.Context) (core.KeyInfo, error) {
		defer finish()
		t, err := p.await(ctx)
		if err != nil {
			return core.KeyInfo{}, err
		}
		info := core.KeyInfo{Key: key}
		if holder, count := commonest(views, t.votes[yes]); s.mayBeMajority(count, t) {
			info.Holders, info.Holding = []core.EntryInfo{holder}, 1
		}
		return info, nil
	}
}

// mayBeMajority reports whether count servers, with those not heard, are one.
func (s *store) mayBeMajority(count int, t tally) bool {
	return count+t.pending.len()+t.count(failed) >= s.quorum
}

// commonest merges the views of the grant that most of the given servers have.
func commonest(views []core.EntryInfo, among servers) (holder core.EntryInfo, most int) {
	for i := range among.each {
		merged, count := views[i], 0
		for j := range among.each {
			if view := views[j]; view.Token/core.TurnSize == merged.Token/core.TurnSize {
				count++
				if view.Lease > merged.Lease {
					merged.Lease, merged.Queued = view.Lease, view.Queued
				}
				merged.Token, merged.Age = max(merged.Token, view.Token), max(merged.Age, view.Age)
				merged.Broken = merged.Broken || view.Broken
			}
		}
		if count > most {
			holder, most = merged, count
		}
	}
	return holder, most
}

// Break implements [core.Store].
func (s *store) Break(ctx context.Context, key string, token int64) (bool, error) {
	// The break's own answers cannot show that a majority had the hold: the first
	// server to take it tells the holder, whose release may reach the rest first.
	target := core.Entry{Key: key, Grant: token / core.TurnSize, Place: int(token % core.TurnSize)}
	info, err := s.Inspect(ctx, key)
	if err != nil || info.Holding == 0 {
		return false, err
	}
	if held := info.Holders[0].Token; held/core.TurnSize != target.Grant || held > token {
		return false, nil
	}
	p := s.newPoll(patient)
	p.settled = func(t tally) bool { return t.count(yes) >= s.quorum }
	t, err := p.ask(ctx, s.panel.LockRequest(redisx.Break, target, redisx.Attempt{}), func(server int, a redisx.Answer) {
		p.answered(server, voteOf(a), a.Err)
	})
	return err == nil && t.count(yes) > 0, err
}

// List implements [core.Store].
func (s *store) List(ctx context.Context, prefix string) iter.Seq2[core.KeyInfo, error] {
	return func(yield func(core.KeyInfo, error) bool) {
		if err := s.list(ctx, prefix, func(info core.KeyInfo) bool { return yield(info, nil) }); err != nil {
			yield(core.KeyInfo{}, err)
		}
	}
}

// list scans all the servers at once. Any majority has every hold between them,
// so it ends when one has been read through.
func (s *store) list(ctx context.Context, prefix string, yield func(core.KeyInfo) bool) error {
	if s.closed.Load() {
		return core.ErrClosed
	}
	var scans sync.WaitGroup
	defer scans.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	pages, outcome, p := make(chan []string), make(chan error, 1), s.newPoll(core.Forever)
	for i, voter := range s.panel.Voters {
		scans.Go(func() {
			for keys, err := range voter.Keys(ctx, prefix) {
				if ctx.Err() != nil {
					return
				}
				if err != nil {
					p.cast(i, failed, err)
					return
				}
				select {
				case pages <- keys:
				case <-ctx.Done():
					return
				}
			}
			p.cast(i, yes, nil)
		})
	}
	scans.Go(func() {
		_, err := p.await(ctx)
		outcome <- err
	})

	for seen := make(map[string]bool); ; {
		select {
		case err := <-outcome:
			return err
		case keys := <-pages:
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
	}
}

// inspectUnseen describes those of the keys that are held.
func (s *store) inspectUnseen(ctx context.Context, keys []string, seen map[string]bool) (held []core.KeyInfo, err error) {
	var inspections []func(context.Context) (core.KeyInfo, error)
	for _, key := range keys {
		if !seen[key] {
			seen[key] = true
			inspections = append(inspections, s.startInspection(key))
		}
	}
	for _, await := range inspections {
		if info, failure := await(ctx); failure != nil {
			err = failure
		} else if info.Holding > 0 {
			held = append(held, info)
		}
	}
	return held, err
}
