package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

type recorder struct {
	w      *world
	mu     sync.Mutex
	events []core.Event
}

func (w *world) recorder() (*recorder, core.Option) {
	r := &recorder{w: w}
	return r, core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	}))
}

// want checks the kinds and reasons of the events since the last call, and
// returns those events.
func (r *recorder) want(want string) []core.Event {
	r.w.Helper()
	r.w.sleep(0)
	r.mu.Lock()
	defer r.mu.Unlock()
	events := r.events
	r.events = nil
	var got []string
	for _, e := range events {
		got = append(got, strings.TrimSuffix(string(e.Kind)+":"+e.Reason, ":"))
	}
	equal(r.w, "events", strings.Join(got, " "), want)
	return events
}

func TestEventsCarryTheWaitAndTheHold(t *testing.T) {
	simulate(t, func(w *world) {
		r, observe := w.recorder()
		a, b := w.process().hold(key), w.process(observe).start(key, core.Name("orders"))
		w.sleep(200 * ms)
		a.release()
		w.sleep(100 * ms)
		b.holds().release()
		b.release()

		events := r.want("waiting acquired released")
		equal(w, "waited", events[1].Waited, 200*ms)
		equal(w, "held", events[2].Held, 100*ms)
		for _, e := range events {
			equal(w, "event", fmt.Sprint(e.Name, e.Claim.Keys(), e.Nested, e.Standby, e.Err), "orders[k] false false <nil>")
		}
	})
}

func TestFailureEventsGiveTheReason(t *testing.T) {
	simulate(t, func(w *world) {
		r, observe := w.recorder()
		p, a := w.process(observe), w.process().hold(key)
		busy := p.start(key, core.Wait(sec)).wait()
		failed := r.want("waiting failed:busy")[1]
		equal(w, "waited", failed.Waited, sec)
		equal(w, "error", failed.Err, busy.err)

		p.startIn(w.timeout(sec), key).wait()
		r.want("waiting failed:cancelled")
		p.startIn(a.held, core.Key())
		equal(w, "nested", r.want("waiting failed:invalid")[1].Nested, false)
		p.always(refused)
		p.start(key)
		r.want("waiting failed:unavailable")
	})
}

func TestLossIsReportedOnceAndBeforeTheRelease(t *testing.T) {
	for reason, lose := range map[string]func(*process, *attempt){
		"gone":     func(p *process, _ *attempt) { p.w.store.Lose("k") },
		"broken":   func(p *process, a *attempt) { p.breakHold(a.token()) },
		"closed":   func(p *process, _ *attempt) { p.w.ok(p.w.store.Close()) },
		"max_hold": func(_ *process, a *attempt) { a.ends() },
		"expired": func(p *process, a *attempt) {
			p.always(dropped, renew)
			a.ends()
		},
	} {
		t.Run(reason, func(t *testing.T) {
			simulate(t, func(w *world) {
				r, observe := w.recorder()
				p := w.process(observe, core.TTL(sec), core.MaxHold(time.Minute))
				a := p.hold(key)
				lose(p, a)
				r.want("waiting acquired lost:" + reason)
				loss := a.unlock()
				equal(w, "error", r.want("released:" + reason)[0].Err, loss)
			})
		})
	}
}

func TestLossFoundAtUnlockIsReportedToo(t *testing.T) {
	simulate(t, func(w *world) {
		r, observe := w.recorder()
		p := w.process(observe)
		p.once(release, fault{garble: core.ErrLost})
		w.is(p.Do(bg, key, nothing), core.ErrLost)
		r.want("waiting acquired lost:gone released:gone")
	})
}

func TestLossDuringTheAcquiredEventReachesTheWork(t *testing.T) {
	simulate(t, func(w *world) {
		r, record := w.recorder()
		lose := core.ObserverFunc(func(context.Context, core.Event) { w.store.Lose("k") })
		w.process(record, core.Observe(lose)).start(key).wait().lost()
		r.want("waiting acquired lost:gone")
	})
}

func TestEventsMarkNestedHoldsAndStandbys(t *testing.T) {
	simulate(t, func(w *world) {
		r, observe := w.recorder()
		p := w.process()
		outer := p.hold(key)
		w.ok(p.Do(outer.held, core.Key("k", "new"), nothing, observe))
		equal(w, "nested", r.want("waiting acquired released")[1].Nested, false)
		inner := p.startIn(outer.held, key, observe)
		outer.release()
		w.is(inner.unlock(), core.ErrLost)
		equal(w, "nested", r.want("waiting acquired lost:unlocked released:unlocked")[1].Nested, true)

		w.ok(p.Lead(bg, "k", nothing, observe))
		equal(w, "standby", r.want("waiting acquired released")[0].Standby, true)
	})
}

func TestFailedCallsAreReportedToTheCurrentHolder(t *testing.T) {
	simulate(t, func(w *world) {
		earlier, observeEarlier := w.recorder()
		current, observeCurrent := w.recorder()
		p := w.process(core.TTL(3 * sec))
		before, a, b := w.process().hold(key), p.start(key, observeEarlier), p.start(key, observeCurrent)
		before.release()
		a.holds().release()
		p.once(renew, refused)
		p.once(release, refused, refused)
		w.sleep(2 * sec)
		b.holds().release()
		w.sleep(time.Minute)

		earlier.want("waiting acquired released")
		events := current.want("waiting acquired renew_failed release_failed released")
		w.is(events[2].Err, core.ErrUnavailable)
		w.blames(events[3].Err, "k", false)
	})
}

// A tracer adds each kind of event to a list in the context, for those that may.
type tracer struct{ seen map[core.EventKind]string }

func (tr tracer) Observe(ctx context.Context, e core.Event) context.Context {
	path, _ := ctx.Value(valueKey{}).(string)
	tr.seen[e.Kind] = path
	if !slices.Contains([]core.EventKind{core.EventWaiting, core.EventAcquired}, e.Kind) {
		return nil
	}
	return context.WithValue(ctx, valueKey{}, path+string(e.Kind[0]))
}

func TestObserversContextReachesTheWorkAndLaterEvents(t *testing.T) {
	simulate(t, func(w *world) {
		first, second := tracer{map[core.EventKind]string{}}, tracer{map[core.EventKind]string{}}
		a := w.process(core.Observe(first)).hold(key, core.Observe(second))
		equal[any](w, "the work's value", a.held.Value(valueKey{}), "wwaa")
		a.release()
		equal(w, "values", fmt.Sprint(second.seen), "map[acquired:wwa released:wwaa waiting:w]")
	})
}

func TestObserverMayUseTheLocker(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(core.TTL(sec))
		r, record := w.recorder()
		a := p.hold(key, record, core.Observe(core.ObserverFunc(func(ctx context.Context, _ core.Event) {
			_, _ = core.Lost(ctx), p.Do(bg, core.Key("other"), nothing) // these take the mutexes
		})))
		p.once(renew, refused)
		w.sleep(sec)
		w.store.Lose("k")
		w.is(a.unlock(), core.ErrLost)
		r.want("waiting acquired renew_failed lost:gone released:gone")
	})
}

func TestAdaptersReportThroughTheHoldOrTheLocker(t *testing.T) {
	simulate(t, func(w *world) {
		r, observe := w.recorder()
		p := w.process(observe)
		core.Report(bg, core.Event{Kind: core.EventFenced})
		core.Report(p.hold(key, core.Name("held")).held, core.Event{Kind: core.EventFenced})
		p.Report(bg, core.Event{Kind: core.EventSkipped, Reason: "busy"}, core.Name("job"))
		events := r.want("waiting acquired fenced skipped:busy")
		equal(w, "names", events[2].Name+" "+events[3].Name, "held job")
	})
}
