package redlock_test

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestTokensRiseAcrossMajoritiesWhoseClocksDiffer(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	processes := []process{f.process(t), f.process(t), f.process(t)}
	for i, p := range processes {
		p.links[(i+2)%3].Refuse() // process i has servers i and i+1
	}
	var last int64
	for i, p := range processes {
		// The next majority lacks this server, and only the write-back tells it.
		setState(f[i], "pawl", time.Duration(i+1)*time.Hour)
		for _, p := range []process{p, processes[(i+1)%3]} {
			h := p.lock(t, "key")
			if h.token <= last {
				t.Fatalf("token %d follows %d", h.token, last)
			}
			last = h.token
			h.mustUnlock(t)
		}
	}
}

func TestHoldOutlastsARestartOfEachServerInTurn(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	a, b := f.process(t), f.process(t)
	h := a.lock(t, "key")
	for _, server := range f {
		awaitRecord(t, server, "key")
	}
	for _, server := range f {
		server.Restart()
		awaitRecord(t, server, "key")
	}
	rig.Await(t, "the rival to hear from a majority", func() error {
		err := b.try("key")
		if err == nil {
			t.Fatal("a rival was granted the key")
		}
		if errors.Is(err, core.ErrBusy) {
			return nil
		}
		return err
	})
	info, err := b.Inspect(t.Context(), "key")
	if err != nil || info.Holding != 1 || info.Holders[0].Token != h.token {
		t.Fatalf("Inspect gives %+v, %v; want token %d", info, err, h.token)
	}
	h.mustUnlock(t)
}

// The test renews by itself: a renewal that straddled the wipe could rightly
// restore the hold.
func TestHoldIsLostWhenAMajorityIsWiped(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	a, b := f.process(t), f.process(t)
	f.awaitJoin(t, a)
	_, err := a.RaiseMark(t.Context(), "mark", 7, 0)
	wantErr(t, err, nil)
	const delay = 100 * time.Millisecond
	a.links[0].Delay(delay) // so that its write-back comes after the wipe
	e := core.Entry{Key: "key", ID: 1 << 40, Limit: 1, TTL: maxTTL}
	status, err := a.store.Acquire(t.Context(), e, func(core.Notice) {})
	wantErr(t, err, nil)
	e.Grant = status.Grant
	for _, server := range f {
		awaitRecord(t, server, "key")
	}

	wiped := time.Now()
	f[0].Do("flushall")
	f[1].Do("flushall")
	value, markErr := b.Mark(t.Context(), "mark")
	if err := b.try("free"); time.Since(wiped) < maxTTL {
		wantErr(t, err, core.ErrUnavailable)
		if !errors.Is(markErr, core.ErrUnavailable) {
			t.Fatalf("servers that have just forgotten the mark gave %d, %v", value, markErr)
		}
	}

	time.Sleep(6 * delay) // for the write-back, and a request that must not follow it
	_, err = a.store.Renew(t.Context(), e)
	wantErr(t, err, core.ErrLost)
	if record(f[0], "key")+record(f[1], "key") != "" {
		t.Fatal("a hold that no majority had was restored")
	}
	if next := b.lock(t, "key"); next.token/core.TurnSize <= e.Grant {
		t.Fatalf("token %d follows grant %d", next.token, e.Grant)
	}
}

// The rival is a new process, which cannot know what the server had.
func TestServerThatForgotAHoldHasNoVoteUntilItHasRunOut(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for name, forget := range map[string]func(*rig.Redis){
		"flush":                   func(server *rig.Redis) { server.Do("flushall") },
		"restart from a snapshot": (*rig.Redis).Restart,
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := startFleet(t, 3)
				a := f.process(t)
				a.links[2].Refuse()
				f[1].Do("save")
				h := a.lock(t, "key")
				a.onLinks((*rig.Proxy).Refuse)()
				forget(f[1])

				b := f.process(t)
				b.links[0].Refuse()
				b.lock(t, "key")
				wantErr(t, core.Lost(h.ctx), core.ErrLost)
			})
		})
	}
}

func TestDeadMajorityIsAnOutageEvenIfTheRestSayBusy(t *testing.T) {
	t.Parallel()
	f, key := shared(t)[:3], newKey()
	a, b := f.process(t), f.process(t)
	a.lock(t, key)
	b.links[0].Refuse()
	wantErr(t, b.try(key), core.ErrBusy)
	b.links[1].Refuse()
	wantErr(t, b.try(key), core.ErrUnavailable)
}

// It counts goroutines, and so runs alone. The silent server never times out, so
// a call that waited for it would fail.
func TestSilentMinorityIsNotWaitedForAndPilesUpNothing(t *testing.T) {
	f, prefix := shared(t)[:3], newKey()
	clients, links := f.connect(t)
	opts := f[0].Options()
	opts.Addr, opts.ReadTimeout, opts.PoolSize = links[0].Addr, -1, 1000
	clients[0] = newClient(t, opts)
	p := newProcess(t, clients, links)
	links[0].Stall()

	before := runtime.NumGoroutine()
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for i := range 100 {
				if err := p.Do(t.Context(), core.Key(prefix+strconv.Itoa(worker*1000+i)), nothing); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	if grown := runtime.NumGoroutine() - before; grown > 200 { // the proxy's count too
		t.Errorf("800 holds left %d more goroutines", grown)
	}

	h := p.lock(t, prefix)
	listed := 0
	for _, err := range p.List(t.Context(), prefix) {
		wantErr(t, err, nil)
		listed++
	}
	if listed != 1 {
		t.Errorf("List gave %d keys, want 1", listed)
	}
	h.mustUnlock(t)
}

func TestFullServersStillRenewAndRelease(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3)
	store := f.process(t).store
	e := core.Entry{Key: "key", ID: 1, Limit: 1, TTL: maxTTL}
	status, err := store.Acquire(t.Context(), e, func(core.Notice) {})
	wantErr(t, err, nil)
	for _, server := range f {
		server.Do("config", "set", "maxmemory", "1")
	}
	_, err = store.Acquire(t.Context(), core.Entry{Key: "other", ID: 2, Limit: 1, TTL: maxTTL}, func(core.Notice) {})
	if err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Fatalf("a new lock gave %v, want the servers' OOM", err)
	}
	e.Grant, e.Queued = status.Grant, 1
	_, err = store.Renew(t.Context(), e)
	wantErr(t, err, nil)
	wantErr(t, store.Release(t.Context(), e), nil)
}

func TestServerThatIsDownAtNewJoinsLater(t *testing.T) {
	t.Parallel()
	f, key := shared(t)[:3], newKey()
	clients, links := f.connect(t)
	links[0].Refuse()
	p := newProcess(t, clients, links)
	p.lock(t, key).mustUnlock(t)
	links[0].Resume()
	links[1].Refuse()
	rig.Await(t, "a lock with the late server's vote", func() error { return p.try(newKey()) })
}
