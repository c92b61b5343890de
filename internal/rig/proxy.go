package rig

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

// Proxy forwards TCP connections to a server and injects faults. Its methods
// are safe for concurrent use, and apply to open connections and to new ones.
type Proxy struct {
	// Addr is where clients connect.
	Addr string

	tb      TB
	workers sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener // nil while refusing
	target   string
	delay    time.Duration
	stalls   [2]chan struct{} // by direction; closed and cleared by Resume
	drop     *drop            // waits for its request
	links    map[*link]struct{}
	tweaks   tweaks
}

type direction int

const (
	requests direction = iota
	replies
)

// DropMode says what a client sees in place of a dropped reply.
type DropMode int

const (
	// Cut closes the connection.
	Cut DropMode = iota
	// Swallow leaves the connection open and silent until the client next writes.
	Swallow
)

type drop struct {
	mode    DropMode
	request []byte
	done    chan struct{}
}

// StartProxy starts a proxy to the server at target.
func StartProxy(tb TB, target string) *Proxy {
	tb.Helper()
	p := &Proxy{Addr: FreeAddr(tb), tb: tb, target: target, links: map[*link]struct{}{}}
	p.Resume()
	tb.Cleanup(func() {
		p.Refuse()
		p.workers.Wait()
	})
	return p
}

// Delay adds oneWay of latency in each direction, so twice that to a round
// trip. Bytes in flight do not hold up those behind them.
func (p *Proxy) Delay(oneWay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = oneWay
}

// Stall makes the proxy a black hole: it accepts connections, and passes on
// neither bytes nor a close. Resume delivers what was held back, as a network
// that heals does; call CutAll first to lose it.
func (p *Proxy) Stall() { p.stall(requests, replies) }

// StallReplies is like Stall, but the server still gets what clients send.
func (p *Proxy) StallReplies() { p.stall(replies) }

func (p *Proxy) stall(directions ...direction) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, dir := range directions {
		if p.stalls[dir] == nil {
			p.stalls[dir] = make(chan struct{})
		}
	}
}

// Refuse cuts all connections and refuses new ones, as a dead server does.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	p.mu.Unlock()
	p.CutAll()
}

// Resume ends Stall, StallReplies and Refuse. A delay stays.
func (p *Proxy) Resume() {
	p.tb.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	for dir, stall := range p.stalls {
		if stall != nil {
			close(stall)
			p.stalls[dir] = nil
		}
	}
	if p.listener != nil {
		return
	}
	// A child that is being forked keeps the old listener open for a moment.
	Await(p.tb, "the proxy's port", func() (err error) {
		p.listener, err = net.Listen("tcp", p.Addr)
		return err
	})
	listener := p.listener
	p.workers.Go(func() { p.accept(listener) })
}

// CutAll closes the open connections, and loses what they have in flight.
func (p *Proxy) CutAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Retarget sends new connections to another server, and cuts the open ones.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	p.target = target
	p.mu.Unlock()
	p.CutAll()
}

// DropReply lets through the next request that contains the given text, or the
// very next one if that is empty, and drops the reply. The channel is closed
// once it has. A second call replaces a drop that has not met its request.
//
// The proxy knows no protocol: the reply is whatever the server next sends on
// that connection.
func (p *Proxy) DropReply(mode DropMode, containing string) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop = &drop{mode: mode, request: []byte(containing), done: make(chan struct{})}
	return p.drop.done
}

// tweaks fit a proxy to the links between ZooKeeper's members.
type tweaks struct {
	edit      func([]byte) []byte // changes what clients send; may be nil
	redialFor time.Duration       // how long the server may take to listen
}

func (p *Proxy) tweak(t tweaks) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tweaks = t
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l := &link{proxy: p, client: client}
		l.ctx, l.cancel = context.WithCancel(context.Background())
		p.mu.Lock()
		p.links[l] = struct{}{}
		if p.listener != listener {
			l.cut()
		}
		l.tweaks = p.tweaks
		target := p.target
		p.mu.Unlock()
		p.workers.Go(func() {
			l.serve(target)
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}

func (p *Proxy) faults(dir direction) (delay time.Duration, stall <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.delay, p.stalls[dir]
}

// takeDrop returns the waiting drop if data completes its request. The text may
// have begun in previous.
func (p *Proxy) takeDrop(previous, data []byte) *drop {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := p.drop
	if d == nil {
		return nil
	}
	overlap := min(len(previous), max(0, len(d.request)-1))
	if !bytes.Contains(append(bytes.Clone(previous[len(previous)-overlap:]), data...), d.request) {
		return nil
	}
	p.drop = nil
	return d
}
