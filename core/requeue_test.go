package core_test

import (
	"context"
	"sync"
	"testing"

	"github.com/pawl-go/pawl/core"
)

// A requeuer makes its two calls side by side, each with faults of its own.
type requeuer struct{ *link }

func (r requeuer) Requeue(ctx context.Context, old, next core.Entry, notify func(core.Notice)) (status core.Status, acquireErr, releaseErr error) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { releaseErr = r.Release(ctx, old) })
	wg.Go(func() { status, acquireErr = r.Acquire(ctx, next, notify) })
	return
}

func (w *world) requeuingProcess(defaults ...core.Option) *process {
	return w.processOn(func(k *link) core.Store { return requeuer{k} }, defaults)
}

func TestRequeueBeginsTheNextTurnInOneRoundTrip(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.requeuingProcess()
		first, next := p.hold(key), p.start(key)
		p.always(fault{reply: 5 * ms}, acquire, release)
		first.release()
		equal(w, "the next turn's start", next.wait().holds().at, 5*ms)
	})
}

func TestRequeueGoesBehindOtherProcesses(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.requeuingProcess()
		first, late, other := p.hold(key), p.start(key), w.process().start(key)
		for _, a := range []*attempt{first, other, late} {
			a.holds().release()
		}
	})
}

func TestEitherHalfOfARequeueIsRepeatedIfItFails(t *testing.T) {
	for name, half := range map[string]op{"acquire": acquire, "release": release} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.requeuingProcess()
				first, next := p.hold(key), p.start(key)
				p.once(half, dropped)
				first.release()
				w.between("the next turn's start", next.wait().holds().at, 0, core.DefaultTTL/2)
			})
		})
	}
}

func TestRequeueReportsAnEntryThatHadGone(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.requeuingProcess()
		first, next := p.hold(key), p.start(key)
		p.once(release, fault{garble: core.ErrLost})
		w.is(first.unlock(), core.ErrLost)
		next.holds()
	})
}

func TestObserverOfAFailedRequeueMayWaitForTheKey(t *testing.T) {
	simulate(t, func(w *world) {
		var next *attempt
		p := w.requeuingProcess(core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventReleaseFailed {
				next.wait()
			}
		})))
		first := p.hold(key)
		next = p.start(key)
		p.once(release, fault{garble: errRefused})
		first.release()
		next.holds()
	})
}
