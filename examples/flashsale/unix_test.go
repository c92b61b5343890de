//go:build unix

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/pawl-go/pawl/internal/rig"
)

// A process that wakes from SIGSTOP can run its handler before its timers, and
// must still not report success.
func TestStoppedReplicaDoesNotReportSuccess(t *testing.T) {
	t.Setenv(asProgram, "1")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	ctx := t.Context()
	err := withMarket(ctx, rig.StartRedis(t).URL(), "", func(m *market) error {
		defer m.client.CloseIdleConnections()
		s := m.settings
		s.Lease = shortLease
		r, err := m.startProcess(ctx, s)
		if err = errors.Join(err, m.db.restock(ctx, 1, sku)); err != nil {
			return err
		}
		stall := func() {
			err := r.freeze()
			pause(ctx, shortLease+shortLease/10)
			if err = errors.Join(err, r.thaw()); err != nil {
				t.Error(err)
			}
		}
		m.stall.Store(&stall)
		status, text, err := m.order(ctx, r, lockedPath+"/"+sku, unlucky)
		if status != http.StatusInternalServerError || !strings.Contains(text, "lock_lost") {
			t.Errorf("the buyer was told %d: %s", status, text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestPanelShowsTheSaleUntilItIsStopped(t *testing.T) {
	t.Parallel()
	cmd := flashsale(t, "-panel")
	out, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	url := regexp.MustCompile(`http://\S+`).FindString(line)

	client := newClient()
	defer client.CloseIdleConnections()
	rig.Await(t, "sales on the panel", func() error {
		reply, err := client.Get(url + "?get=stats")
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		var stats struct{ Total struct{ Acquired int } }
		if err := json.NewDecoder(reply.Body).Decode(&stats); err != nil || stats.Total.Acquired <= shoppers {
			return errors.Join(err, fmt.Errorf("it shows %+v", stats))
		}
		return nil
	})
	if err := errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
		t.Error(err)
	}
}
