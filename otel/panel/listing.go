package panel

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/pawl-go/pawl/core"
)

const (
	maxRows    = 100 // keys in a listing
	maxEntries = 5   // holders, and waiters, in a row
)

// A listing has totals for all the keys that match, and rows for those that
// most need a look.
type listing struct {
	Done    bool   `json:"done"`
	Error   string `json:"error,omitempty"`
	Keys    int    `json:"keys"`
	Holding int    `json:"holding"`
	Waiting int    `json:"waiting"`
	Rows    []row  `json:"rows"`
}

type row struct {
	Key     string  `json:"key"`
	Holding int     `json:"holding"`
	Waiting int     `json:"waiting"`
	Holders []entry `json:"holders"`
	Waiters []entry `json:"waiters"`
}

type entry struct {
	Holder string  `json:"holder"`
	Kind   string  `json:"kind"`
	Limit  int     `json:"limit"`
	Token  int64   `json:"token,string"`
	Age    float64 `json:"age"`   // seconds
	Lease  float64 `json:"lease"` // seconds
	Queued int     `json:"queued"`
	Broken bool    `json:"broken"`
}

// A tally sums up a scan in bounded memory.
type tally struct {
	mu                     sync.Mutex
	keys, holding, waiting int
	top                    []ranked
}

type ranked struct {
	info    core.KeyInfo
	waiting int // in the store and in memory
	age     time.Duration
}

func (t *tally) add(info core.KeyInfo) {
	r := ranked{info: info, waiting: info.Waiting}
	for _, e := range info.Holders {
		r.waiting += e.Queued
		r.age = max(r.age, e.Age)
	}
	for _, e := range info.Waiters {
		r.waiting += e.Queued
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys++
	t.holding += info.Holding
	t.waiting += r.waiting
	if t.top = append(t.top, r); len(t.top) >= 8*maxRows {
		t.trim()
	}
}

// trim keeps the keys with the most waiters, and then the oldest holds.
func (t *tally) trim() {
	slices.SortFunc(t.top, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.waiting, a.waiting), cmp.Compare(b.age, a.age), strings.Compare(a.info.Key, b.info.Key))
	})
	t.top = t.top[:min(len(t.top), maxRows)]
}

func (t *tally) listing(done bool) listing {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.trim()
	l := listing{Done: done, Keys: t.keys, Holding: t.holding, Waiting: t.waiting, Rows: make([]row, len(t.top))}
	for i, r := range t.top {
		l.Rows[i] = row{
			Key: visible(r.info.Key), Holding: r.info.Holding, Waiting: r.waiting,
			Holders: entries(r.info.Holders), Waiters: entries(r.info.Waiters),
		}
	}
	return l
}

func entries(infos []core.EntryInfo) []entry {
	list := make([]entry, min(len(infos), maxEntries))
	for i := range list {
		e := infos[i]
		list[i] = entry{
			Holder: visible(e.Holder), Kind: e.Kind(), Limit: e.Limit, Token: e.Token,
			Age: e.Age.Seconds(), Lease: e.Lease.Seconds(), Queued: e.Queued, Broken: e.Broken,
		}
	}
	return list
}

// visible quotes text that a page would not show as it is, so that different
// keys never look the same.
func visible(s string) string {
	plain := utf8.ValidString(s) && strings.TrimSpace(s) == s && !strings.HasPrefix(s, `"`) &&
		!strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
	if plain {
		return s
	}
	return strconv.Quote(s)
}
