package redisx

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

const (
	// quietTime is how long a subscription may be silent before it is pinged,
	// and then before it is given up.
	quietTime        = 2 * time.Second
	resubscribeDelay = 50 * time.Millisecond
	forbiddenDelay   = 30 * time.Second
)

// listen keeps a subscription to this Store's channel until Close. Waiters poll
// while there is none.
func (s *Store) listen() {
	for delay := resubscribeDelay; ; delay = min(2*delay, quietTime/4) {
		err := s.receive()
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

// receive runs one subscription. It reads for itself because go-redis's channels
// hide a refusal, and do not notice a connection that has gone silent.
func (s *Store) receive() error {
	sub := s.client.Subscribe(s.life, s.keys.channel(s.process))
	closeSub := func() { _ = sub.Close() } // interrupts the read
	defer closeSub()
	defer context.AfterFunc(s.life, closeSub)()

	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(s.life, quietTime)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && !pinged:
			pinged = true
			if err := sub.Ping(s.life); err != nil {
				return err
			}
			continue
		case err != nil && (!pinged || !forbidden(err)): // a refused ping is an answer too
			return err
		}
		pinged = false
		switch m := received.(type) {
		case *redis.Subscription:
			s.subscribed.Store(true)
			s.notifyAll(nil, core.Notice{}) // for what was missed in the gap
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
