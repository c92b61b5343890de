package zkstore

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/pawl-go/pawl/core/internal/queue"
)

// A session is a conn that owns entries.
type session struct {
	*conn
	beats chan struct{} // in place of calls, so that they wait behind none

	touchMu sync.Mutex
	touches []touch // that the leader may not have heard of yet
}

// A touch is a request, which restarts the session's timeout.
type touch struct{ sent, answered time.Time }

func (b *backend) Open(ctx context.Context, timeout time.Duration) (queue.Session, error) {
	c, err := b.connect(timeout, queue.ErrSessionOver)
	if err != nil {
		return nil, err
	}
	if err := c.setUp(ctx); err != nil {
		c.end(err)
		return nil, err
	}
	return &session{conn: c, beats: make(chan struct{}, maxCalls)}, nil
}

func (s *session) Timeout() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timeout
}

// Beat counts the timeout from the last request that the leader has surely heard
// of. A handshake reaches it at once. Other requests, writes too, count only when
// the follower reports them in answer to a ping, and the leader pings twice a
// tick: four times or more in a timeout. So when the first write here returns,
// the follower has answered a ping that it got after any touch a quarter of a
// timeout older, and when the second returns, that answer has arrived.
func (s *session) Beat(ctx context.Context) (time.Time, error) {
	return callWithin(ctx, s.conn, s.beats, func() (time.Time, error) {
		s.mu.Lock()
		heard := s.greeted
		s.mu.Unlock()
		latest := touch{sent: time.Now()}
		if err := s.quorumWrite(); err != nil {
			return time.Time{}, err
		}
		latest.answered = time.Now()
		if err := s.quorumWrite(); err != nil {
			return time.Time{}, err
		}

		timeout := s.Timeout()
		s.touchMu.Lock()
		defer s.touchMu.Unlock()
		s.touches = slices.DeleteFunc(append(s.touches, latest), func(t touch) bool {
			reported := latest.sent.Sub(t.answered) >= timeout/4
			if reported && t.sent.After(heard) {
				heard = t.sent
			}
			return reported
		})
		return heard.Add(timeout), nil
	})
}

func (s *session) Member(key string, limit int) queue.Member {
	return &member{conn: s.conn, key: key, prefix: queue.NodeName(rand.Text()[:20], limit) + "_"}
}

func (s *session) Close() {
	s.end(queue.ErrSessionOver)
	<-s.closed
}
