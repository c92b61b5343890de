//go:build unix

package faultrun

import (
	"bufio"
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/sqlfence"
)

var postgres = rig.Shared(func(tb rig.TB) *rig.Postgres { return rig.StartPostgres(tb, "-c", "max_connections=300") })

// A topology is a running store, and the faults that are particular to it.
type topology struct {
	lease   time.Duration
	servers []string                      // every address that a client may dial
	url     func(proxies []string) string // the store's URL, given a proxy for each server
	faults  []fault
	mend    func() // waits until the servers could survive another fault; may be nil
}

// A fault returns once it has undone its harm.
type fault struct {
	name   string
	inject func(*run, *blow)
}

// A blow is one use of a fault, as drawn from the seed.
type blow struct {
	Fault
	victim *client
	pick   int           // chooses among servers or variants
	span   time.Duration // how long the harm lasts
	linger bool          // the victim is between its read and its write throughout
}

// A client is a process, with its own link to each server.
type client struct {
	*rig.Process
	clientConfig
	links []*rig.Proxy
}

// A weakening takes a safeguard away, to show that the checker notices.
type weakening struct {
	unfenced bool
	params   string // added to the store's URL
	program  string // replaces this binary as the client
}

// A run is one topology, its clients and their history.
type run struct {
	*testing.T
	topology
	weakening
	random   *rand.Rand
	database string
	db       *sql.DB
	clients  []*client
	history  History
	events   *bufio.Reader
	partial  []byte // of a line that is being written
}

func startRun(t *testing.T, start func(*testing.T) topology, seed uint64, w weakening) *run {
	r := &run{T: t, weakening: w, random: rand.New(rand.NewPCG(seed, 0)), database: postgres(t).NewDatabase(t)}
	r.topology = start(t)
	r.openBooks()
	events, err := os.Create(r.artifact("events.jsonl"))
	r.must(err)
	t.Cleanup(func() { _ = events.Close() })
	r.events = bufio.NewReader(events)
	for i := range 3 {
		r.clients = append(r.clients, r.startClient(fmt.Sprint("client", i)))
	}
	r.awaitRecovery()
	return r
}

// artifact names a file that go test -artifacts keeps.
func (r *run) artifact(name string) string { return filepath.Join(r.ArtifactDir(), name) }

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *run) startClient(name string) *client {
	c := &client{clientConfig: clientConfig{
		Name: name, Seed: r.random.Uint64(), Routes: map[string]string{}, Lease: r.lease, Database: r.database,
		Unfenced: r.unfenced, Events: r.artifact("events.jsonl"), Linger: r.artifact(name + ".linger"),
	}}
	var proxies []string
	for _, server := range r.servers {
		link := rig.StartProxy(r, server)
		c.links, c.Routes[server], proxies = append(c.links, link), link.Addr, append(proxies, link.Addr)
	}
	c.Store = r.url(proxies) + r.params
	config, err := json.Marshal(c.clientConfig)
	r.must(err)
	if r.program == "" {
		r.program, err = os.Executable()
		r.must(err)
	}
	c.Process = rig.StartProcess(r, func() error { return nil }, r.program, "-client", string(config))
	r.Cleanup(func() {
		output := c.Log()
		r.must(os.WriteFile(r.artifact(name+".log"), []byte(output), 0o600))
		if _, race, found := strings.Cut(output, "WARNING: DATA RACE"); found {
			r.Errorf("%s has a data race:%.4000s", name, race)
		}
	})
	return c
}

// draw takes the next blow from the seed. About half outlast a lease.
func (r *run) draw() *blow {
	return &blow{
		victim: r.clients[r.random.IntN(len(r.clients))], pick: r.random.IntN(1 << 20),
		span: r.lease/10 + upTo(r.random, r.lease*3/2), linger: r.random.IntN(3) > 0,
	}
}

// strike injects one fault, and fails the test unless progress then resumes.
func (r *run) strike(f fault, b *blow) {
	if b.linger {
		r.linger(b.victim)
	}
	b.Name, b.Began = f.name, now()
	r.Logf("%v: %s (%s, pick %d, span %v, linger %t)", b.Began, f.name, b.victim.Name, b.pick, b.span.Round(time.Millisecond), b.linger)
	f.inject(r, b)
	b.Healed = now()
	r.must(os.RemoveAll(b.victim.Linger))
	r.awaitRecovery()
	b.Recovered = now()
	r.history.Faults = append(r.history.Faults, b.Fault)
}

// linger returns once c is between a read and its write, where it then stays.
func (r *run) linger(c *client) {
	r.must(os.WriteFile(c.Linger, nil, 0o600))
	r.await(c, Lingering, 0)
}

// awaitRecovery waits until every client has locked and committed on mended servers.
func (r *run) awaitRecovery() {
	if r.mend != nil {
		r.mend()
	}
	r.awaitProgress(r.clients...)
}

func (r *run) awaitProgress(clients ...*client) {
	since := now()
	for _, c := range clients {
		r.await(c, Committed, since)
	}
}

// await waits until a transfer that c's process was granted after since is at stage.
func (r *run) await(c *client, stage Kind, since Instant) {
	process := fmt.Sprintf("%s/%d/", c.Name, c.PID())
	rig.Await(r, "progress", func() error {
		r.readEvents()
		recent := r.history.Transfers[max(0, len(r.history.Transfers)-1000):]
		if slices.ContainsFunc(recent, func(t *Transfer) bool {
			return t.Stage == stage && t.Granted > since && strings.HasPrefix(t.ID, process)
		}) {
			return nil
		}
		if !c.Running() {
			r.Fatalf("%s has exited:\n%s", c.Name, c.lastWords())
		}
		return stuck{c, stage}
	})
}

// stuck reads the client's log only if it is reported.
type stuck struct {
	*client
	stage Kind
}

func (s stuck) Error() string {
	return fmt.Sprintf("%s has no new %s transfer:\n%s", s.Name, s.stage, s.lastWords())
}

func (c *client) lastWords() string {
	output := c.Log()
	return output[max(0, len(output)-3000):]
}

func (r *run) readEvents() {
	for {
		line, err := r.events.ReadBytes('\n')
		r.partial = append(r.partial, line...)
		if errors.Is(err, io.EOF) {
			return
		}
		r.must(err)
		// A kill can cut a line short, and the next is then appended to it.
		var e Event
		r.must(json.Unmarshal(r.partial[max(0, bytes.LastIndex(r.partial, []byte(`{"Kind"`))):], &e))
		r.history.Add(e)
		r.partial = r.partial[:0]
	}
}

// check judges the history so far.
func (r *run) check() []Violation {
	r.readEvents()
	return r.history.Check(r.readBooks())
}

func (r *run) openBooks() {
	var err error
	r.db, err = sql.Open("pgx", r.database)
	r.must(err)
	r.Cleanup(func() { _ = r.db.Close() })
	_, err = r.db.Exec(`CREATE TABLE account (name text PRIMARY KEY, balance bigint DEFAULT 0, version bigint DEFAULT 0);
		CREATE TABLE ledger (id text PRIMARY KEY, payer text, payee text, amount bigint)`)
	r.must(err)
	_, err = r.db.Exec(`INSERT INTO account SELECT unnest($1::text[])`, accounts)
	r.must(err)
	r.must(sqlfence.New(r.db, sqlfence.Postgres).Migrate(r.Context()))
}

// readBooks uses one statement, and so one snapshot.
func (r *run) readBooks() (books Books) {
	var text []byte
	r.must(r.db.QueryRow(`SELECT json_build_object(
		'Accounts', (SELECT json_object_agg(name, account) FROM account),
		'Ledger', (SELECT json_object_agg(id, ledger) FROM ledger))`).Scan(&text))
	r.must(json.Unmarshal(text, &books))
	return books
}
