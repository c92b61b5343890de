// Package panel serves a page that shows the locks of a running program: live
// charts for its own process, and the holders and waiters of the whole store.
//
// The page is read-only and needs no other service. It has no authentication,
// and keys often name customers, so serve it where only operators can reach it.
package panel

import (
	"embed"
	"encoding/json"
	"net/http"

	"github.com/pawl-go/pawl/core"
)

//go:embed assets
var assets embed.FS

// assetTypes are spelled out because the system's own table can be wrong, and
// browsers are told not to guess.
var assetTypes = map[string]string{
	"index.html": "text/html; charset=utf-8",
	"panel.css":  "text/css; charset=utf-8",
	"charts.js":  "text/javascript; charset=utf-8",
	"panel.js":   "text/javascript; charset=utf-8",
	"icon.svg":   "image/svg+xml",
}

// A Panel is the page's [http.Handler]. It ignores the request's path, and finds
// its assets and data by the query, so it works at any path, with or without a
// trailing slash or [http.StripPrefix].
type Panel struct {
	locks *core.Locker
	stats *stats
	scans chan struct{} // one element for each scan of the store in progress
}

// New returns a Panel that lists the locks in store. Its charts show the Lockers
// that are given [Panel.Observe]. It does no work in the background.
func New(store core.Store) *Panel {
	return &Panel{locks: core.New(store), stats: newStats(), scans: make(chan struct{}, maxScans)}
}

// Observe returns the option that feeds a Locker's work to the charts.
func (p *Panel) Observe() core.Option { return core.Observe(p.stats) }

// ServeHTTP answers GET and HEAD. No request changes a lock.
func (p *Panel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the panel is read-only", http.StatusMethodNotAllowed)
		return
	}
	switch what := r.URL.Query().Get("get"); what {
	case "stats":
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(p.stats.report()) // fails only if the browser has left
	case "locks":
		p.serveLocks(w, r)
	case "":
		serveAsset(w, r, "index.html")
	default:
		serveAsset(w, r, what)
	}
}

func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", assetTypes[name])
	_, _ = w.Write(content) //nolint:gosec // an embedded file, not the request's text
}
