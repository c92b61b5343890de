package memstore

import (
	"context"
	"time"

	"github.com/pawl-go/pawl/core"
)

type mark struct {
	core.Mark
	raiser   *peer
	previous int64
	expires  time.Time
	timer    *time.Timer // frees the mark; nil if it never expires
}

func (p *peer) Raise(_ context.Context, want core.Mark) (int64, error) {
	p.mu.Lock()
	defer p.unlock()
	if err := p.usable(); err != nil {
		return 0, err
	}
	now, previous := time.Now(), int64(0)
	if old := p.marks[want.Name]; old != nil && (old.timer == nil || now.Before(old.expires)) {
		switch {
		case old.raiser == p && old.ID == want.ID:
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

	m := &mark{Mark: want, raiser: p, previous: previous, expires: now.Add(want.TTL)}
	p.marks[m.Name] = m
	if m.TTL > 0 {
		m.timer = time.AfterFunc(m.TTL, func() {
			p.mu.Lock()
			defer p.unlock()
			if p.marks[m.Name] == m {
				delete(p.marks, m.Name)
			}
		})
	}
	return previous, nil
}
