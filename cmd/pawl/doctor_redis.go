package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/internal/storeurl"
)

const maxClockOffset = time.Second

// examineRedis checks every primary, side by side so that a dead one costs one
// timeout in all.
func examineRedis(ctx context.Context, u *storeurl.URL, timeout time.Duration) ([]finding, error) {
	clients, err := u.RedisClients()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var (
		mu       sync.Mutex
		findings []finding
		wg       sync.WaitGroup
	)
	add := func(server string, more ...finding) {
		mu.Lock()
		defer mu.Unlock()
		findings = append(findings, about(server, more...)...)
	}
	visit := func(ctx context.Context, client *redis.Client) error {
		name := client.Options().Addr
		if u.Kind == storeurl.Sentinel {
			name = "the primary"
		}
		add(name, examinePrimary(ctx, client, u)...)
		return nil
	}
	for _, client := range clients {
		wg.Go(func() {
			defer client.Close()
			switch client := client.(type) {
			case *redis.Client:
				_ = visit(ctx, client) // always nil
			case *redis.ClusterClient:
				if err := client.ForEachMaster(ctx, visit); redis.IsPermissionError(err) {
					add(u.String(), fail("acl", err.Error(), grant(client.Options().Username, u, rights(u, 0))))
				} else if err != nil {
					add(u.String(), unreachable(err))
				}
			}
		})
	}
	wg.Wait()
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(a.Server, b.Server) })
	return findings, nil
}

func examinePrimary(ctx context.Context, client *redis.Client, u *storeurl.URL) []finding {
	ping := func() error {
		if err := client.Ping(ctx).Err(); !redis.IsPermissionError(err) { // a refusal is an answer too
			return err
		}
		return nil
	}
	if err := ping(); err != nil {
		return []finding{unreachable(err)}
	}
	var findings []finding
	if text, err := client.Info(ctx).Result(); err == nil {
		info := parseInfo(text)
		findings = []finding{checkEviction(info, u), checkPersistence(info, u), checkReplicas(info, u)}
	} else {
		for _, check := range []string{"eviction", "persistence", "replicas"} {
			findings = append(findings, warn(check, "unknown: "+err.Error(), "allow INFO, or check this with the server's operator"))
		}
	}
	return append(findings, checkRights(ctx, client, u), checkLatency(ping), checkClock(func() (time.Time, error) {
		return client.Time(ctx).Result()
	}))
}

// serverInfo has the fields of INFO.
type serverInfo map[string]string

func parseInfo(text string) serverInfo {
	info := make(serverInfo)
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			info[name] = value
		}
	}
	return info
}

func (info serverInfo) onlineReplicas() (n int) {
	for name, value := range info {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			n++
		}
	}
	return n
}

func checkEviction(info serverInfo, u *storeurl.URL) finding {
	const fix = "CONFIG SET maxmemory-policy noeviction, and the same in redis.conf; or give locks a server of their own"
	policy := info["maxmemory_policy"]
	detail := "maxmemory-policy is " + policy
	switch {
	case policy == "":
		return warn("eviction", "unknown: INFO does not show the policy", fix)
	case policy == "noeviction":
		return ok("eviction", detail)
	case u.AllowEviction:
		return warn("eviction", detail+", so a held lock can be evicted, which allow_eviction accepts", fix)
	}
	return fail("eviction", detail+", so a held lock can be evicted, and Pawl refuses the server", fix)
}

func checkPersistence(info serverInfo, u *storeurl.URL) finding {
	switch {
	case info["aof_last_write_status"] == "err", info["rdb_last_bgsave_status"] == "err":
		return fail("persistence", "the last write to disk failed, after which Redis may refuse all writes", "free or mend the server's disk")
	case info["aof_enabled"] == "1":
		return ok("persistence", "the append-only file is on")
	case u.Kind == storeurl.Redlock:
		return ok("persistence", "the append-only file is off, which Redlock allows for")
	}
	return warn("persistence", "the append-only file is off, so a restart ends all holds and forgets recent marks",
		"CONFIG SET appendonly yes, and the same in redis.conf")
}

func checkReplicas(info serverInfo, u *storeurl.URL) finding {
	online := info.onlineReplicas()
	detail := fmt.Sprintf("%d online", online)
	switch {
	case info["role"] == "slave":
		return fail("replicas", "this server is itself a replica", "name the primary in the URL, or use redis+sentinel://")
	case u.Kind == storeurl.Redlock && online > 0:
		return warn("replicas", detail+", but a promoted replica would vote without the locks that it missed", "give Redlock's nodes no replicas")
	case u.Kind == storeurl.Redlock:
		return ok("replicas", "none, as Redlock needs")
	case u.Acks != nil && *u.Acks > online:
		return fail("replicas", fmt.Sprintf("%s, and acks=%d", detail, *u.Acks), "restore the replicas, or lower acks")
	case online == 0:
		return warn("replicas", "none, so no lock can be taken while this server is down", "add a replica, with Sentinel or Cluster to promote it")
	case u.Acks != nil && *u.Acks == 0:
		return warn("replicas", detail+", but acks=0, so a failover can give one lock to two holders", "remove acks=0")
	}
	return ok("replicas", detail+", and grants wait for acknowledgement")
}

func checkClock(serverTime func() (time.Time, error)) finding {
	asked := time.Now()
	server, err := serverTime()
	if err != nil {
		return warn("clock", "unknown: "+err.Error(), "allow TIME")
	}
	doubt := time.Since(asked) / 2 // it was read somewhere in the round trip
	offset, side := server.Sub(asked.Add(doubt)), "ahead of"
	if offset < 0 {
		offset, side = -offset, "behind"
	}
	detail := fmt.Sprintf("%v %s this machine, give or take %v", rounded(offset), side, rounded(doubt))
	if offset-doubt > maxClockOffset {
		return warn("clock", detail+"; a step to correct it moves leases, and after a loss of data tokens rely on it",
			"keep both clocks right with NTP, set to slew and not to step")
	}
	return ok("clock", detail)
}
