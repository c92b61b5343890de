package redisx

import (
	"cmp"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/internal/rig"
)

// openVoter returns a function that bids for a new key, and gives the grant of
// the vote.
func openVoter(t *testing.T) (bid func(proposal time.Time) (grant time.Time)) {
	t.Helper()
	clients := []redis.UniversalClient{sharedServer(t).Client(t)}
	panel, err := NewPanel(t.Context(), clients, Config{Prefix: t.Name()}, 50*time.Millisecond, func(int, News) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(panel.Close)
	voter := panel.Voters[0]
	voter.Join(func(error) {})

	return func(proposal time.Time) time.Time {
		t.Helper()
		e, answers := newEntry(t), make(chan Answer, 1)
		e.Grant = proposal.UnixMicro()
		var vote Answer
		rig.Await(t, "a vote", func() error {
			if _, err := voter.Send(panel.LockRequest(Try, e, Attempt{Number: 1}), func(a Answer) { answers <- a }); err != nil {
				return err
			}
			if vote = <-answers; vote.Err == nil && !vote.Agreed() {
				return errors.New("the server is young")
			}
			return vote.Err
		})
		return time.UnixMicro(cmp.Or(vote.Grant(), e.Grant))
	}
}

func TestAProposalNearTheClockStandsAndLaterGrantsPassIt(t *testing.T) {
	t.Parallel()
	bid := openVoter(t)
	for range 20 { // a slow machine may let the clock pass it
		var proposal time.Time
		rig.Await(t, "a proposal to stand", func() error {
			if proposal = time.Now().Add(35 * time.Millisecond).Truncate(time.Microsecond); !bid(proposal).Equal(proposal) {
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
	bid := openVoter(t)
	for _, skew := range []time.Duration{-time.Hour, -5 * time.Millisecond, time.Minute} {
		time.Sleep(10 * time.Millisecond) // so the counter is behind the clock
		before := time.Now().Truncate(time.Microsecond)
		if grant := bid(before.Add(skew)); grant.Before(before) || grant.After(time.Now()) {
			t.Errorf("a clock that is off by %v moved the grant by %v", skew, grant.Sub(before))
		}
	}
}
