package redisx

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
)

const (
	// quietTime is how long a subscription may be silent before it is pinged,
	// and then before it is given up.
	quietTime        = 2 * time.Second
	resubscribeDelay = 50 * time.Millisecond
	forbiddenDelay   = 30 * time.Second
)

// listen keeps this Store's channels subscribed until Close. Waiters poll while
// any is not.
func (s *Store) listen() {
	for delay := resubscribeDelay; ; delay = min(2*delay, quietTime/4) {
		err := s.receiveAll()
		if s.subscribed.Swap(false) {
			delay = resubscribeDelay
			s.notifyAll(nil, core.Notice{})
		}
		if forbidden(err) {
			delay = forbiddenDelay
		} else if s.cluster != nil && s.life.Err() == nil {
			s.cluster.ReloadState(s.life)
		}
		select {
		case <-s.life.Done():
			return
		case <-time.After(delay):
		}
	}
}

// receiveAll listens to each zone on its own primary, until a subscription fails
// or a zone moves. Any node of a cluster would pass the messages on, but by way
// of the cluster's bus, which can hold one back for 40 ms.
func (s *Store) receiveAll() error {
	channels, err := s.channelsByNode()
	if err != nil {
		return err
	}
	var pending atomic.Int64
	pending.Store(int64(len(s.zones)))
	confirmed := func() {
		if pending.Add(-1) == 0 {
			s.subscribed.Store(true)
			s.notifyAll(nil, core.Notice{}) // for what was missed in the gap
		}
	}

	group, ctx := errgroup.WithContext(s.life)
	for n, names := range channels {
		group.Go(func() error { return s.receive(ctx, n.client, names, confirmed) })
	}
	for s.cluster != nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(quietTime):
			if now, _ := s.channelsByNode(); !maps.EqualFunc(now, channels, slices.Equal) {
				group.Go(func() error { return errors.New("a zone has moved") })
			}
		}
	}
	return group.Wait()
}

func (s *Store) channelsByNode() (map[*node][]string, error) {
	channels := make(map[*node][]string)
	for shard, z := range s.zones {
		n, err := s.nodeFor(s.life, z)
		if err != nil {
			return nil, err
		}
		channels[n] = append(channels[n], s.keys.key(shard, kindWake, s.process))
	}
	return channels, nil
}

// receive runs one subscription. It reads for itself because go-redis's channels
// hide a refusal, and do not notice a connection that has gone silent.
func (s *Store) receive(ctx context.Context, client redis.UniversalClient, channels []string, confirmed func()) error {
	sub := client.Subscribe(ctx, channels...)
	closeSub := func() { _ = sub.Close() } // interrupts the read
	defer closeSub()
	defer context.AfterFunc(ctx, closeSub)()

	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(ctx, quietTime)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && !pinged:
			pinged = true
			if err := sub.Ping(ctx); err != nil {
				return err
			}
			continue
		case err != nil && (!pinged || !forbidden(err)): // a refused ping is an answer too
			return err
		}
		pinged = false
		switch m := received.(type) {
		case *redis.Subscription:
			confirmed()
		case *redis.Message:
			s.dispatch(m.Payload)
		}
	}
}

// dispatch passes on the message "id grant", in which a grant of 0 means "ask".
func (s *Store) dispatch(message string) {
	idText, grantText, _ := strings.Cut(message, " ")
	id, _ := strconv.ParseUint(idText, 10, 64) // no entry has the id 0
	grant, _ := strconv.ParseInt(grantText, 10, 64)
	if s.voter != nil {
		s.voter.news(News{Entry: id, Free: grant != 0})
		return
	}
	s.mu.Lock()
	w, ok := s.watchers[id]
	s.mu.Unlock()
	if !ok {
		return
	}
	if s.replicated.Load() {
		grant = 0 // it counts once a renewal has been acknowledged
	}
	w.zone.sawGrant(grant)
	w.notify(core.Notice{Grant: grant})
}
