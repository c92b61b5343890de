package storetest

import (
	"math"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core"
)

var markCases = []testCase{
	markExpiresAfterTheRaiseThatSetIt,
	markOnlyRises,
	markIsExactUpToMaxInt64,
	repeatedRaiseGivesTheSameAnswer,
	exactlyOneRaiserSeesASmallerValue,
	marksAreSeparateFromKeysAndEachOther,
}

func newMark(name string, value int64, ttl time.Duration) core.Mark {
	return core.Mark{Name: name, Value: value, TTL: ttl, ID: newID()}
}

func (c *client) raise(m core.Mark) int64 {
	c.s.t.Helper()
	previous, err := c.Store.Raise(c.s.ctx, m)
	c.s.must("Raise", err)
	return previous
}

func (c *client) mark(name string) int64 {
	c.s.t.Helper()
	return c.raise(core.Mark{Name: name})
}

func markOnlyRises(s *scene) {
	a, b := s.client(), s.client()
	equal(s, "a mark that was never raised", a.mark(s.key), 0)
	for _, step := range []struct{ value, previous int64 }{{9, 0}, {9, 9}, {3, 9}, {10, 9}, {0, 10}, {2, 10}, {11, 10}} {
		equal(s, "the previous value", a.raise(newMark(s.key, step.value, 0)), step.previous)
		a, b = b, a
	}
	s.must("Close", b.Store.Close())
	equal(s, "the mark once its raiser has gone", a.mark(s.key), 11)
}

func markIsExactUpToMaxInt64(s *scene) {
	a, previous := s.client(), int64(0)
	for _, value := range []int64{1e14 + 1, 1 << 53, 1<<53 + 1, math.MaxInt64 - 1, math.MaxInt64} {
		equal(s, "the previous value", a.raise(newMark(s.key, value, 0)), previous)
		previous = value
	}
	equal(s, "the mark", a.mark(s.key), math.MaxInt64)
}

func repeatedRaiseGivesTheSameAnswer(s *scene) {
	a, b := s.client(), s.client()
	for i, ttl := range []time.Duration{0, time.Hour, 0} {
		previous := int64(i)
		m := newMark(s.key, previous+1, ttl)
		equal(s, "the first answer", a.raise(m), previous)
		equal(s, "another client's call with the same id", b.raise(m), m.Value)
		equal(s, "a new call", a.raise(newMark(s.key, m.Value, ttl)), m.Value)
		equal(s, "the answer to a repeat", a.raise(m), previous)
	}
}

func exactlyOneRaiserSeesASmallerValue(s *scene) {
	clients := []*client{s.client(), s.client(), s.client()}
	for value := int64(1); value <= 5; value++ {
		var (
			previous [6]int64
			errs     [len(previous)]error
			raisers  sync.WaitGroup
		)
		for i := range previous {
			raisers.Go(func() { previous[i], errs[i] = clients[i%3].Store.Raise(s.ctx, newMark(s.key, value, 0)) })
		}
		raisers.Wait()
		winners := 0
		for i, err := range errs {
			s.must("Raise", err)
			if previous[i] < value {
				winners++
			}
		}
		equal(s, "raisers who saw a smaller value", winners, 1)
	}
}

func marksAreSeparateFromKeysAndEachOther(s *scene) {
	a := s.client()
	names := s.awkwardKeys()
	holder := a.hold(names[0], 1)
	for i, name := range names {
		equal(s, "the mark "+name, a.raise(newMark(name, int64(i+1), time.Hour)), 0)
	}
	holder.renew().release()
	for i, name := range names {
		equal(s, "the mark "+name, a.mark(name), int64(i+1))
	}
	a.hold(names[1], 1).release()
	a.awaitList(s.prefix)
}

func markExpiresAfterTheRaiseThatSetIt(s *scene) {
	a, b := s.client(), s.client()
	kept, extended, shortened := s.prefix+"kept", s.prefix+"extended", s.prefix+"shortened"
	a.raise(newMark(kept, 1, s.short))
	a.raise(newMark(kept, 2, 0))
	a.raise(newMark(extended, 1, s.short))
	a.raise(newMark(extended, 2, time.Hour))
	a.raise(newMark(shortened, 1, 0))
	a.raise(newMark(shortened, 2, s.short))

	sent := time.Now()
	a.raise(newMark(s.key, 5, s.short))
	// A call that raises nothing leaves the expiry alone.
	if b.raise(newMark(s.key, 5, time.Hour)) != 5 && time.Since(sent) >= s.short*9/10 {
		s.retryf("the mark expired before it could be raised again")
	}
	s.eventually(func() string { return unless(b.mark(s.key) == 0, "the mark has not expired") })
	if age := time.Since(sent); age < s.short*9/10 {
		s.failf("a mark for %v expired after %v", s.short, age)
	}
	s.eventually(func() string { return unless(b.mark(shortened) == 0, "the shortened mark has not expired") })

	equal(s, "a mark raised for ever", b.mark(kept), 2)
	equal(s, "a mark raised for longer", b.mark(extended), 2)
	equal(s, "the value before, once expired", b.raise(newMark(s.key, 1, 0)), 0)
	equal(s, "the mark when raised anew", a.mark(s.key), 1)
}
