//go:build unix

package panel_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/redisstore"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/otel/panel"
)

func TestThePageInChromium(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	client, proxy := rig.StartRedis(t).ProxiedClient(t)
	store, err := redisstore.New(t.Context(), client)
	must(t, err)
	defer store.Close()
	page := panel.New(store)
	locks := core.New(store, page.Observe(), core.TTL(time.Hour))
	mux := http.NewServeMux()
	mux.Handle("/ops/locks", page)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", page))
	server := httptest.NewServer(mux)
	defer server.Close()

	const markup = `<img src=x onerror="document.title='hit'">`
	held := hold(t, locks, core.Key("a/"+markup), core.Holder("<b>web-1</b>"))
	hold(t, locks, core.Key("b/\u202e\xff"), core.Holder("web-2"))
	_ = locks.Do(t.Context(), core.Key("a/"+markup), nil, core.Wait(0))
	must(t, locks.Do(t.Context(), core.Key("c"), func(context.Context) error { return nil }))

	for _, path := range []string{"/stripped/deep/", "/ops/locks"} {
		b.call("Page.navigate", params{"url": server.URL + path})
		b.await("location.pathname", path)
		b.awaitText("#rows bdi", "a/"+markup+`|<b>web-1</b>|"b/\u202e\xff"|web-2`)
	}
	b.await(`document.title + document.querySelectorAll("#rows img, #rows b").length`, "Pawl locks0")
	b.awaitText("#status, #success, #success-note", "Live|75%|of 4 calls")
	b.await(`["success", "wait", "hold"].every((id) => document.querySelector("#" + id + "-chart :is(.line, .bar)"))`, "true")

	for scheme, want := range map[string]string{"light": "rgb(245, 246, 250)", "dark": "rgb(14, 17, 24)"} {
		b.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
		b.await("getComputedStyle(document.body).backgroundColor", want)
	}

	b.eval(`document.getElementById("prefix").focus()`)
	b.call("Input.insertText", params{"text": "a/<"})
	token, _ := core.Token(held, "a/"+markup)
	b.awaitText("#rows .token", fmt.Sprint(token))

	proxy.Stall()
	b.awaitText("#status, #totals, #rows tr", "Store unavailable|unknown")
	proxy.Resume()
	b.awaitText("#status, #totals", "Live|1 key · 1 holding · 0 waiting")

	server.Close()
	b.awaitText("#status, #rows tr", "Process unreachable")
}
