package redisx

import (
	"cmp"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/internal/rig"
)

// A bidder is a client of the test's own voter.
type bidder struct {
	*testing.T
	*Panel
}

func newBidder(t *testing.T) bidder {
	t.Helper()
	clients := []redis.UniversalClient{sharedServer(t).Client(t)}
	panel, err := NewPanel(t.Context(), clients, Config{Prefix: t.Name()}, 50*time.Millisecond, func(int, News) {})
	if err != nil {
		t.Fatal(err)
	}
	panel.Voters[0].Join(func(error) {})
	panel.Close() // so that no ping moves the counter
	return bidder{t, panel}
}

// ask bids once, for a new key.
func (b bidder) ask(proposal time.Time) Answer {
	e, answers := newEntry(b.T), make(chan Answer, 1)
	e.Grant, e.TTL = proposal.UnixMicro(), b.maxTTL
	if _, err := b.Voters[0].Send(b.LockRequest(Try, e, Attempt{Number: 1}), func(a Answer) { answers <- a }); err != nil {
		return Answer{Err: err}
	}
	return <-answers
}

// bid returns the grant of a vote, once the server is old enough to give one.
func (b bidder) bid(proposal time.Time) time.Time {
	b.Helper()
	var vote Answer
	rig.Await(b.T, "a vote", func() error {
		if vote = b.ask(proposal); vote.Err == nil && !vote.Agreed() {
			return errors.New("the server is young")
		}
		return vote.Err
	})
	return time.UnixMicro(cmp.Or(vote.Grant(), proposal.UnixMicro()))
}

func TestAProposalNearTheClockStandsAndLaterGrantsPassIt(t *testing.T) {
	t.Parallel()
	bid := newBidder(t).bid
	for range 20 { // a slow machine may let the clock pass it
		var proposal time.Time
		rig.Await(t, "a proposal to stand", func() error {
			if proposal = time.Now().Add(9 * time.Millisecond).Truncate(time.Microsecond); !bid(proposal).Equal(proposal) {
				return errors.New("the server gave its own grant")
			}
			return nil
		})
		if grant := bid(proposal.Add(-time.Millisecond)); !grant.After(proposal) {
			t.Fatalf("grant %d follows %d", grant.UnixMicro(), proposal.UnixMicro())
		}
	}
}

func TestAClientsWrongClockMovesNoGrant(t *testing.T) {
	t.Parallel()
	bid := newBidder(t).bid
	for _, skew := range []time.Duration{-time.Hour, -5 * time.Millisecond, time.Minute} {
		time.Sleep(10 * time.Millisecond) // so the counter is behind the clock
		before := time.Now().Truncate(time.Microsecond)
		if grant := bid(before.Add(skew)); grant.Before(before) || grant.After(time.Now()) {
			t.Errorf("a clock that is off by %v moved the grant by %v", skew, grant.Sub(before))
		}
	}
}

func TestProposalsDoNotHideAQuickRollback(t *testing.T) {
	t.Parallel()
	a, b, server := newBidder(t), newBidder(t), sharedServer(t)
	state, soon := a.Voters[0].store.zones[0].key, func() time.Time { return time.Now().Add(9 * time.Millisecond) }
	for range 5 {
		b.bid(soon())
		b.bid(soon())
		snapshot := server.Do("get", state).Val()
		a.bid(soon())
		time.Sleep(26 * time.Millisecond)
		server.Do("set", state, snapshot)

		b.ask(soon()) // it knows no better, and moves the counter past what a saw
		if vote := a.ask(soon()); vote.Err != nil || !vote.Young() {
			t.Fatalf("the server still votes: %+v", vote)
		}
	}
}
