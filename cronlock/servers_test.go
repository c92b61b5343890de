package cronlock_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/internal/storeurl"
)

var redisServer = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

func open(tb testing.TB, url string) core.Store {
	tb.Helper()
	store, closeAll, err := storeurl.Open(tb.Context(), url)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = closeAll() })
	return store
}

func TestReplicasShareTicksOnRealStores(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"redis": func(t *testing.T) string { return redisServer(t).URL() },
		"etcd":  func(t *testing.T) string { return "etcd://" + rig.StartEtcd(t, 1).Addrs()[0] },
		"redlock": func(t *testing.T) string {
			nodes := []string{rig.StartRedis(t).Addr, rig.StartRedis(t).Addr, rig.StartRedis(t).Addr}
			return "redlock://" + strings.Join(nodes, ",") + "?max_ttl=1s"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, url, job := &fleet{t: t}, url(t), fmt.Sprint("job", time.Now().UnixNano())
			var replicas []*replica
			for range 3 {
				r := f.replicaOn(open(t, url), cron.WithSeconds())
				replicas = append(replicas, r.start(job, "* * * * * *", lasting(time.Millisecond), cronlock.With(core.TTL(second))))
			}
			// A loaded machine may sleep through a tick, so only repeats are faults.
			f.awaitRuns(1)
			<-replicas[0].Stop().Done()
			f.awaitRuns(3)
			runs := f.allRuns()
			for i := 1; i < len(runs); i++ {
				if !runs[i].tick.After(runs[i-1].tick) || runs[i].token <= runs[i-1].token {
					t.Errorf("run %v follows %v", runs[i], runs[i-1])
				}
			}
		})
	}
}

func TestStandbyOnRedisRepeatsTheTickOfARunnerThatIsCutOff(t *testing.T) {
	t.Parallel()
	f, server, job := &fleet{t: t}, redisServer(t), fmt.Sprint("job", time.Now().UnixNano())
	proxy := rig.StartProxy(t, server.Addr)
	opts := []cronlock.Option{cronlock.AtLeastOnce(), cronlock.With(core.TTL(second))}

	f.replicaOn(open(t, "redis://"+proxy.Addr)).start(job, "@every 1s", func(context.Context) error {
		proxy.Refuse() // so that it can neither close its tick nor unlock
		return nil
	}, opts...)
	f.awaitRuns(1)
	standby := f.replicaOn(open(t, server.URL())).start(job, "@every 1s", lasting(0), opts...)
	f.awaitRuns(3)

	runs := f.allRuns()
	if runs[1].by != standby || !runs[1].tick.Equal(runs[0].tick) || !runs[2].tick.After(runs[1].tick) {
		t.Errorf("got %v, want the first tick again on the standby, and then a later one", runs)
	}
}

func (f *fleet) awaitRuns(n int) {
	f.t.Helper()
	rig.Await(f.t, "runs of the job", func() error {
		if got := len(f.allRuns()); got < n {
			return fmt.Errorf("%d of %d", got, n)
		}
		return nil
	})
}
