package redisx

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
)

const hour = int64(time.Hour / time.Millisecond)

// A ping and an acquire go by different lanes.
func TestALateReplyDoesNotHideALease(t *testing.T) {
	t.Parallel()
	var z zone
	z.learn(zoneState{born: 1, counter: 11, longest: hour}, 100, 0, false)
	z.learn(zoneState{born: 1, counter: 10}, 100, 0, false)
	if known := z.knowledge(); known.longest != hour {
		t.Fatalf("after a late reply, the client knows %+v", known)
	}
	z.learn(zoneState{born: 1, counter: 12, longest: 50}, 100, hour, false)
	if known := z.knowledge(); known.longest != 50 {
		t.Fatalf("after a newer reply, the client knows %+v", known)
	}
}

func TestALossIsReportedAgainIfTheFirstReportLackedALease(t *testing.T) {
	t.Parallel()
	var z zone
	z.learn(zoneState{born: 1, counter: 10, longest: hour}, 100, 0, true)
	reborn := zoneState{born: 100, counter: 20, pausedUntil: 1600}
	if !z.learn(reborn, 100, 0, true) {
		t.Fatal("the loss went unnoticed")
	}
	if known := z.knowledge(); known.born != 1 || known.longest != hour {
		t.Fatalf("the next call would report %+v", known)
	}
	z.learn(reborn, 100, hour, true)
	if known := z.knowledge(); known.born != reborn.born {
		t.Fatalf("after a full report, the client knows %+v", known)
	}
}

func TestRepeatedLossesDoNotLengthenThePause(t *testing.T) {
	t.Parallel()
	var z zone
	z.learn(zoneState{born: 1, counter: 10, longest: hour}, 1, 0, true)
	z.learn(zoneState{born: 2, counter: 20, pausedUntil: hour}, hour-5000, hour, true)
	if known := z.knowledge(); known.longest != 5000 {
		t.Fatalf("with 5 s of the pause left, the client would report %+v", known)
	}
}

func TestTheLongestLeaseCoversAllThatAreRunning(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	s, err := Open(t.Context(), server.Client(t), Config{Prefix: DefaultPrefix})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	// pass moves the recorded end of the leases back, as time would.
	pass := func(d time.Duration) {
		packed, _ := server.Do("get", s.zones[0].key).Text()
		end := []byte(packed[stateSize-8:])
		earlier := math.Float64frombits(binary.LittleEndian.Uint64(end)) - float64(d.Milliseconds())
		server.Do("setrange", s.zones[0].key, stateSize-8, binary.LittleEndian.AppendUint64(nil, math.Float64bits(earlier)))
	}
	for i, step := range []struct{ after, ttl, longest int }{ // in minutes
		{0, 60, 60},
		{20, 50, 60}, // the longest may yet be renewed
		{45, 1, 60},  // it has ended, but the second has not
		{0, 30, 30},
		{10, 1, 30},
		{20, 1, 1},
	} {
		pass(minutes(step.after))
		mustAcquire(t, s, core.Entry{Key: newEntry(t).Key, ID: uint64(i + 1), Limit: 1, TTL: minutes(step.ttl)})
		if got := time.Duration(s.zones[0].knowledge().longest) * time.Millisecond; got != minutes(step.longest) {
			t.Fatalf("at step %d the longest lease is %v, want %d minutes", i, got, step.longest)
		}
	}
}

func minutes(n int) time.Duration { return time.Duration(n) * time.Minute }
