package panel_test

import (
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/otel/panel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func hold(t *testing.T, l *core.Locker, c core.Claim, opts ...core.Option) context.Context {
	held, unlock, err := l.Lock(t.Context(), c, opts...)
	must(t, err)
	t.Cleanup(func() { _ = unlock() })
	return held
}

func request(t *testing.T, p *panel.Panel, method, query string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, "/any?"+query, nil))
	return w
}

// lines decodes each line of a reply.
func lines[T any](t *testing.T, p *panel.Panel, query string) (all []T) {
	for line := range strings.Lines(request(t, p, http.MethodGet, query).Body.String()) {
		var value T
		must(t, json.Unmarshal([]byte(line), &value))
		all = append(all, value)
	}
	return all
}

type listing struct {
	Done          bool
	Error         string
	Keys, Waiting int
	Rows          []struct{ Key string }
}

// crowd is a store that lists 100,000 keys in two seconds, one with waiters.
type crowd struct {
	*memstore.Store
	failure error // ends the list, if set
}

func (c *crowd) List(context.Context, string) iter.Seq2[core.KeyInfo, error] {
	return func(yield func(core.KeyInfo, error) bool) {
		for i := range 100_000 {
			info := core.KeyInfo{Key: strconv.Itoa(i), Holding: 1, Holders: []core.EntryInfo{{Age: time.Duration(i % 70_001)}}}
			if i == 50_000 {
				info.Waiting, info.Waiters, info.Holders[0].Queued = 1, []core.EntryInfo{{Queued: 2}}, 4
			}
			if i%1000 == 0 {
				time.Sleep(20 * time.Millisecond)
			}
			if !yield(info, nil) {
				return
			}
		}
		if c.failure != nil {
			yield(core.KeyInfo{}, c.failure)
		}
	}
}

func TestAHugeStoreShowsEarlyAndWithItsHottestKeysFirst(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		all := lines[listing](t, panel.New(&crowd{Store: memstore.New()}), "get=locks")
		if first := all[0]; first.Done || len(first.Rows) != 100 || first.Keys > 20_000 {
			t.Errorf("the first listing has %d rows of %d keys, want a full page early", len(first.Rows), first.Keys)
		}
		last := all[len(all)-1]
		if !last.Done || last.Keys != 100_000 || last.Waiting != 7 || len(last.Rows) != 100 || last.Rows[0].Key != "50000" || last.Rows[1].Key != "70000" {
			t.Errorf("the last listing is %+v", last)
		}
	})
}

func TestAScanThatFailsMidwayIsAnOutageNotAShortList(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		all := lines[listing](t, panel.New(&crowd{Store: memstore.New(), failure: core.ErrUnavailable}), "get=locks")
		if last := all[len(all)-1]; last.Done || last.Error == "" || len(last.Rows) != 0 {
			t.Errorf("the last listing is %+v, want an error alone", last)
		}
	})
}

func TestChartsRecordRecentWorkAndForgetTheRest(t *testing.T) {
	t.Parallel()
	type report struct {
		Holding, Waiting int
		Total            struct {
			Acquired, Busy, Lost int
			Wait                 struct{ P99 float64 }
		}
		Hold struct{ P50 float64 }
	}
	synctest.Test(t, func(t *testing.T) {
		store, key := memstore.New(), core.Key("k")
		p := panel.New(store)
		locks := core.New(store, p.Observe())
		_, unlock, err := core.New(store).Lock(t.Context(), key)
		must(t, err)
		_ = locks.Do(t.Context(), key, nil, core.Wait(0))
		_ = locks.Lead(t.Context(), "k", nil, core.Wait(time.Second))
		time.AfterFunc(200*time.Millisecond, func() { _ = unlock() })
		_ = locks.Do(t.Context(), key, func(ctx context.Context) error {
			return locks.Do(ctx, key, func(ctx context.Context) error {
				<-ctx.Done()
				return nil
			})
		}, core.MaxHold(100*time.Millisecond))

		var want report
		want.Total.Acquired, want.Total.Busy, want.Total.Lost, want.Total.Wait.P99, want.Hold.P50 = 1, 1, 1, 0.2, 0.1
		if got := lines[report](t, p, "get=stats")[0]; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		time.Sleep(301 * time.Second)
		if got := lines[report](t, p, "get=stats")[0]; got != (report{}) {
			t.Errorf("five minutes later got %+v, want nothing", got)
		}
	})
}

func TestWritesAndBadRequestsAreRefused(t *testing.T) {
	t.Parallel()
	p := panel.New(memstore.New())
	for _, c := range []struct {
		method, query string
		want          int
	}{
		{http.MethodPost, "", http.StatusMethodNotAllowed},
		{http.MethodDelete, "get=locks", http.StatusMethodNotAllowed},
		{http.MethodGet, "get=../panel.go", http.StatusNotFound},
		{http.MethodGet, "get=locks&prefix=" + strings.Repeat("a", 256), http.StatusBadRequest},
	} {
		if got := request(t, p, c.method, c.query).Code; got != c.want {
			t.Errorf("%s ?%.20s gave %d, want %d", c.method, c.query, got, c.want)
		}
	}
}
