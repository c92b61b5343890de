package memstore

import (
	"context"
	"time"

	"github.com/pawl-go/pawl/core"
)

type mark struct {
	core.Mark
	raiser   *Store
	previous int64
	expires  time.Time
	timer    *time.Timer // frees the mark; nil if it never expires
}

// Raise implements [core.Store].
func (s *Store) Raise(_ context.Context, want core.Mark) (int64, error) {
	s.mu.Lock()
	defer s.unlock()
	if err := s.usable(); err != nil {
		return 0, err
	}
	now, previous := time.Now(), int64(0)
	if old := s.marks[want.Name]; old != nil && (old.timer == nil || now.Before(old.expires)) {
		switch {
		case old.raiser == s && old.ID == want.ID:
			return old.previous, nil
		case old.Value >= want.Value:
			return old.Value, nil
		case old.timer != nil:
			old.timer.Stop()
		}
		previous = old.Value
	}
	if want.Value == 0 {
		return 0, nil
	}

	m := &mark{Mark: want, raiser: s, previous: previous, expires: now.Add(want.TTL)}
	s.marks[m.Name] = m
	if m.TTL > 0 {
		m.timer = time.AfterFunc(m.TTL, func() {
			s.mu.Lock()
			defer s.unlock()
			if s.marks[m.Name] == m {
				delete(s.marks, m.Name)
			}
		})
	}
	return previous, nil
}
