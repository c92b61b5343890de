package memstore_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

var report = core.Key("report")

// lock holds claim until the test ends.
func lock(t *testing.T, locks *core.Locker, claim core.Claim) (held context.Context, unlock func() error) {
	t.Helper()
	held, unlock, err := locks.Lock(t.Context(), claim)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unlock() })
	return held, unlock
}

// queue has work wait for the report key, and gives the result.
func queue(t *testing.T, locks *core.Locker, work func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- locks.Do(t.Context(), report, work) }()
	synctest.Wait()
	return result
}

func nothing(context.Context) error { return nil }

func wantErr(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func TestLongWorkKeepsItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := core.New(memstore.New())
		err := locks.Do(t.Context(), report, func(ctx context.Context) error {
			time.Sleep(time.Hour) // 360 leases, in no real time
			return ctx.Err()
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestIsolatedReplicaStopsBeforeAnotherStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		link := store.Peer()
		first, _ := lock(t, core.New(link), report)

		link.SetDown(true)
		lock(t, core.New(store), report) // waits out the lease

		if cause := context.Cause(first); !errors.Is(cause, core.ErrLost) {
			t.Errorf("the first replica's work has not been stopped: %v", cause)
		}
	})
}

func TestLoseTellsEveryHolderBeforeTheNextIsGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		isolated := store.Peer()
		one, _ := lock(t, core.New(store), report.Shared())
		two, unlock := lock(t, core.New(isolated), report.Shared())
		bystander, _ := lock(t, core.New(store), core.Key("report/2"))
		isolated.SetDown(true)

		// A bare entry hears of its grant at once, with no goroutine in between.
		granted := false
		_, err := store.Acquire(t.Context(), core.Entry{Key: "report", ID: 1 << 40, Limit: 1, TTL: time.Minute}, func(n core.Notice) {
			granted = n.Grant != 0
			wantErr(t, "the first reader, at the grant", context.Cause(one), core.ErrLost)
			wantErr(t, "the second reader, at the grant", context.Cause(two), core.ErrLost)
		})
		wantErr(t, "Acquire", err, nil)

		if !store.Lose("report") || !granted {
			t.Error("the key did not pass on")
		}
		wantErr(t, "unlock", unlock(), core.ErrLost)
		wantErr(t, "the holder of another key", bystander.Err(), nil)
	})
}

func TestLoseSparesThoseWhoWaitInTheSameProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		locks := core.New(store)
		held, _ := lock(t, locks, report)
		next := queue(t, locks, func(ctx context.Context) error {
			old, _ := core.Token(held, "report")
			if token, _ := core.Token(ctx, "report"); token <= old {
				t.Errorf("token %d follows %d", token, old)
			}
			return nil
		})
		store.Lose("report")
		wantErr(t, "the next holder", <-next, nil)
		if store.Lose("report") {
			t.Error("Lose found a holder of a free key")
		}
	})
}

func TestHoldSurvivesAnOutageOnlyIfItIsShort(t *testing.T) {
	for outage, want := range map[time.Duration]error{core.DefaultTTL / 2: nil, core.DefaultTTL: core.ErrLost} {
		synctest.Test(t, func(t *testing.T) {
			store := memstore.New()
			_, unlock := lock(t, core.New(store), report)
			store.SetDown(true)
			time.Sleep(outage)
			store.SetDown(false)
			time.Sleep(time.Minute)
			wantErr(t, "unlock after an outage of "+outage.String(), unlock(), want)
		})
	}
}

func TestNewsWaitsForTheEndOfAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		operator, link := core.New(store), store.Peer()
		_, unlock := lock(t, operator, report)
		next := queue(t, core.New(link), nothing)
		broken, _ := lock(t, core.New(link), core.Key("job"))
		token, _ := core.Token(broken, "job")

		link.SetDown(true)
		wantErr(t, "unlock", unlock(), nil)
		_, err := operator.Break(t.Context(), "job", token)
		wantErr(t, "Break", err, nil)
		if synctest.Wait(); len(next) > 0 || broken.Err() != nil {
			t.Fatal("news reached a peer that is down")
		}

		link.SetDown(false)
		if synctest.Wait(); len(next) == 0 {
			t.Error("the waiter was not woken")
		}
		wantErr(t, "the broken hold", context.Cause(broken), core.ErrBroken)
	})
}

func TestOutageChangesNoMark(t *testing.T) {
	store := memstore.New()
	locks := core.New(store)
	_, err := locks.RaiseMark(t.Context(), "tick", 1, 0)
	wantErr(t, "RaiseMark", err, nil)
	store.SetDown(true)
	_, err = locks.RaiseMark(t.Context(), "tick", 2, 0)
	wantErr(t, "RaiseMark in an outage", err, core.ErrUnavailable)
	store.SetDown(false)
	if value, err := locks.Mark(t.Context(), "tick"); value != 1 || err != nil {
		t.Errorf("the mark is %d, %v; want 1", value, err)
	}
}

// A database's fence rows outlive the process, and so its store.
func TestTokensRiseAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, _ := lock(t, core.New(memstore.New()), report)
		time.Sleep(time.Millisecond)
		after, _ := lock(t, core.New(memstore.New()), report)
		if old, token := core.Tokens(before)["report"], core.Tokens(after)["report"]; token <= old {
			t.Errorf("token %d follows %d", token, old)
		}
	})
}
