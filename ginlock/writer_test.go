package ginlock_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/ginlock"
)

func (a *app) loseHold(*gin.Context) {
	if !a.store.Lose(key) {
		a.t.Error("the key was not held")
	}
}

func TestLossBeforeTheReplyIsNeverASuccess(t *testing.T) {
	successes := map[string]gin.HandlerFunc{
		"nothing":     func(*gin.Context) {},
		"status":      func(c *gin.Context) { c.Status(204) },
		"headers":     func(c *gin.Context) { c.AbortWithStatus(201) },
		"JSON":        func(c *gin.Context) { c.JSON(200, "paid") },
		"large":       func(c *gin.Context) { c.Data(200, "text/plain", []byte(strings.Repeat("paid", 5000))) },
		"WriteString": func(c *gin.Context) { _, _ = c.Writer.WriteString("paid") },
		"redirect":    func(c *gin.Context) { c.Redirect(303, "/paid") },
		"flush":       func(c *gin.Context) { _ = http.NewResponseController(c.Writer).Flush() },
		"hijack":      func(c *gin.Context) { _, _, _ = c.Writer.Hijack() },
		"then 404":    func(c *gin.Context) { c.Writer.Flush(); c.JSON(404, "paid") },
	}
	for name, succeed := range successes {
		inBubble(t, name, func(t *testing.T, a *app) {
			outer := func(c *gin.Context) { c.Header("X-Request-Id", "outer") }
			inner := func(c *gin.Context) { c.Header("X-Request-Id", "inner"); c.Header("Set-Cookie", "paid=1") }
			a.POST("/:id", outer, a.lock(), inner, a.loseHold, succeed)
			w := a.post("/7")
			wantReply(t, w, 500, "lock_lost")
			if strings.Contains(w.Body.String(), "paid") {
				t.Errorf("the handler's body got out: %.100s", w.Body)
			}
			header := w.Result().Header
			if len(header) != 2 || header.Get("X-Request-Id") != "outer" || !strings.Contains(header.Get("Content-Type"), "json") {
				t.Errorf("headers are %v", header)
			}
			a.wantOneError(core.ErrLost)
		})
	}
}

func TestLossIsSeenWhateverCausedIt(t *testing.T) {
	paid := func(c *gin.Context) { c.String(200, "paid") }
	inBubble(t, "outage", func(t *testing.T, a *app) {
		a.POST("/:id", a.lock(), func(c *gin.Context) {
			a.store.SetDown(true)
			<-c.Request.Context().Done()
			a.store.SetDown(false)
			if cause := context.Cause(c.Request.Context()); !errors.Is(cause, core.ErrLost) {
				t.Errorf("the cause is %v", cause)
			}
		}, paid)
		wantReply(t, a.post("/7"), 500, "lock_lost")
	})
	inBubble(t, "MaxHold", func(t *testing.T, a *app) {
		a.POST("/:id", a.lock(ginlock.With(core.MaxHold(time.Second))), func(*gin.Context) { time.Sleep(2 * time.Second) }, paid)
		wantReply(t, a.post("/7"), 500, "lock_lost")
	})
	inBubble(t, "after the request's cancellation", func(t *testing.T, a *app) {
		ctx, cancel := context.WithCancel(t.Context())
		a.POST("/:id", a.lock(), func(*gin.Context) { cancel() }, a.loseHold, paid)
		wantReply(t, a.serve(httptest.NewRequestWithContext(ctx, "POST", "/7", nil)), 500, "lock_lost")
	})
	second := ginlock.Param("second/", "id")
	inBubble(t, "of an outer middleware", func(t *testing.T, a *app) {
		a.POST("/:id", a.lock(), ginlock.Middleware(a.locks, second), a.loseHold, paid)
		wantReply(t, a.post("/7"), 500, "lock_lost")
	})
	inBubble(t, "before an inner middleware", func(t *testing.T, a *app) {
		a.POST("/:id", a.lock(), a.loseHold, ginlock.Middleware(a.locks, second), a.mustNotRun)
		wantReply(t, a.post("/7"), 500, "lock_lost")
	})
}

func TestLossReplyCanBeReplaced(t *testing.T) {
	a := newApp(t)
	onLost := ginlock.OnLost(func(c *gin.Context, err error) { c.String(502, "%v", errors.Is(err, core.ErrLost)) })
	a.POST("/:id", a.lock(onLost), a.loseHold, func(c *gin.Context) { c.JSON(200, "paid") })
	wantReply(t, a.post("/7"), 502, "true")
}

func TestReplyStandsIfBegunOrAFailure(t *testing.T) {
	onLost := ginlock.OnLost(func(c *gin.Context, _ error) { c.String(500, "replaced") })
	check := func(t *testing.T, a *app, status int, body string) {
		if w := a.post("/7"); w.Code != status || w.Body.String() != body {
			t.Errorf("got %d %q", w.Code, w.Body)
		}
		a.wantOneError(core.ErrLost)
	}
	inBubble(t, "begun", func(t *testing.T, a *app) {
		part := func(c *gin.Context) { c.String(200, "part ") }
		a.POST("/:id", a.lock(onLost), part, a.loseHold, part)
		check(t, a, 200, "part part ")
	})
	inBubble(t, "failure", func(t *testing.T, a *app) {
		a.POST("/:id", a.lock(onLost), a.loseHold, func(c *gin.Context) { c.String(412, "stale") })
		check(t, a, 412, "stale")
	})
}

func TestReplyIsNotBuffered(t *testing.T) {
	a, read := newApp(t), make(chan struct{})
	a.GET("/:id", a.lock(), func(c *gin.Context) {
		if err := http.NewResponseController(c.Writer).SetWriteDeadline(time.Time{}); err != nil {
			t.Errorf("setting a deadline: %v", err)
		}
		c.String(200, "first")
		c.Writer.Flush()
		<-read
	})
	server := httptest.NewServer(a)
	defer server.Close()
	defer close(read)
	reply, err := server.Client().Get(server.URL + "/7")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }()
	if first, err := io.ReadAll(io.LimitReader(reply.Body, 5)); string(first) != "first" {
		t.Errorf("read %q, %v", first, err)
	}
}
