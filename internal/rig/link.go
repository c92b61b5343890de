package rig

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

// link is one connection through a Proxy.
type link struct {
	proxy  *Proxy
	client net.Conn
	ctx    context.Context // ends when the link is cut
	cancel context.CancelFunc
	tweaks

	mu         sync.Mutex
	drop       *drop // its request has gone to the server
	swallowing bool
}

// chunk is the result of one read. It has no data at the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

func (l *link) cut() {
	l.cancel()
	_ = l.client.Close()
}

func (l *link) serve(target string) {
	defer l.cut()
	if !l.awaitFlow(requests) {
		return
	}
	server, err := l.dial(target)
	if err != nil {
		return
	}
	var pumps sync.WaitGroup
	pump := func(dir direction, from, to net.Conn) {
		inFlight := make(chan chunk, 1024)
		pumps.Go(func() { l.read(dir, from, inFlight) })
		pumps.Go(func() { l.deliver(dir, inFlight, to) })
	}
	pump(requests, l.client, server)
	pump(replies, server, l.client)
	<-l.ctx.Done()
	_ = server.Close()
	pumps.Wait()
}

func (l *link) dial(target string) (net.Conn, error) {
	for giveUp := time.Now().Add(l.redialFor); ; time.Sleep(10 * time.Millisecond) {
		server, err := new(net.Dialer).DialContext(l.ctx, "tcp", target)
		if err == nil || l.ctx.Err() != nil || !time.Now().Before(giveUp) {
			return server, err
		}
	}
}

func (l *link) read(dir direction, from net.Conn, inFlight chan<- chunk) {
	buf := make([]byte, 32<<10)
	for {
		n, _ := from.Read(buf) // A TCP read gives either bytes or an error.
		if n > 0 && dir == replies && l.dropsReply() {
			continue
		}
		delay, _ := l.proxy.faults(dir)
		select {
		case inFlight <- chunk{bytes.Clone(buf[:n]), time.Now().Add(delay)}:
		case <-l.ctx.Done():
			return
		}
		if n == 0 {
			return
		}
	}
}

func (l *link) deliver(dir direction, inFlight <-chan chunk, to net.Conn) {
	defer l.cut()
	var timer sleeper
	defer timer.close()
	var previous []byte
	for {
		var c chunk
		select {
		case c = <-inFlight:
		case <-l.ctx.Done():
			return
		}
		// Short naps, so that a long delay does not outlast a cut.
		for left := time.Until(c.due); left > 0; left = time.Until(c.due) {
			if timer.sleep(min(left, 20*time.Millisecond)) != nil || l.ctx.Err() != nil {
				return
			}
		}
		if !l.awaitFlow(dir) || len(c.data) == 0 {
			return
		}
		// A peer that is gone ends the link through its own reader, after what it
		// sent has been delivered.
		if dir == requests {
			l.sendRequest(to, previous, c.data)
			previous = c.data
		} else {
			_, _ = to.Write(c.data)
		}
	}
}

// awaitFlow waits out a stall, and reports whether the link is still whole.
func (l *link) awaitFlow(dir direction) bool {
	if _, stall := l.proxy.faults(dir); stall != nil {
		select {
		case <-stall:
		case <-l.ctx.Done():
		}
	}
	return l.ctx.Err() == nil
}

func (l *link) sendRequest(server net.Conn, previous, data []byte) {
	if l.edit != nil {
		data = l.edit(data)
	}
	l.mu.Lock()
	l.swallowing = false
	if d := l.proxy.takeDrop(previous, data); d != nil {
		l.drop = d
		defer l.mu.Unlock() // No cut may come before the request is out.
	} else {
		l.mu.Unlock()
	}
	_, _ = server.Write(data)
}

// dropsReply reports whether the bytes that the server just sent are lost.
func (l *link) dropsReply() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d := l.drop; d != nil {
		l.drop, l.swallowing = nil, true
		if d.mode == Cut {
			l.cut()
		}
		close(d.done)
	}
	return l.swallowing
}
