package zkstore

import (
	"encoding/binary"
	"net"
	"sync/atomic"
	"time"
)

// A request starts with its length, id and operation, and the reply to the
// handshake with its length, version and timeout: four bytes each.
const (
	headerLen    = 12
	opSetAuth    = 100
	opSetWatches = 101
)

// rewatchWait bounds the wait for a client to renew its watches on a new socket.
const rewatchWait = 100 * time.Millisecond

// A socket is a connection to one server. It learns the session timeout that
// the server grants, which the client keeps to itself, and closes itself when
// the server leaves a request unanswered.
type socket struct {
	net.Conn
	dialled  time.Time
	greeting []byte // the first bytes from the server

	patience time.Duration
	watchdog *time.Timer
	owed     atomic.Bool // a request was written since the last read

	// The client renews its watches from the last write that it has heard of, and
	// reads that number with no lock. A reply that came first would move it past
	// changes that were never announced, so replies wait their turn.
	rewatch   atomic.Bool // is still expected
	overtaken atomic.Bool
	rewatched chan struct{}
}

func newSocket(raw net.Conn, patience time.Duration, rewatch bool) *socket {
	s := &socket{Conn: raw, dialled: time.Now(), patience: patience, rewatched: make(chan struct{})}
	s.rewatch.Store(rewatch)
	s.watchdog = time.AfterFunc(patience, func() {
		if s.owed.Load() {
			_ = raw.Close()
		}
	})
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.owed.Store(false)
	if missing := headerLen - len(s.greeting); missing > 0 {
		s.greeting = append(s.greeting, p[:min(n, missing)]...)
	}
	if s.overtaken.Swap(false) {
		select {
		case <-s.rewatched:
		case <-time.After(rewatchWait):
			s.rewatch.Store(false)
		}
	}
	return n, err
}

// Write is given one whole request. It reports a failure by closing the socket,
// since an error while it resends credentials would deadlock the client.
func (s *socket) Write(request []byte) (int, error) {
	if !s.owed.Swap(true) {
		s.watchdog.Reset(s.patience)
	}
	if s.rewatch.Load() && len(s.greeting) == headerLen {
		switch lastWord(request[:headerLen]) {
		case opSetAuth:
		case opSetWatches:
			s.rewatch.Store(false)
			close(s.rewatched)
		default:
			s.overtaken.Store(true)
		}
	}
	if _, err := s.Conn.Write(request); err != nil {
		_ = s.Close()
	}
	return len(request), nil
}

func (s *socket) Close() error {
	s.watchdog.Stop()
	return s.Conn.Close()
}

// granted returns the session's timeout, once the handshake has succeeded.
func (s *socket) granted() time.Duration {
	return time.Duration(lastWord(s.greeting)) * time.Millisecond
}

func lastWord(header []byte) uint32 { return binary.BigEndian.Uint32(header[headerLen-4:]) }
