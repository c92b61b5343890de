package redisstore_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
)

func packed(tb testing.TB, start string, fields ...any) string {
	tb.Helper()
	b := bytes.NewBufferString(start)
	for _, field := range fields {
		if err := binary.Write(b, binary.LittleEndian, field); err != nil {
			tb.Fatal(err)
		}
	}
	return b.String()
}

// Old and new releases share a server during a deploy, so these bytes must stay
// readable. Add a case for a new format, and leave this one as it is.
func TestFormatVersion1Opens(t *testing.T) {
	t.Parallel()
	const counter = 1 << 52
	server := rig.StartRedis(t)
	now := float64(time.Now().UnixMilli())
	expires := now + 3_600_000
	server.Do("set", stateKey, packed(t, "\x01", []float64{now, counter, 0, 10_000, now}))
	server.Do("set", "pawl:{0f}:lock:plain", "1700000000000000 OLD.1 1 0 0 web 1", "ex", 3600)
	server.Do("set", "pawl:{0c}:mark:tick", "0000000000000000042 OLD.2 0000000000000000000")
	server.Do("hset", "pawl:{23}:lock:queue",
		"", packed(t, "OLD.3\x00OLD.4\x00OLD.4\x00\x00", []int32{1, 1}, []float64{expires, expires, expires, 10_000}, []int32{2, 1}),
		"OLD.3", packed(t, "\x00OLD.4\x00", []float64{1700000000000001, now, expires}, []int32{2, 0, 0}, []byte("\x00web 2")),
		"OLD.4", packed(t, "OLD.3\x00\x00", []float64{0, now, expires}, []int32{1, 0, 5}, []byte("\x00web 3")),
		"#1700000000000001", "OLD.3")
	server.Do("set", "pawl:{22}:lock:short",
		packed(t, "\x00", []float64{expires, 10_000}, []float64{expires, now, 1700000000000002}, uint16(18), []byte(" OLD.5 1 0 0 web 4"),
			[]float64{expires, now, 0}, uint16(18), []byte(" OLD.6 1 0 0 web 5")), "ex", 3600)
	a := newLocker(t, server.Client(t))

	plain, err := a.Inspect(t.Context(), "plain")
	if err != nil || plain.Holding != 1 || plain.Holders[0].Holder != "web 1" || plain.Holders[0].Token != 1700000000000000*core.TurnSize {
		t.Errorf("the plain lock reads as %+v, %v", plain, err)
	}
	short, err := a.Inspect(t.Context(), "short")
	if err != nil || short.Holding != 1 || short.Waiting != 1 || short.Holders[0].Token != 1700000000000002*core.TurnSize || short.Waiters[0].Holder != "web 5" {
		t.Errorf("the short queue reads as %+v, %v", short, err)
	}
	queue, err := a.Inspect(t.Context(), "queue")
	if err != nil || queue.Holding != 1 || queue.Waiting != 1 || queue.Holders[0].Limit != 2 || queue.Waiters[0].Queued != 5 {
		t.Errorf("the queue reads as %+v, %v", queue, err)
	}
	if broke, err := a.Break(t.Context(), "queue", 1700000000000001*core.TurnSize); !broke || err != nil {
		t.Errorf("Break = %v, %v", broke, err)
	}
	if tick, err := a.Mark(t.Context(), "tick"); tick != 42 || err != nil {
		t.Errorf("the mark reads as %d, %v", tick, err)
	}
	mustLock(t, a, "free").mustFollow(t, hold{token: counter * core.TurnSize})
}

func TestAnUnknownFormatIsRefused(t *testing.T) {
	t.Parallel()
	server := sharedServer(t)
	server.Do("set", "future:{00}:state", packed(t, "\x02", make([]float64, 5)))
	_, err := redisstore.New(t.Context(), server.Client(t), redisstore.Prefix("future"))
	mustMention(t, err, core.ErrUnavailable, "format")
}

func FuzzKeysAndLabelsStayText(f *testing.F) {
	for _, seed := range []string{"a", "{", "}{x}", "*?[a-z]\\", "a b\n%s", "\x00\xff", "]] error() --"} {
		f.Add(seed, seed+"/", seed)
	}
	a := newLocker(f, sharedServer(f).Client(f), redisstore.Prefix("f[u]zz"))
	f.Fuzz(func(t *testing.T, key, other, label string) {
		held, err := lock(t, a, key, core.Holder(label), core.Wait(0))
		if errors.Is(err, core.ErrInvalid) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		_, err = lock(t, a, other, core.Wait(0))
		if errors.Is(err, core.ErrBusy) != (key == other) {
			t.Fatalf("holding %q, locking %q gave %v", key, other, err)
		}
		listed := 0
		for info, err := range a.List(t.Context(), key) {
			if err != nil {
				t.Fatal(err)
			}
			if info.Key == key && info.Holders[0].Holder == label && info.Holders[0].Token == held.token {
				listed++
			}
		}
		if listed != 1 {
			t.Fatalf("%q is listed %d times", key, listed)
		}
	})
}
