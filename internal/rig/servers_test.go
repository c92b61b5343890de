package rig_test

import (
	"crypto/tls"
	"database/sql"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/pawl-go/pawl/internal/rig"
)

func TestEachDatabaseIsEmpty(t *testing.T) {
	t.Parallel()
	type server interface{ NewDatabase(rig.TB) string }
	for driver, start := range map[string]func(rig.TB) server{
		"pgx":   func(tb rig.TB) server { return rig.StartPostgres(tb) },
		"mysql": func(tb rig.TB) server { return rig.StartMySQL(tb) },
	} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			for range 2 {
				db, err := sql.Open(driver, server.NewDatabase(t))
				check(t, err)
				_, err = db.ExecContext(t.Context(), "CREATE TABLE t (n INT)")
				check(t, errors.Join(err, db.Close()))
			}
		})
	}
}

var ensembles = map[string]struct {
	start func(rig.TB, int, ...rig.EnsembleOption) *rig.Ensemble
	// alone reports whether a member says that it has no leader.
	alone func(addr string) bool
}{
	"etcd": {rig.StartEtcd, func(addr string) bool {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + addr + "/metrics")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		metrics, _ := io.ReadAll(response.Body)
		return strings.Contains(string(metrics), "etcd_server_has_leader 0")
	}},
	"zookeeper": {rig.StartZooKeeper, func(addr string) bool {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return false
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = io.WriteString(conn, "srvr")
		status, _ := io.ReadAll(conn)
		return strings.Contains(string(status), "not currently serving")
	}},
}

func TestEnsembleReplacesAPartitionedOrKilledLeader(t *testing.T) {
	t.Parallel()
	for name, kind := range ensembles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := kind.start(t, 3)
			first := e.Leader()
			e.Partition(first)
			second := e.Leader()
			rig.Await(t, "the partitioned member to be alone", func() error {
				if !kind.alone(first.Addr) {
					return errors.New("it has a leader")
				}
				return nil
			})
			e.Heal()
			e.AwaitHealthy()
			second.Kill()
			if third := e.Leader(); second == first || third == second {
				t.Fatalf("leaders were %s, %s, %s", first.Addr, second.Addr, third.Addr)
			}
			second.Restart()
			e.AwaitHealthy()
		})
	}
}

func TestSingleMemberSpeaksTLS(t *testing.T) {
	t.Parallel()
	for name, kind := range ensembles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := kind.start(t, 1, rig.EnsembleTLS())
			conn, err := tls.Dial("tcp", e.Leader().Addr, e.Cert.ClientConfig())
			check(t, err)
			_ = conn.Close()
		})
	}
}
