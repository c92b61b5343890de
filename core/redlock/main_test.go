package redlock_test

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redlock"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report each fault that the tests make
	goleak.VerifyTestMain(rig.Main(m))
}

const (
	// patience bounds waits for what must happen, on a machine that may be loaded.
	patience = 30 * time.Second
	maxTTL   = 4 * time.Second
)

// A fleet is independent servers.
type fleet []*rig.Redis

// startFleet starts servers that can vote at once.
func startFleet(tb rig.TB, size int, opts ...rig.RedisOption) fleet {
	f := make(fleet, size)
	for i := range f {
		f[i] = rig.StartRedis(tb, opts...)
		for _, prefix := range prefixes {
			setState(f[i], prefix, 0)
		}
	}
	return f
}

// A set of servers that overlaps another must not share its prefix.
var prefixes = map[int]string{3: "pawl", 5: "five"}

// setState makes a server old enough to vote, with a counter that is ahead of
// its clock by so much.
func setState(server *rig.Redis, prefix string, ahead time.Duration) {
	server.Do("eval", `redis.call('SET', KEYS[1], struct.pack('<Bddddd', 1, 1, ARGV[1], 0, 0, 0)) return 1`,
		1, prefix+":redlock:{00}:state", time.Now().Add(ahead).UnixMicro())
}

// shared is for tests that harm only their own links.
var shared = rig.Shared(func(tb rig.TB) fleet { return startFleet(tb, 5) })

// A process has its own store, and a link to each server.
type process struct {
	*core.Locker
	store *redlock.Store
	links []*rig.Proxy
}

func (f fleet) connect(tb testing.TB) (clients []redis.UniversalClient, links []*rig.Proxy) {
	tb.Helper()
	for _, server := range f {
		client, link := server.ProxiedClient(tb)
		clients, links = append(clients, client), append(links, link)
	}
	return clients, links
}

func newStore(tb testing.TB, clients []redis.UniversalClient, opts ...redlock.Option) *redlock.Store {
	tb.Helper()
	prefix := redlock.Prefix(prefixes[len(clients)])
	store, err := redlock.New(tb.Context(), clients, append([]redlock.Option{prefix, redlock.MaxTTL(maxTTL)}, opts...)...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = store.Close() })
	return store
}

func (f fleet) process(tb testing.TB, opts ...redlock.Option) process {
	tb.Helper()
	clients, links := f.connect(tb)
	return newProcess(tb, clients, links, opts...)
}

func newProcess(tb testing.TB, clients []redis.UniversalClient, links []*rig.Proxy, opts ...redlock.Option) process {
	tb.Helper()
	store := newStore(tb, clients, opts...)
	return process{core.New(store, core.TTL(maxTTL), core.Wait(patience)), store, links}
}

// awaitJoin waits until p reaches every server, which New does not promise.
func (f fleet) awaitJoin(t *testing.T, p process) {
	t.Helper()
	rig.Await(t, "every server to join", func() error {
		key := newKey()
		defer p.lock(t, key).mustUnlock(t)
		return f.checkRecords(key)
	})
}

// checkRecords fails unless every server has a record of key.
func (f fleet) checkRecords(key string) error {
	if slices.ContainsFunc(f, func(server *rig.Redis) bool { return record(server, key) == "" }) {
		return errors.New("a server has no record")
	}
	return nil
}

// onLinks returns a function that applies a fault to all of p's links.
func (p process) onLinks(fault func(*rig.Proxy)) func() {
	return func() {
		for _, link := range p.links {
			fault(link)
		}
	}
}

type hold struct {
	ctx    context.Context
	token  int64
	unlock func() error
}

func (p process) lock(tb testing.TB, key string, opts ...core.Option) hold {
	tb.Helper()
	ctx, unlock, err := p.Lock(context.Background(), core.Key(key), opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = unlock() })
	token, _ := core.Token(ctx, key)
	return hold{ctx, token, unlock}
}

// try reports why key cannot be had at once.
func (p process) try(key string) error {
	return p.Do(context.Background(), core.Key(key), nothing, core.Wait(0))
}

func (h hold) mustUnlock(tb testing.TB) {
	tb.Helper()
	wantErr(tb, h.unlock(), nil)
}

func wantErr(tb testing.TB, err, want error) {
	tb.Helper()
	if !errors.Is(err, want) {
		tb.Fatalf("got error %v, want %v", err, want)
	}
}

// record returns what a server has stored for a lock, if anything.
func record(server *rig.Redis, key string) string {
	const find = `for _, k in ipairs(redis.call('KEYS', '*:lock:*')) do
		if k:sub(-#ARGV[1]) == ARGV[1] then return redis.call('GET', k) or '' end
	end
	return ''`
	text, _ := server.Do("eval", find, 0, ":lock:"+key).Text()
	return text
}

// hasWaiters reports whether the record is a packed one.
func hasWaiters(server *rig.Redis, key string) bool {
	return strings.HasPrefix(record(server, key), "\x95")
}

func awaitRecord(tb testing.TB, server *rig.Redis, key string) {
	tb.Helper()
	rig.Await(tb, "a record of "+key, func() error { return fleet{server}.checkRecords(key) })
}

func newKey() string { return rand.Text() }

func nothing(context.Context) error { return nil }

func receive[T any](tb testing.TB, what string, ch <-chan T) (v T) {
	tb.Helper()
	select {
	case v = <-ch:
	case <-time.After(patience):
		tb.Fatal("still waiting for " + what)
	}
	return v
}

func newClient(tb testing.TB, opts *redis.Options) *redis.Client {
	tb.Helper()
	client := redis.NewClient(opts)
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// passHooks is the part of a hook that the tests leave alone.
type passHooks struct{}

func (passHooks) DialHook(next redis.DialHook) redis.DialHook { return next }

func (passHooks) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func mentions(cmd redis.Cmder, key string) bool {
	return slices.ContainsFunc(cmd.Args(), func(arg any) bool {
		text, ok := arg.(*string)
		return ok && strings.HasSuffix(*text, key)
	})
}
