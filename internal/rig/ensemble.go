package rig

import (
	"errors"
	"sync"
)

// Ensemble is a group of etcd or ZooKeeper servers, or a single one.
type Ensemble struct {
	Members []*Member
	// Cert is nil without [EnsembleTLS].
	Cert *Certificate

	tb    TB
	leads func(*Member) (bool, error) // fails unless the member serves clients

	mu    sync.Mutex
	links []peerLink
	apart map[*Member]bool
}

// Member is a server of an Ensemble. It keeps its data across a restart.
// Restart returns once it listens, since it may have no quorum to join.
type Member struct {
	*Process
	// Addr is where clients connect.
	Addr string
}

// peerLink carries the connections that one member opens to another.
type peerLink struct {
	from, to *Member
	proxy    *Proxy
}

// EnsembleOption configures the members of an Ensemble.
type EnsembleOption func(*ensembleConfig)

type ensembleConfig struct {
	settings []string
	tls      bool
}

// EnsembleSettings adds flags to etcd's command line, as in
// "--unsafe-no-fsync=false", or lines to zoo.cfg, as in "maxSessionTimeout=2000".
func EnsembleSettings(settings ...string) EnsembleOption {
	return func(c *ensembleConfig) { c.settings = append(c.settings, settings...) }
}

// EnsembleTLS makes each member's Addr speak TLS, with a generated certificate.
func EnsembleTLS() EnsembleOption { return func(c *ensembleConfig) { c.tls = true } }

func newEnsemble(tb TB, size int, opts []EnsembleOption) (*Ensemble, []string) {
	tb.Helper()
	var c ensembleConfig
	for _, opt := range opts {
		opt(&c)
	}
	e := &Ensemble{tb: tb, apart: map[*Member]bool{}}
	if c.tls {
		e.Cert = NewCertificate(tb)
	}
	for range size {
		e.Members = append(e.Members, &Member{Addr: FreeAddr(tb)})
	}
	return e, c.settings
}

func (e *Ensemble) link(from, to *Member, target string) *Proxy {
	e.tb.Helper()
	proxy := StartProxy(e.tb, target)
	e.links = append(e.links, peerLink{from, to, proxy})
	return proxy
}

func (m *Member) listening() error { return dialable(m.Addr) }

func (e *Ensemble) start() {
	e.tb.Helper()
	for _, m := range e.Members {
		m.spawn()
	}
	for _, m := range e.Members {
		m.awaitReady()
	}
	e.AwaitHealthy()
}

// Addrs returns the members' client addresses.
func (e *Ensemble) Addrs() []string {
	addrs := make([]string, len(e.Members))
	for i, m := range e.Members {
		addrs[i] = m.Addr
	}
	return addrs
}

// AwaitHealthy waits until every member serves clients.
func (e *Ensemble) AwaitHealthy() {
	e.tb.Helper()
	for _, m := range e.Members {
		Await(e.tb, m.Addr+" to serve", func() error {
			_, err := e.leads(m)
			return err
		})
	}
}

// Leader waits until a member that is not partitioned leads, and returns it.
// After that member is killed, paused or partitioned, it awaits the election.
func (e *Ensemble) Leader() *Member {
	e.tb.Helper()
	return awaitAny(e.tb, "a leader", e.Members, func(m *Member) error {
		e.mu.Lock()
		apart := e.apart[m]
		e.mu.Unlock()
		if !apart {
			if leads, err := e.leads(m); leads || err != nil {
				return err
			}
		}
		return errors.New("no member leads")
	})
}

// Partition stalls the links between m and its peers. Clients still reach it.
func (e *Ensemble) Partition(m *Member) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.apart[m] = true
	for _, l := range e.links {
		if l.from == m || l.to == m {
			l.proxy.Stall()
		}
	}
}

// Heal ends every partition.
func (e *Ensemble) Heal() {
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.apart)
	for _, l := range e.links {
		l.proxy.Resume()
	}
}
