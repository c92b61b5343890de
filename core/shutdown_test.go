package core_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func (p *process) startShutdown() <-chan error {
	done := make(chan error, 1)
	go func() { done <- p.Shutdown(bg) }()
	p.w.sleep(0)
	return done
}

func TestShutdownWakesWaitersAndDrainsHolders(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		w.process().hold(core.Key("theirs"))
		a, queued, remote := p.hold(key), p.start(key), p.start(core.Key("mine", "theirs"))
		done := p.startShutdown()
		for _, waiter := range []*attempt{queued, remote, p.start(core.Key("free"))} {
			equal(w, "refusal", waiter.fails(core.ErrUnavailable, core.ErrClosed).at, 0)
		}
		w.wantQueue("mine", 0, 0)
		w.wantQueue("theirs", 1, 0)

		w.sleep(time.Minute)
		equal(w, "Shutdown returned", len(done), 0)
		a.holds().release()
		w.ok(<-done)
		w.wantQueue("k", 0, 0)
	})
}

func TestShutdownWaitsForReleasesInTheBackground(t *testing.T) {
	simulate(t, func(w *world) {
		w.process().hold(key)
		p := w.process()
		p.always(fault{request: sec}, release)
		p.start(key)
		w.ok(p.Shutdown(bg))
		w.wantQueue("k", 1, 0)
	})
}

func TestGrantThatArrivesAfterShutdownIsGivenBack(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.once(acquire, fault{reply: sec})
		a := p.start(key)
		w.ok(p.Shutdown(bg))
		w.wantQueue("k", 0, 0)
		a.fails(core.ErrUnavailable, core.ErrClosed)
	})
}

func TestHoldersCanFinishAfterShutdownHasGivenUp(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		a := p.hold(key)
		w.is(p.Shutdown(w.timeout(sec)), context.DeadlineExceeded)
		w.sleep(time.Minute)
		w.ok(p.Do(a.holds().held, key, nothing))
		p.startIn(a.held, core.Key("k", "new")).fails(core.ErrUnavailable, core.ErrClosed)
		_, err := p.RaiseMark(bg, "m", 1, 0)
		w.ok(err)
		a.release()
		w.ok(p.Shutdown(w.timeout(0)))
	})
}

func TestShutdownOfAnIdleLockerReturnsAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		w.ok(p.Shutdown(w.timeout(0)))
		w.ok(p.Shutdown(bg))
		w.process().hold(key) // the store is still open
	})
}

func TestShutdownIsBoundedInAnOutage(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.cut()
		p.start(key)
		w.ok(p.Shutdown(bg))
		w.between("time taken", w.now(), 0, 2*core.StoreTimeout)
	})
}

func TestShutdownMakesLeadersStepDown(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		leader, standby := p.campaign(sec), p.campaign(0)
		w.ok(p.Shutdown(bg))
		equal(w, "time taken", w.now(), sec)
		w.wantQueue("k", 0, 0)
		for _, err := range []error{<-leader.result, <-standby.result, p.Lead(bg, "k", nothing)} {
			if !errors.Is(err, core.ErrClosed) {
				w.Errorf("Lead returned %v", err)
			}
		}
	})
}
