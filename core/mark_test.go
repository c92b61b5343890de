package core_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func (p *process) wantMark(want int64) {
	p.w.Helper()
	got, err := p.Mark(bg, "k")
	p.w.ok(err)
	equal(p.w, "mark", got, want)
}

func (p *process) raiseMark(value int64, ttl time.Duration) int64 {
	p.w.Helper()
	previous, err := p.RaiseMark(bg, "k", value, ttl)
	p.w.ok(err)
	return previous
}

func TestMarkOnlyRisesAndTellsWhatItWas(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.hold(key) // a key of the same name is another thing
		p.wantMark(0)
		for _, step := range [][2]int64{{5, 0}, {5, 5}, {3, 5}, {9, 5}} {
			equal(w, "previous value", p.raiseMark(step[0], 0), step[1])
		}
		w.process().wantMark(9)
	})
}

func TestExactlyOneCallerRaisesAMarkToAValue(t *testing.T) {
	simulate(t, func(w *world) {
		var winners atomic.Int64
		var wg sync.WaitGroup
		for range 20 {
			p := w.process()
			wg.Go(func() {
				if previous, err := p.RaiseMark(bg, "k", 7, 0); err == nil && previous < 7 {
					winners.Add(1)
				}
			})
		}
		wg.Wait()
		equal(w, "winners", winners.Load(), 1)
	})
}

func TestMarkExpiresByTheCallThatRaisedIt(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.raiseMark(2, time.Minute)
		p.raiseMark(1, time.Hour)
		w.sleep(time.Minute - 1)
		p.wantMark(2)
		w.sleep(1)
		p.wantMark(0)

		p.raiseMark(1, core.Forever)
		w.sleep(1000 * time.Hour)
		p.wantMark(1)
	})
}

func TestBadMarkIsRefusedWithTheLimit(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		_, err := p.Mark(bg, "")
		w.invalid(err, "1 to 255")
		_, err = p.RaiseMark(bg, "k", 0, 0)
		w.invalid(err, "at least 1")
		_, err = p.RaiseMark(bg, "k", 1, -sec)
		w.invalid(err, "at least 0")
		equal(w, "calls", p.count(raise), 0)
	})
}

func TestMarkTellsAnOutageFromTheCallersDeadline(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process()
		p.always(fault{request: core.Forever, timeout: errors.New("i/o timeout")})
		_, err := p.RaiseMark(bg, "k", 1, 0)
		w.is(err, core.ErrUnavailable)
		w.blames(err, "k", false)
		equal(w, "time taken", w.now(), core.StoreTimeout)
		_, err = p.Mark(lateTimer(w, sec), "k")
		w.is(err, context.DeadlineExceeded)
	})
}
