//go:build unix

package faultrun

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/storeurl"
	"github.com/pawl-go/pawl/sqlfence"
)

const (
	workers = 2 // in each client, so that holds also pass within a process
	// The pace keeps each key about a third busy, at little cost in CPU.
	maxRest, maxThought = 1200 * time.Millisecond, 120 * time.Millisecond
	sampleInterval      = 20 * time.Millisecond
)

var accounts = []string{"ann", "bob", "cyd", "dee"}

// clientConfig is all that a client process is told.
type clientConfig struct {
	Name     string
	Seed     uint64
	Store    string            // a store URL
	Routes   map[string]string // the proxy for each server that Sentinel or Cluster may name
	Lease    time.Duration
	Database string
	Unfenced bool
	Events   string // the file to append to
	Linger   string // while this file exists, a transfer waits between its read and its write
}

func now() Instant {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // it fails only for an unknown clock
	return Instant(ts.Nano())
}

// A teller is the program of a client process.
type teller struct {
	clientConfig
	locks  *core.Locker
	queues bool // the store supports Fair
	guard  *sqlfence.Guard
	events *os.File
}

// runClient returns only if the client cannot start.
func runClient(config string) error {
	var t teller
	if err := json.Unmarshal([]byte(config), &t.clientConfig); err != nil {
		return err
	}
	u, err := storeurl.Parse(t.Store)
	if err != nil {
		return err
	}
	db, err := sql.Open("pgx", t.Database)
	if err != nil {
		return err
	}
	if t.events, err = os.OpenFile(t.Events, os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return err
	}
	store, err := t.open(u)
	for ; errors.Is(err, core.ErrUnavailable); store, err = t.open(u) {
		log.Print(err)
		time.Sleep(200 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	t.locks = core.New(store, core.TTL(t.Lease), core.Wait(2*t.Lease))
	t.queues, t.guard = u.Kind != storeurl.Redlock, sqlfence.New(db, sqlfence.Postgres)
	for worker := range uint64(workers) {
		go func() {
			random := rand.New(rand.NewPCG(t.Seed, worker))
			for n := 0; ; n++ {
				t.transfer(fmt.Sprintf("%s/%d/%d/%d", t.Name, os.Getpid(), worker, n), random)
				time.Sleep(upTo(random, maxRest))
			}
		}()
	}
	select {}
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func (t *teller) open(u *storeurl.URL) (core.Store, error) {
	ctx := context.Background()
	if u.Kind != storeurl.Sentinel && u.Kind != storeurl.Cluster {
		store, _, err := u.Open(ctx)
		return store, err
	}
	// These servers give out each other's addresses, which would bypass the proxies.
	settings := &redis.UniversalOptions{Addrs: u.Addrs, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, cmp.Or(t.Routes[addr], addr))
	}}
	if u.Kind == storeurl.Sentinel {
		settings.MasterName = sentinelName
	}
	var opts []redisstore.Option
	if u.Acks != nil {
		opts = append(opts, redisstore.Acks(*u.Acks))
	}
	client := redis.NewUniversalClient(settings)
	store, err := redisstore.New(ctx, client, opts...)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return store, nil
}

func (t *teller) transfer(id string, random *rand.Rand) {
	order := random.Perm(len(accounts))
	posting := Posting{Payer: accounts[order[0]], Payee: accounts[order[1]], Amount: 1 + random.Int64N(100)}
	claim, thought := core.Key(posting.Payer, posting.Payee), upTo(random, maxThought)
	var opts []core.Option
	if random.IntN(4) == 0 && t.queues {
		opts = append(opts, core.Fair())
	}

	asked := now()
	held, unlock, err := t.locks.Lock(context.Background(), claim, opts...)
	if err != nil {
		log.Print(now(), " ", err)
		return
	}
	t.record(Event{Kind: Granted, At: now(), Transfer: id, Client: t.Name, Asked: asked, Tokens: core.Tokens(held)})
	sample := func() {
		// The clock is read first, so that a pause in between cannot stretch the hold.
		if at := now(); core.Lost(held) == nil {
			t.record(Event{Kind: Live, At: at, Transfer: id})
		}
	}
	sample()

	if t.Unfenced {
		claim = core.None()
	}
	// The work ignores a loss, as a paused process must, so only the fence can stop it.
	err = t.move(context.WithoutCancel(held), claim, id, posting, func() {
		for end := now() + thought; now() < end; sample() {
			time.Sleep(sampleInterval)
		}
		if t.mustLinger() {
			t.record(Event{Kind: Lingering, At: now(), Transfer: id})
		}
		for ; t.mustLinger(); sample() {
			time.Sleep(sampleInterval)
		}
	})
	sample()
	outcome := Event{Kind: Committed, At: now(), Transfer: id}
	if errors.Is(err, sqlfence.ErrStale) {
		outcome.Kind = Refused
	} else if err != nil {
		outcome.Kind, outcome.Err = Failed, err.Error()
	}
	t.record(outcome)
	if err := unlock(); err != nil {
		log.Print(now(), " ", id, ": ", err)
	}
}

// move reads in one transaction and writes in another, so that the database's own
// locks do not protect it.
func (t *teller) move(ctx context.Context, fenced core.Claim, id string, p Posting, think func()) error {
	var payer, payee Account
	err := t.guard.Tx(ctx, fenced, func(ctx context.Context, tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `SELECT a.balance, a.version, b.balance, b.version
			FROM account a, account b WHERE a.name = $1 AND b.name = $2`, p.Payer, p.Payee,
		).Scan(&payer.Balance, &payer.Version, &payee.Balance, &payee.Version)
	})
	if err != nil {
		return err
	}
	think()
	payer, payee = payer.plus(-p.Amount), payee.plus(p.Amount)
	return t.guard.Tx(ctx, fenced, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `WITH
			debit AS (UPDATE account SET balance = $5, version = $6 WHERE name = $2),
			credit AS (UPDATE account SET balance = $7, version = $8 WHERE name = $3)
			INSERT INTO ledger VALUES ($1, $2, $3, $4)`,
			id, p.Payer, p.Payee, p.Amount, payer.Balance, payer.Version, payee.Balance, payee.Version)
		return err
	})
}

func (t *teller) mustLinger() bool {
	_, err := os.Stat(t.Linger)
	return err == nil
}

// record appends e in one write, so that the lines of all clients stay whole.
func (t *teller) record(e Event) {
	if err := json.NewEncoder(t.events).Encode(e); err != nil {
		log.Fatal(err)
	}
}
