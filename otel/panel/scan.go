package panel

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/pawl-go/pawl/core"
)

const (
	// maxScans bounds the load that open pages put on the store.
	maxScans = 2
	// progressEvery is how often a long scan sends what it has so far.
	progressEvery = 250 * time.Millisecond
	// probeKey is inspected to tell a silent store from a slow scan. It is never locked.
	probeKey = "pawl/panel"
)

// serveLocks scans the store, and writes a listing a line. Each replaces the one
// before, so the page has rows to show long before a large scan is done. The
// last is done, or has an error.
func (p *Panel) serveLocks(w http.ResponseWriter, r *http.Request) {
	prefix := r.URL.Query().Get("prefix")
	if len(prefix) > core.MaxKeyLen {
		http.Error(w, fmt.Sprintf("the prefix has %d bytes, and no key has more than %d", len(prefix), core.MaxKeyLen), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the lines back

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	found, done := new(tally), make(chan error, 1)
	go func() { done <- p.scan(ctx, prefix, found) }()

	out, tick := json.NewEncoder(w), time.NewTicker(progressEvery)
	defer tick.Stop()
	for finished := false; !finished; {
		var err error
		select {
		case err = <-done:
			finished = true
		case <-tick.C:
			_, err = p.locks.Inspect(ctx, probeKey)
		}
		if err != nil {
			// No rows: a part of the list would pass for the whole.
			_ = out.Encode(listing{Error: err.Error()})
			return
		}
		if out.Encode(found.listing(finished)) != nil {
			return
		}
		_ = http.NewResponseController(w).Flush() // without it the lines come together
	}
}

func (p *Panel) scan(ctx context.Context, prefix string, found *tally) error {
	select {
	case p.scans <- struct{}{}:
		defer func() { <-p.scans }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for info, err := range p.locks.List(ctx, prefix) {
		if err != nil {
			return err
		}
		found.add(info)
	}
	return nil
}
