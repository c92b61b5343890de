package doctest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestTheDocumentedACLLineIsEnough(t *testing.T) {
	t.Parallel()
	lines := matches(`(?m)^(ACL SETUSER .*)`, files(t, ".md")["docs/operations.md"])
	if len(lines) != 1 {
		t.Fatalf("the page has %d ACL lines", len(lines))
	}
	var setUser []any
	for word := range strings.FieldsSeq(lines[0]) {
		setUser = append(setUser, word)
	}

	const login = "shop:PASSWORD@"
	for name, start := range map[string]func(*testing.T) (url string, servers []*rig.Redis){
		"replicated": func(t *testing.T) (string, []*rig.Redis) {
			primary := rig.StartRedis(t)
			return "redis://" + login + primary.Addr, []*rig.Redis{primary, primary.StartReplica(t)}
		},
		"cluster": func(t *testing.T) (string, []*rig.Redis) {
			cluster := rig.StartCluster(t, 0)
			return "redis+cluster://" + login + strings.Join(cluster.Addrs(), ","), cluster.Nodes
		},
		"redlock": func(t *testing.T) (string, []*rig.Redis) {
			a, b, c := rig.StartRedis(t), rig.StartRedis(t), rig.StartRedis(t)
			return fmt.Sprintf("redlock://%s%s,%s,%s?max_ttl=%v", login, a.Addr, b.Addr, c.Addr, aclLease), []*rig.Redis{a, b, c}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, servers := start(t)
			for _, server := range servers {
				server.Do(setUser...)
			}
			useEveryOperation(t, openLocker(t, url), openLocker(t, url))

			// Pawl does without some rights in silence, so ask the servers.
			for _, server := range servers {
				denials, err := server.Client(t).ACLLog(t.Context(), 100).Result()
				must(t, err)
				for _, d := range denials {
					if !strings.HasPrefix(d.Object, "client|") { // go-redis introduces itself, and ignores a refusal
						t.Errorf("denied: %s %s", d.Reason, d.Object)
					}
				}
			}
		})
	}
}

const aclLease = 3 * time.Second

func useEveryOperation(t *testing.T, one, two *core.Locker) {
	t.Helper()
	ctx, key, ttl := t.Context(), core.Key("k"), core.TTL(aclLease)
	nothing := func(context.Context) error { return nil }
	held, unlock, err := one.Lock(ctx, key, ttl)
	must(t, err)
	if err := two.Do(ctx, key, nothing, ttl, core.Wait(50*time.Millisecond)); !errors.Is(err, core.ErrBusy) {
		t.Errorf("a second caller got %v", err)
	}
	listed := 0
	for _, err := range two.List(ctx, "") {
		must(t, err)
		listed++
	}
	token, _ := core.Token(held, "k")
	if broken, err := two.Break(ctx, "k", token); !broken || listed != 1 {
		t.Fatalf("listed %d keys, and Break gave %v, %v", listed, broken, err)
	}
	<-held.Done()
	if err := unlock(); !errors.Is(err, core.ErrBroken) {
		t.Errorf("the holder got %v", err)
	}
	must(t, two.Do(ctx, key, nothing, ttl))
	_, err = one.RaiseMark(ctx, "m", 1, time.Minute)
	must(t, err)
}
