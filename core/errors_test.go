package core_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func TestFailuresAreToldApartAndNameTheKey(t *testing.T) {
	simulate(t, func(w *world) {
		a, p := w.process().hold(key), w.process()
		check := func(failed *attempt, kind error, text string) {
			w.Helper()
			w.blames(failed.fails(kind).err, "k", false)
			equal(w, "message", failed.err.Error(), `pawl: "k": `+text)
		}
		check(p.start(key, core.Wait(0)), core.ErrBusy, "lock is busy")
		check(p.startIn(w.timeout(sec), key), context.DeadlineExceeded, "context deadline exceeded")
		cancelled := p.start(key)
		cancelled.cancel()
		check(cancelled, context.Canceled, "context canceled")
		p.always(refused)
		check(p.start(key), core.ErrUnavailable, "lock store is unavailable: connection refused")

		w.store.Lose("k")
		w.is(a.unlock(), core.ErrLost)
		w.blames(a.unlock(), "k", true)
	})
}

func TestBusyComesWhenTheWaitIsOver(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.hold(key)
		for _, waiter := range []*process{p, w.process()} {
			for _, wait := range []time.Duration{0, time.Nanosecond, sec, time.Minute} {
				began := w.now()
				equal(w, "wait", waiter.start(key, core.Wait(wait)).fails(core.ErrBusy).at-began, wait)
				w.wantQueue("k", 1, 0)
			}
		}
	})
}

func TestFreeKeyIsNotBusyBehindASlowStore(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.always(fault{request: 50 * ms})
		w.ok(p.Do(bg, key, nothing, core.Wait(0)))
		w.ok(p.Do(bg, key, nothing, core.Wait(ms)))
	})
}

func TestOutageIsNeverBusy(t *testing.T) {
	// Each starts the outage at a different point of a call with these options.
	callers := map[string]func(p *process, outage func(), opts ...core.Option) *attempt{
		"arriving": func(p *process, outage func(), opts ...core.Option) *attempt {
			outage()
			return p.start(key, opts...)
		},
		"queued in the store": func(p *process, outage func(), opts ...core.Option) *attempt {
			defer outage()
			p.w.process().hold(key)
			return p.start(key, opts...)
		},
		"queued in memory behind a holder": func(p *process, outage func(), opts ...core.Option) *attempt {
			p.hold(key)
			outage()
			return p.start(key, opts...)
		},
		"queued in memory behind a waiter": func(p *process, outage func(), opts ...core.Option) *attempt {
			p.w.process().hold(key)
			p.start(key)
			outage()
			return p.start(key, opts...)
		},
	}
	for caller, start := range callers {
		for name, f := range map[string]fault{"refused": refused, "dropped": dropped, "replies lost": replyLost} {
			for _, wait := range []time.Duration{0, ms, 5 * sec, core.Forever} {
				if wait == 0 && caller == "queued in the store" {
					continue // it would be answered before the outage
				}
				t.Run(fmt.Sprint(caller, "/", name, "/", wait), func(t *testing.T) {
					simulate(t, func(w *world) {
						p := w.process()
						a := start(p, func() { p.always(f) }, core.Wait(wait)).fails(core.ErrUnavailable)
						w.between("refusal", a.at, 0, min(wait, 13*sec)+core.StoreTimeout+core.CleanupWait)
					})
				})
			}
		}
	}
}

func TestWorkNeverRunsInAnOutage(t *testing.T) {
	simulate(t, func(w *world) {
		w.store.SetDown(true)
		w.is(w.process().Do(bg, key, func(context.Context) error { return errWork }), core.ErrUnavailable)
	})
}

func TestDeadlineInAnOutageIsBoth(t *testing.T) {
	for name, f := range map[string]fault{"refused": refused, "dropped": dropped} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.process().hold(key)
				p := w.process()
				a := p.startIn(w.timeout(5*sec), key)
				p.always(f)
				a.fails(context.DeadlineExceeded, core.ErrUnavailable)
			})
		})
	}
}

func TestPausedStoreIsUnavailableRatherThanBusy(t *testing.T) {
	simulate(t, func(w *world) {
		w.process().hold(key)
		p := w.process()
		p.always(fault{edit: func(s *core.Status) { s.Paused = true }})
		p.start(key, core.Wait(0)).fails(core.ErrUnavailable)
		p.start(key, core.Wait(sec)).fails(core.ErrUnavailable)
		p.startIn(w.timeout(sec), key).fails(context.DeadlineExceeded, core.ErrUnavailable)
	})
}

func TestStoresTimeoutDoesNotPassForTheCallers(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		for _, timeout := range []error{context.DeadlineExceeded, context.Canceled} {
			for _, err := range []error{timeout, errors.Join(core.ErrUnavailable, timeout)} {
				p.always(fault{refuse: err})
				p.start(key).fails(core.ErrUnavailable)
				_, err = p.Mark(bg, "m")
				w.is(err, core.ErrUnavailable)
			}
		}
	})
}

func TestStoresRefusalIsPassedOnAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		for _, refusal := range []error{errors.ErrUnsupported, core.ErrInvalid} {
			p.once(acquire, fault{refuse: refusal})
			equal(w, "refusal", p.start(key).fails(refusal).at, 0)
		}
	})
}

func TestMessageQuotesTheKey(t *testing.T) {
	err := &core.Error{Key: "a\n\x1b[0m\xff", Err: core.ErrBusy}
	if want := `pawl: "a\n\x1b[0m\xff": lock is busy`; err.Error() != want {
		t.Errorf("got %s, want %s", err, want)
	}
}
