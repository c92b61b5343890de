package storeurl

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

// lock opens raw and holds one key there until the test ends. It reports false
// if the key is busy.
func lock(t *testing.T, raw string) bool {
	t.Helper()
	store, closeAll, err := Open(t.Context(), raw)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := closeAll(); err != nil {
			t.Errorf("closing: %v", err)
		}
	})
	var unlock func() error
	rig.Await(t, "an answer from "+raw, func() error {
		_, unlock, err = core.New(store).Lock(context.Background(), core.Key("k"), core.Wait(0))
		if errors.Is(err, core.ErrBusy) {
			return nil
		}
		return err
	})
	if err == nil {
		t.Cleanup(func() { _ = unlock() })
	}
	return err == nil
}

func tlsQuery(c *rig.Certificate) string {
	return url.Values{"ca_file": {c.CertFile}, "cert_file": {c.CertFile}, "key_file": {c.KeyFile}}.Encode()
}

func TestEveryKindLocksUnderItsPrefix(t *testing.T) {
	servers := map[Kind]func(*testing.T) string{
		Redis: func(t *testing.T) string {
			r := rig.StartRedis(t, rig.RedisTLS(), rig.RedisPassword("other"), rig.RedisUser("app", "p/w", "~*", "&*", "+@all"))
			return fmt.Sprintf("rediss://app:p%%2Fw@%s/2?protocol=2&%s", r.Addr, tlsQuery(r.Cert))
		},
		Sentinel: func(t *testing.T) string {
			s := rig.StartSentinel(t, 1, rig.RedisPassword("pw"))
			return fmt.Sprintf("redis+sentinel://:pw@%s/%s?acks=1", strings.Join(s.Addrs(), ","), s.Name)
		},
		Cluster: func(t *testing.T) string {
			return "redis+cluster://" + rig.StartCluster(t, 0).Addrs()[0] + "?"
		},
	}
	for kind, start := range servers {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			raw := start(t)
			if !lock(t, raw+"&prefix=a") || lock(t, raw+"&prefix=a") {
				t.Error("stores with one prefix do not share their locks")
			}
			if !lock(t, raw+"&prefix=b") {
				t.Error("stores with different prefixes share their locks")
			}
		})
	}
}

func TestMemoryStoresAreSeparate(t *testing.T) {
	if first, second := lock(t, "memory://"), lock(t, "memory://"); !first || !second {
		t.Error("a new store's key was busy")
	}
}

func TestRedisOptionsReachTheStore(t *testing.T) {
	t.Parallel()
	r := rig.StartRedis(t, rig.RedisArgs("--maxmemory-policy", "allkeys-lru"))
	if _, _, err := Open(t.Context(), r.URL()); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("an evicting server gave %v", err)
	}
	store, closeAll, err := Open(t.Context(), "redis://"+r.Addr+"/3?allow_eviction&acks=1")
	if err != nil {
		t.Fatal(err)
	}
	defer closeAll() //nolint:errcheck // lock checks it
	if _, err := core.New(store).RaiseMark(t.Context(), "m", 1, 0); !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("a write that no replica acknowledged gave %v", err)
	}
	if keyspace := r.Do("info", "keyspace").String(); !strings.Contains(keyspace, "db3:") {
		t.Errorf("nothing is in database 3: %s", keyspace)
	}
}

func TestFailuresToOpenKeepThePasswordSecret(t *testing.T) {
	t.Parallel()
	guarded := rig.StartRedis(t, rig.RedisPassword("other"))
	untrusted := rig.StartRedis(t, rig.RedisTLS(), rig.RedisPassword("secret"))
	dead := rig.FreeAddr(t)
	for raw, want := range map[string]error{
		"redis://:secret@" + guarded.Addr:                          core.ErrUnavailable,
		"rediss://:secret@" + untrusted.Addr:                       core.ErrUnavailable,
		"rediss://:secret@" + dead + "?ca_file=missing":            core.ErrInvalid,
		"rediss://:secret@" + dead + "?ca_file=url.go":             core.ErrInvalid,
		"redis://:secret@" + dead + "?prefix={a}":                  core.ErrInvalid,
		"redis+cluster://:secret@" + dead:                          core.ErrUnavailable,
		"redis+sentinel://" + dead + "/m?sentinel_password=secret": core.ErrUnavailable,
		"etcd://u:secret@" + dead:                                  core.ErrUnavailable,
		"zk://u:secret@" + dead:                                    core.ErrUnavailable,
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if _, _, err := Open(ctx, raw); !errors.Is(err, want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %v", raw, err, want)
		}
		cancel()
	}
}
