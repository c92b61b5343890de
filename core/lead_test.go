package core_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A candidate is a call of Lead whose work runs until it is told to stop.
type candidate struct {
	terms, leading atomic.Int64
	resign         context.CancelFunc
	result         chan error
}

// campaign starts a candidate whose work takes windDown to stop.
func (p *process) campaign(windDown time.Duration, opts ...core.Option) *candidate {
	ctx, cancel := context.WithCancel(p.w.Context())
	c := &candidate{resign: cancel, result: make(chan error, 1)}
	go func() {
		c.result <- p.Lead(ctx, "k", func(ctx context.Context) error {
			c.terms.Add(1)
			c.leading.Add(1)
			defer c.leading.Add(-1)
			<-ctx.Done()
			time.Sleep(windDown)
			return ctx.Err()
		}, opts...)
	}()
	p.w.sleep(0)
	return c
}

func (c *candidate) stop() error {
	c.resign()
	return <-c.result
}

func TestStandbyLeadsOnceTheLeadersWorkHasStopped(t *testing.T) {
	simulate(t, func(w *world) {
		leader, standby := w.process().campaign(time.Minute), w.process().campaign(0)
		w.sleep(time.Minute)
		leader.resign()
		w.sleep(time.Minute - 1)
		equal(w, "the standby's terms", standby.terms.Load(), 0)
		w.sleep(1)
		equal(w, "the standby's terms", standby.terms.Load(), 1)
		w.is(leader.stop(), context.Canceled)
		w.is(standby.stop(), context.Canceled)
	})
}

func TestLeadSaysWhetherItsWorkRan(t *testing.T) {
	simulate(t, func(w *world) {
		leader, standby := w.process().campaign(0), w.process().campaign(0)
		w.blames(standby.stop(), "k", false)
		w.blames(leader.stop(), "k", true)
	})
}

func TestLeadCampaignsAgainOnlyOnceLostWorkHasReturned(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.process().campaign(time.Minute)
		w.store.Lose("k")
		w.sleep(time.Minute)
		equal(w, "terms", c.terms.Load(), 1)
		w.sleep(sec)
		equal(w, "terms", c.terms.Load(), 2)
		equal(w, "leading", c.leading.Load(), 1)
		w.is(c.stop(), context.Canceled)
	})
}

func TestLeadOutlastsAnOutageWithBackoff(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		c := p.campaign(0)
		w.store.SetDown(true)
		w.sleep(5 * time.Minute)
		equal(w, "leading", c.leading.Load(), 0)
		if tries := p.count(acquire); tries > 310 {
			w.Errorf("%d tries in 300 s", tries)
		}
		w.store.SetDown(false)
		w.sleep(2 * sec)
		equal(w, "leading", c.leading.Load(), 1)
		w.is(c.stop(), context.Canceled)
	})
}

func TestLeadStopsAtOnceDuringABackoff(t *testing.T) {
	simulate(t, func(w *world) {
		w.store.SetDown(true)
		w.is(w.process().campaign(0).stop(), context.Canceled)
		equal(w, "time taken", w.now(), 0)
	})
}

func TestLeadIgnoresTheDefaultWaitAndMaxHoldButNotItsOwn(t *testing.T) {
	simulate(t, func(w *world) {
		p, a := w.process(core.Wait(0), core.MaxHold(sec)), w.process().hold(key)
		w.is(p.Lead(bg, "k", nothing, core.Wait(sec)), core.ErrBusy)
		c := p.campaign(0)
		a.release()
		w.sleep(time.Minute)
		equal(w, "terms", c.terms.Load(), 1)
		w.is(c.stop(), context.Canceled)

		c = p.campaign(0, core.MaxHold(sec))
		w.sleep(1500 * ms)
		equal(w, "terms", c.terms.Load(), 2)
		w.is(c.stop(), context.Canceled)
	})
}

func TestLeadReturnsWhatALeaderReturns(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		// The last two are about other locks, and are no reason to campaign again.
		for _, result := range []error{nil, errWork, core.ErrLost, core.ErrUnavailable} {
			equal(w, "result", p.Lead(w.timeout(time.Minute), "k", func(context.Context) error { return result }), result)
			w.wantQueue("k", 0, 0)
		}
		w.is(p.Lead(w.timeout(sec), "k", func(ctx context.Context) error {
			<-ctx.Done()
			return errWork
		}), errWork)
	})
}

func TestLeadGivesUpOnWhatRetryingCannotMend(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		w.is(p.Lead(bg, "", nothing), core.ErrInvalid)
		p.once(acquire, fault{refuse: errors.ErrUnsupported})
		w.is(p.Lead(bg, "k", nothing), errors.ErrUnsupported)
		c := p.campaign(0)
		w.ok(w.store.Close())
		w.is(<-c.result, core.ErrUnavailable, core.ErrClosed)
	})
}

func TestLeadReportsShutdownAsLockDoes(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		leader, standby := p.campaign(sec), p.campaign(0)
		w.store.SetDown(true)
		backingOff := p.campaign(0, core.Fair())
		w.store.SetDown(false)
		w.ok(p.Shutdown(bg))
		for _, c := range []*candidate{leader, standby, backingOff} {
			err := <-c.result
			w.is(err, core.ErrUnavailable, core.ErrClosed)
			w.blames(err, "k", c == leader)
		}
	})
}
