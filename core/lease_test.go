package core_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/pawl-go/pawl/core"
)

func TestRenewalOutlastsTheLeaseUntilTheHolderDies(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a := p.hold(key)
		token := a.token()
		b := w.process().start(key)
		w.sleep(10 * sec)
		b.waits()
		equal(w, "token", a.holds().token(), token)
		equal(w, "renewals", p.count(renew), 30)

		p.cut()
		w.between("takeover", b.wait().at, 10*sec, 11*sec)
		equal(w, "the token rose", b.holds().token() > token, true)
	})
}

func TestLateRenewalsDoNotAddUp(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(90 * ms))
		a := p.hold(key)
		p.always(fault{request: 10 * ms}, renew)
		w.sleep(10_000 * 30 * ms)
		equal(w, "renewals", p.count(renew), 10_000)
		a.holds().release()
	})
}

func TestHolderIsToldBeforeTheLeasePasses(t *testing.T) {
	for name, f := range map[string]fault{"dropped": dropped, "refused": refused, "replies lost": replyLost} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process(core.TTL(sec))
				a, b := p.hold(key), w.process().start(key)
				p.always(f)
				equal(w, "loss", a.ends(), 900*ms)
				a.lost()
				b.waits().wait().holds()
				w.is(a.unlock(), core.ErrLost)
				b.holds()
			})
		})
	}
}

func TestTrustRunsFromTheTimeOfSending(t *testing.T) {
	for slow, want := range map[op]time.Duration{acquire: 2700 * ms, renew: 3700 * ms} {
		t.Run(string(slow), func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process(core.TTL(3 * sec))
				p.once(slow, fault{reply: 600 * ms})
				p.always(dropped, renew)
				equal(w, "loss", p.start(key).wait().ends(), want)
			})
		})
	}
}

func TestTrustIsForTheLeaseThatTheStoreGave(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(time.Minute))
		p.once(acquire, fault{edit: func(s *core.Status) { s.Lease = sec }})
		p.always(dropped, renew)
		equal(w, "loss", p.hold(key).ends(), 900*ms)
	})
}

func TestReplySlowerThanTheLeaseGrantsNothing(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(100 * ms))
		p.always(fault{reply: 95 * ms}, acquire)
		p.start(key).fails(core.ErrUnavailable)
	})
}

func TestOvertakenReplyDoesNotSetTrustBack(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(1200 * ms))
		a := p.hold(key)
		p.once(renew, fault{reply: 400 * ms}, fault{}) // sent at 400 and 700 ms
		p.always(dropped, renew)
		equal(w, "loss", a.ends(), (700+1080)*ms)
	})
}

func TestHoldRidesOutAShortOutage(t *testing.T) {
	for name, f := range map[string]fault{"dropped": dropped, "refused": refused} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process(core.TTL(sec))
				a := p.hold(key)
				p.always(f)
				w.sleep(750 * ms)
				p.heal()
				w.sleep(time.Minute)
				a.holds().release()
			})
		})
	}
}

func TestLapsedEntryIsNeverUsedAgain(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a := p.hold(key)
		id := p.newest().ID
		p.always(replyLost, renew) // so the store still has the entry
		a.ends()
		p.heal()
		renewals := p.count(renew)

		// The entry is removed at the end of the lease, with no unlock.
		w.sleep(100 * ms)
		w.wantQueue("k", 0, 0)
		equal(w, "renewals", p.count(renew), renewals)
		equal(w, "the token rose", p.hold(key).token() > a.token(), true)
		equal(w, "the id changed", p.newest().ID != id, true)
		a.lost()
	})
}

func TestHolderIsToldWhenTheStoreForgetsItsGrant(t *testing.T) {
	for _, wait := range []time.Duration{0, core.Forever} {
		for _, grant := range []int64{0, 7} {
			t.Run(fmt.Sprint("wait ", wait, " grant ", grant), func(t *testing.T) {
				simulate(t, func(w *world) {
					p := w.process(core.TTL(3 * sec))
					a := p.hold(key, core.Wait(wait))
					p.once(renew, fault{edit: func(s *core.Status) { s.Grant = grant }})
					equal(w, "loss", a.ends(), sec)
					a.lost()
				})
			})
		}
	}
}

func TestLossWithNoNoticeShowsAtTheNextRenewal(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(3 * sec))
		a := p.hold(key)
		p.deafen()
		w.store.Lose("k")
		equal(w, "loss", a.ends(), sec)
		a.lost()
	})
}

func TestDoReportsALossWhateverTheWorkReturned(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		lose := func(result func(context.Context) error) error {
			err := p.Do(bg, key, func(ctx context.Context) error {
				w.store.Lose("k")
				return result(ctx)
			})
			w.blames(err, "k", true)
			return err
		}
		w.is(lose(nothing), core.ErrLost)
		w.is(lose(context.Cause), core.ErrLost)
		w.is(lose(context.Context.Err), core.ErrLost, context.Canceled)
		w.is(lose(func(context.Context) error { return errWork }), core.ErrLost, errWork)
	})
}

func TestGoodWorkSurvivesAFailedRelease(t *testing.T) {
	for name, f := range map[string]fault{"dropped": dropped, "refused": refused} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process(core.TTL(time.Minute))
				p.once(release, f)
				w.ok(p.Do(bg, key, nothing))
				w.wantQueue("k", 1, 0)
				w.between("the retry", w.process().start(key).wait().holds().at, 0, 10*sec)
			})
		})
	}
}

func TestReleaseIsNotRetriedPastTheLease(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		p.always(refused, release)
		w.ok(p.Do(bg, key, nothing))
		w.sleep(sec)
		tries := p.count(release)
		w.sleep(time.Hour)
		equal(w, "releases", p.count(release), tries)
	})
}

func TestReleaseThatFindsTheEntryGoneIsALossUnlessItWasSlow(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		p.once(release, fault{garble: core.ErrLost}, fault{request: 1500 * ms, garble: core.ErrLost})
		w.is(p.Do(bg, key, nothing), core.ErrLost)
		w.ok(p.Do(bg, key, nothing))
	})
}

// pause passes d as a frozen process would: its timers have yet to run.
func (p *process) pause(a *attempt, d time.Duration) {
	for _, timer := range core.Timers(p.Locker, a.held) {
		timer.Stop()
	}
	p.w.sleep(d)
}

func TestUnlockAfterAPauseReportsTheLossBeforeAnyTimer(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a := p.hold(key)
		p.pause(a, 2*sec)
		b := w.process().hold(key)
		w.is(a.holds().unlock(), core.ErrLost)
		w.wantQueue("k", 1, 0)
		b.holds()
	})
}

func TestLostReadsTheClockAfterAPause(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a := p.hold(key)
		nested := p.startIn(a.held, key).holds()
		w.ok(core.Lost(nested.held))
		p.pause(a, 900*ms)
		nested.holds()
		w.is(core.Lost(nested.held), core.ErrLost)
		a.lost()
	})
}

func TestLeaseIsNotFreshAfterASuspend(t *testing.T) {
	confirmed := time.Now()
	woken := confirmed.Add(time.Hour)
	// Package time has no way to move the wall clock alone.
	type clocks struct{ wall, monotonic uint64 }
	(*clocks)(unsafe.Pointer(&woken)).monotonic = (*clocks)(unsafe.Pointer(&confirmed)).monotonic
	if woken.Sub(confirmed) != 0 || woken.Unix()-confirmed.Unix() != 3600 {
		t.Fatal("the layout of time.Time has changed")
	}
	if !core.Fresh(confirmed, confirmed, sec) || core.Fresh(confirmed, woken, sec) {
		t.Error("a lease must be fresh before a suspend of an hour, and not after")
	}
}

func TestMaxHoldTellsTheHolderThenLetsTheLeaseRunOut(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.process().hold(key, core.TTL(sec), core.MaxHold(3*sec))
		b := w.process().start(key)
		equal(w, "loss", a.ends(), 3*sec)
		a.lost(core.ErrMaxHold)
		w.between("takeover", b.wait().holds().at, 3500*ms, 4*sec)
		w.is(a.unlock(), core.ErrLost, core.ErrMaxHold)
	})
}

func TestMaxHoldCountsFromTheGrantAndPassesOnAtUnlock(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		first, a := w.process().hold(key), p.start(key, core.MaxHold(sec))
		next := p.start(key)
		w.sleep(5 * sec)
		first.release()
		equal(w, "loss", a.holds().ends(), 6*sec)
		w.sleep(3 * sec)
		next.waits()
		w.is(a.unlock(), core.ErrLost, core.ErrMaxHold)
		next.holds()
	})
}

func TestClosingTheStoreTellsHoldersAndWaiters(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a, queued, remote := p.hold(key), p.start(key), w.process().start(key)
		w.ok(w.store.Close())
		a.lost(core.ErrClosed)
		queued.fails(core.ErrUnavailable, core.ErrClosed)
		remote.fails(core.ErrUnavailable, core.ErrClosed)
		p.start(key).fails(core.ErrUnavailable, core.ErrClosed)
		equal(w, "time taken", w.now(), 0)
	})
}

func TestLocksTakenTogetherDoNotAllRenewTogether(t *testing.T) {
	simulate(t, func(w *world) {
		const locks = 3000
		p := w.process()
		for i := range locks {
			_, unlock, err := p.Lock(context.Background(), core.Key(strconv.Itoa(i)))
			w.ok(err)
			defer func() { w.ok(unlock()) }()
		}
		for renewed := 0; w.now() < core.DefaultTTL/3; renewed = p.count(renew) {
			if w.sleep(10 * time.Millisecond); p.count(renew)-renewed > locks/4 {
				w.Fatalf("%d renewals went together", p.count(renew)-renewed)
			}
		}
		equal(w, "all were renewed in time", p.count(renew) >= locks, true)
	})
}
