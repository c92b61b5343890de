//go:build unix

package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/internal/storeurl"
)

// doctor returns the findings by check.
func (s shell) doctor(code int) map[string]finding {
	s.t.Helper()
	byCheck := make(map[string]finding)
	for _, f := range decode[[]finding](s.t, s.start("doctor", "--json").exits(code)) {
		if (f.Fix == "") != (f.Status == statusOK) {
			s.t.Errorf("a problem, and only a problem, has a fix: %+v", f)
		}
		byCheck[f.Check] = f
	}
	return byCheck
}

func wantFinding(t *testing.T, f finding, want status, mention string) {
	t.Helper()
	if f.Status != want || !strings.Contains(f.Detail+f.Fix, mention) {
		t.Errorf("got %+v, want %s with %q", f, want, mention)
	}
}

func TestDoctorJudgesReplicas(t *testing.T) {
	t.Parallel()
	primary := rig.StartRedis(t, rig.RedisArgs("--appendonly", "yes"))
	replica := primary.StartReplica(t)
	found := shellOn(t, primary.URL()).doctor(0)
	for _, check := range []string{"eviction", "persistence", "replicas", "acl", "clock", "lock"} {
		wantFinding(t, found[check], statusOK, "")
	}
	wantFinding(t, shellOn(t, primary.URL()+"?acks=0").doctor(0)["replicas"], statusWarn, "two holders")
	wantFinding(t, shellOn(t, primary.URL()+"?acks=2").doctor(exitFailed)["replicas"], statusFail, "1 online, and acks=2")
	wantFinding(t, shellOn(t, replica.URL()).doctor(exitFailed)["replicas"], statusFail, "itself a replica")
}

func TestDoctorJudgesACache(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisArgs("--maxmemory-policy", "allkeys-lru"))
	s := shellOn(t, server.URL())
	s.start("doctor").exits(exitFailed, "fail  eviction", "fix:  CONFIG SET maxmemory-policy noeviction")
	s.script("echo ran").exits(exitUsage, "noeviction")
	s.start("ls").exits(0)

	slow := rig.StartProxy(t, server.Addr)
	slow.Delay(slowRoundTrip * 6 / 10)
	found := shellOn(t, "redis://"+slow.Addr+"?allow_eviction").doctor(0)
	wantFinding(t, found["eviction"], statusWarn, "allkeys-lru")
	wantFinding(t, found["persistence"], statusWarn, "appendonly yes")
	wantFinding(t, found["replicas"], statusWarn, "add a replica")
	wantFinding(t, found["latency"], statusWarn, "closer")
}

func apply(server *rig.Redis, fix string) {
	server.Do(mapSlice(strings.Fields(fix), func(word string) any { return word })...)
}

func TestDoctorGrantsWhatTheManualDoes(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	_, documented, _ := strings.Cut(string(page), "ACL SETUSER shop on >PASSWORD")
	documented, _, _ = strings.Cut(documented, "\n")
	u := &storeurl.URL{Kind: storeurl.Cluster}
	granted := strings.TrimPrefix(grant("shop", u, rights(u, 0)), "ACL SETUSER shop")
	if !slices.Equal(slices.Sorted(strings.FieldsSeq(granted)), slices.Sorted(strings.FieldsSeq(documented))) {
		t.Errorf("the doctor grants%s\nand the manual%s", granted, documented)
	}
}

func TestDoctorsACLFixIsEnoughForACluster(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 0)
	for _, node := range cluster.Nodes {
		apply(node, "acl setuser app on >pw")
	}
	s := shellOn(t, "redis+cluster://app:pw@"+cluster.Addrs()[0])
	fix := s.doctor(exitFailed)["acl"].Fix
	for _, node := range cluster.Nodes {
		apply(node, fix)
	}
	s.start("doctor").exits(0, append(cluster.Addrs(), "every right")...)
}

// The fix must be enough, and stay so as the store changes: after it, the server
// refuses nothing that the commands ask.
func TestDoctorsACLFixIsEnough(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t, rig.RedisUser("app", "pw"))
	s := shellOn(t, "redis://app:pw@"+server.Addr+"/1?prefix=shop")
	apply(server, s.doctor(exitFailed)["acl"].Fix)
	wantFinding(t, s.doctor(0)["acl"], statusOK, "")

	server.StartReplica(t)
	server.Do("acl", "log", "reset")
	first := s.holder()
	first.line()
	second := s.holder("--shared")
	s.awaitWaiter()
	s.start("break", s.key).exits(0)
	second.line()
	second.release()
	refusals, _ := server.Do("acl", "log").Slice()
	for _, refusal := range refusals {
		fields := refusal.([]any)
		// go-redis greets with CLIENT, and ignores a refusal.
		if object := fields[slices.Index(fields, "object")+1].(string); !strings.HasPrefix(object, "client") {
			t.Errorf("refused: %v", refusal)
		}
	}

	apply(server, "acl setuser app resetchannels -info")
	found := s.doctor(0)
	wantFinding(t, found["acl"], statusWarn, "SUBSCRIBE, PUBLISH, INFO; so waiters poll")
	wantFinding(t, found["eviction"], statusWarn, "unknown")
	apply(server, "acl setuser app -hset")
	wantFinding(t, s.doctor(exitFailed)["acl"], statusFail, "+hset")
}

func TestDoctorSeesAClockOffset(t *testing.T) {
	for offset, side := range map[time.Duration]string{time.Hour: "ahead of", -time.Hour: "behind"} {
		wantFinding(t, checkClock(func() (time.Time, error) { return time.Now().Add(offset), nil }), statusWarn, side)
	}
	wantFinding(t, checkClock(func() (time.Time, error) { return time.Time{}, os.ErrPermission }), statusWarn, "unknown")
}
