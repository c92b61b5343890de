package core_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func TestWaiterIsWokenByPushWithNoCall(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a, b := w.process().hold(key), p.start(key).waits()
		a.release()
		b.holds()
		equal(w, "calls", p.total(), 1)
	})
}

func TestWaiterWhoMissesThePushPolls(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(3 * sec))
		a, b := w.process().hold(key), p.start(key)
		p.deafen()
		a.release()
		equal(w, "grant", b.wait().holds().at, sec)
	})
}

func TestWaiterAsksAgainWhenTheStoreExpectsAnExpiry(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.once(acquire, fault{edit: func(s *core.Status) { s.Retry = 70 * ms }})
		p.deafen()
		a, b := w.process().hold(key), p.start(key)
		a.release()
		equal(w, "grant", b.wait().holds().at, 70*ms)
	})
}

func TestPushedGrantDoesNotExtendTrust(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a, b := w.process().hold(key), p.start(key)
		p.always(dropped)
		w.sleep(300 * ms)
		a.release()
		equal(w, "loss", b.holds().ends(), 900*ms)
	})
}

func TestGrantPushedToAnOldLeaseIsConfirmedFirst(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a, b := w.process().hold(key), p.start(key)
		p.once(renew, dropped)
		w.sleep(550 * ms)
		a.release()
		b.waits().wait().holds()
		equal(w, "renewals", p.count(renew), 2)
	})
}

func TestGrantThatOvertakesAReplyStands(t *testing.T) {
	for slow, sent := range map[op]time.Duration{acquire: 0, renew: sec} {
		t.Run(string(slow), func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process(core.TTL(3 * sec))
				p.once(slow, fault{reply: 100 * ms}) // it says "waiting"
				a, b := w.process().hold(key), p.start(key)
				w.sleep(sent + 50*ms)
				a.release()
				w.sleep(50 * ms)
				b.holds()
				w.sleep(time.Minute)
				b.holds()
			})
		})
	}
}

func TestNoticeDuringACallIsFollowedUp(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.deafen()
		p.once(acquire, fault{reply: 100 * ms})
		a, b := w.process().hold(key), p.start(key)
		a.release()
		p.push(core.Notice{})
		equal(w, "grant", b.wait().holds().at, 100*ms)
	})
}

// waitPastAHungCall returns at 750 ms. The waiter's renewal at 400 ms still
// hangs then, and the one at 700 ms has been answered.
func waitPastAHungCall(ctx context.Context, w *world, opts ...core.Option) (p *process, holder, waiter *attempt) {
	p = w.process(core.TTL(1200 * ms))
	p.once(renew, dropped)
	holder, waiter = w.process().hold(key), p.startIn(ctx, key, opts...)
	w.sleep(750 * ms)
	return p, holder, waiter
}

func TestOldHungCallDoesNotDelayANotice(t *testing.T) {
	simulate(t, func(w *world) {
		p, holder, waiter := waitPastAHungCall(bg, w)
		p.deafen()
		holder.release()
		p.push(core.Notice{})
		waiter.holds()
	})
}

func TestOldHungCallDoesNotDelayBusy(t *testing.T) {
	simulate(t, func(w *world) {
		_, _, waiter := waitPastAHungCall(bg, w, core.Wait(800*ms))
		equal(w, "refusal", waiter.fails(core.ErrBusy).at, 800*ms)
	})
}

func TestOldHungCallDoesNotMakeADeadlineAnOutage(t *testing.T) {
	simulate(t, func(w *world) {
		_, _, waiter := waitPastAHungCall(w.timeout(sec), w)
		waiter.fails(context.DeadlineExceeded)
	})
}

func TestOldHungCallDoesNotMakeBusyAnOutage(t *testing.T) {
	simulate(t, func(w *world) {
		p, _, waiter := waitPastAHungCall(bg, w, core.Wait(2390*ms)) // the hung call fails at 2,400 ms
		p.always(fault{reply: 50 * ms}, renew)
		waiter.fails(core.ErrBusy)
	})
}

func TestWaiterWhoseLeaseRanOutIsNeverToldThatItWon(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		a, b, c := w.process().hold(key), p.start(key), w.process().start(key)
		p.always(dropped)
		p.set(func() { p.lag = func() time.Duration { return 1500 * ms } })
		a.release() // the grant is pushed to b, and arrives after b's entry has expired
		equal(w, "grant", c.wait().holds().at, sec)
		b.fails(core.ErrUnavailable)
	})
}

func TestDeadWaitersCostOneLeaseInAll(t *testing.T) {
	simulate(t, func(w *world) {
		for range 51 {
			p := w.process(core.TTL(2 * sec))
			p.start(key)
			p.cut()
		}
		first, second := w.process().start(key), w.process().start(key)
		equal(w, "grant", first.wait().holds().at, 2*sec)
		second.waits()
	})
}

func TestLostReplyToAcquireDoesNotMakeACallerWaitOnItself(t *testing.T) {
	for name, f := range map[string]fault{
		"context timeout": replyLost,
		"socket timeout":  {reply: core.Forever, timeout: errors.New("i/o timeout")},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process(core.TTL(time.Minute))
				p.once(acquire, f)
				w.between("grant", p.start(key).wait().holds().at, core.StoreTimeout, core.StoreTimeout+sec)
				w.wantQueue("k", 1, 0)
			})
		})
	}
}

func TestRepeatedReleaseLeavesTheNextHolderAlone(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a, b := p.hold(key), w.process().start(key)
		p.once(release, replyLost)
		a.release()
		w.sleep(time.Minute)
		equal(w, "releases", p.count(release), 2)
		b.holds().release()
	})
}

func TestWaiterRidesOutAnOutageOfALease(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a, b := w.process().hold(key), p.start(key)
		p.always(refused)
		w.sleep(core.DefaultTTL + ms)
		p.heal()
		a.release()
		b.wait().holds()
	})
}

func TestFirstCallersDeadlineIsNoVerdictOnThoseBehindIt(t *testing.T) {
	for name, timeout := range map[string]error{
		"context timeout": nil,
		"socket timeout":  errors.New("i/o timeout"),
		"dial timeout":    context.DeadlineExceeded,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.process()
				p.once(acquire, fault{request: core.Forever, timeout: timeout})
				first := make(chan error)
				go func() { first <- p.Do(lateTimer(w, 10*ms), key, nothing) }()
				w.sleep(ms)
				behind := p.start(key)
				w.is(<-first, context.DeadlineExceeded)
				behind.holds()
			})
		})
	}
}

// lateTimer returns a context that ends a little after its deadline, as any may.
func lateTimer(w *world, d time.Duration) context.Context {
	return earlyDeadline{w.timeout(d + ms), time.Now().Add(d)}
}

type earlyDeadline struct {
	context.Context
	deadline time.Time
}

func (c earlyDeadline) Deadline() (time.Time, bool) { return c.deadline, true }

func TestGrantFindsNoEntryWithoutACaller(t *testing.T) {
	simulate(t, func(w *world) {
		p, a := w.process(), w.process().hold(key)
		p.once(acquire, replyLost)
		time.AfterFunc(ms, func() { p.push(core.Notice{Err: core.ErrLost}) }) // so the line gets a second entry
		giveUp, err := core.TakeOnly(w.timeout(10*ms), p.Locker, "k")
		w.is(err, context.DeadlineExceeded)
		w.sleep(0)
		w.wantQueue("k", 1, 0)
		a.release()
		giveUp()
	})
}
