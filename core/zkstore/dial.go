package zkstore

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"time"

	"github.com/pawl-go/pawl/core/internal/queue"
)

const (
	minRedialPause = 20 * time.Millisecond
	maxRedialPause = 250 * time.Millisecond
)

// A serverList chooses and dials a conn's servers, on one goroutine of the
// client. The client's own resolves names only once, and rests a whole second
// after each round, which is much of a lease.
type serverList struct {
	conn     *conn
	servers  []string
	next     int
	attempts int // since the last session
}

func (l *serverList) Init(servers []string) error {
	l.servers = servers
	return nil
}

func (l *serverList) Len() int { return len(l.servers) }

func (l *serverList) Connected() { l.attempts = 0 }

// Next asks for a rest once the conn has ended, as only then does the client
// look whether it was closed.
func (l *serverList) Next() (server string, rest bool) {
	l.next = (l.next + 1) % len(l.servers)
	return l.servers[l.next], l.conn.life.Err() != nil
}

func (l *serverList) dial(_, server string, _ time.Duration) (net.Conn, error) {
	c := l.conn
	if rounds := l.attempts / len(l.servers); rounds > 0 && l.attempts%len(l.servers) == 0 {
		queue.Sleep(c.life, min(time.Duration(rounds)*minRedialPause, maxRedialPause))
	}
	l.attempts++

	c.mu.Lock()
	// A silent server is left while the lease can still be saved on another.
	patience := max(c.timeout/4, time.Second)
	if !c.greeted.IsZero() && time.Since(c.lost) > 2*c.timeout {
		// An ensemble that has lost its data refuses the session, but never says so.
		c.end(c.expired)
	}
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	raw, err := dialServer(ctx, server, c.cfg.tls)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.life.Err() != nil {
		_ = raw.Close()
		err = c.life.Err()
	}
	if err != nil {
		c.setState(false, err)
		return nil, err
	}
	c.socket = newSocket(raw, patience, len(c.watches) > 0)
	return c.socket, nil
}

// dialServer tries a name's addresses in random order, since one name may stand
// for a whole ensemble.
func dialServer(ctx context.Context, server string, secure *tls.Config) (raw net.Conn, err error) {
	host, port, err := net.SplitHostPort(server)
	if err != nil {
		return nil, err
	}
	addrs, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	dial := new(net.Dialer).DialContext
	if secure != nil {
		if secure.ServerName == "" {
			secure = secure.Clone()
			secure.ServerName = host
		}
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	for _, i := range rand.Perm(len(addrs)) {
		if raw, err = dial(ctx, "tcp", net.JoinHostPort(addrs[i], port)); err == nil {
			break
		}
	}
	return raw, err
}
