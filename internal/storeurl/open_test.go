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
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"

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
	u, err := Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	opening, cancel := context.WithCancel(t.Context())
	store, closeAll, err := u.Open(opening)
	if cancel(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := closeAll(); err != nil {
			t.Errorf("closing: %v", err)
		}
	})
	var unlock func() error
	rig.Await(t, "an answer from "+raw, func() error {
		_, unlock, err = core.New(store).Lock(context.Background(), core.Key("k"), core.Wait(0), core.TTL(u.TTL()))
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

func requireLogin(t *testing.T, e *rig.Ensemble, user, password string) {
	client, err := clientv3.New(clientv3.Config{Endpoints: e.Addrs(), TLS: e.Cert.ClientConfig(), Logger: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, addErr := client.UserAdd(t.Context(), user, password)
	_, roleErr := client.UserGrantRole(t.Context(), user, "root")
	_, enableErr := client.AuthEnable(t.Context())
	if err := errors.Join(addErr, roleErr, enableErr); err != nil {
		t.Fatal(err)
	}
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
		Redlock: func(t *testing.T) string {
			var hosts, query []string
			for _, password := range []string{"x", "y", "z"} {
				hosts = append(hosts, rig.StartRedis(t, rig.RedisPassword(password)).Addr)
				query = append(query, "node_password="+password)
			}
			return fmt.Sprintf("redlock://%s?max_ttl=2s&%s", strings.Join(hosts, ","), strings.Join(query, "&"))
		},
		Etcd: func(t *testing.T) string {
			e := rig.StartEtcd(t, 1, rig.EnsembleTLS())
			requireLogin(t, e, "root", "pw")
			return fmt.Sprintf("etcds://root:pw@%s?%s", e.Addrs()[0], tlsQuery(e.Cert))
		},
		ZooKeeper: func(t *testing.T) string {
			e := rig.StartZooKeeper(t, 1, rig.EnsembleTLS())
			return fmt.Sprintf("zks://app:pw@%s?%s", e.Addrs()[0], tlsQuery(e.Cert))
		},
	}
	for kind, start := range servers {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			raw := start(t)
			if !lock(t, raw+"&prefix=a") || lock(t, raw+"&prefix=a") {
				t.Error("stores with one prefix do not share their locks")
			}
			if kind != Sentinel && kind != Cluster && !lock(t, raw+"&prefix=b") { // those two go the way of Redis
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
