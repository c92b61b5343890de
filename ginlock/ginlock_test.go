package ginlock_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/ginlock"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	goleak.VerifyTestMain(m)
}

// key is what a request for /7 locks.
const key = "order/7"

// An app is an engine whose outermost middleware records each request's errors.
type app struct {
	*gin.Engine
	t      *testing.T
	store  *memstore.Store
	locks  *core.Locker
	errors []*gin.Error
}

func newApp(t *testing.T) *app {
	a := &app{Engine: gin.New(), t: t, store: memstore.New()}
	a.locks = core.New(a.store)
	a.Use(func(c *gin.Context) {
		c.Next()
		a.errors = append(a.errors, c.Errors...)
	})
	return a
}

// inBubble runs test on a new app, with fake time.
func inBubble(t *testing.T, name string, test func(*testing.T, *app)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newApp(t)) })
	})
}

func (a *app) lock(opts ...ginlock.Option) gin.HandlerFunc {
	return ginlock.Middleware(a.locks, ginlock.IntParam("order/", "id"), opts...)
}

func (a *app) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	a.ServeHTTP(w, r)
	return w
}

func (a *app) post(target string) *httptest.ResponseRecorder {
	return a.serve(httptest.NewRequest(http.MethodPost, target, nil))
}

// occupy holds key as another replica would, until the test ends.
func (a *app) occupy() (unlock func() error) {
	_, unlock, err := core.New(a.store).Lock(context.Background(), core.Key(key))
	if err != nil {
		a.t.Fatal(err)
	}
	a.t.Cleanup(func() { _ = unlock() })
	return unlock
}

func (a *app) mustNotRun(*gin.Context) { a.t.Error("the handler ran") }

func (a *app) wantFree() {
	a.t.Helper()
	if info, err := a.locks.Inspect(a.t.Context(), key); err != nil || info.Holding != 0 {
		a.t.Errorf("the key is not free: %+v, %v", info, err)
	}
}

func (a *app) wantOneError(want error) {
	a.t.Helper()
	if len(a.errors) != 1 || !errors.Is(a.errors[0], want) {
		a.t.Errorf("c.Errors is %v, want one that matches %q", a.errors, want)
	}
}

func wantReply(t *testing.T, w *httptest.ResponseRecorder, status int, body string) {
	t.Helper()
	if w.Code != status || !strings.Contains(w.Body.String(), body) {
		t.Errorf("got %d %q, want %d with %q", w.Code, w.Body, status, body)
	}
}

func TestRequestsForOneKeyGoOneAtATimeAcrossReplicas(t *testing.T) {
	store := memstore.New()
	var inside, last atomic.Int64
	var clients sync.WaitGroup
	for _, id := range []string{"7", "007", "+7"} {
		r := gin.New()
		lock := ginlock.Middleware(core.New(store), ginlock.IntParam("order/", "id"), ginlock.With(core.Wait(core.Forever)))
		r.POST("/:id", lock, func(c *gin.Context) {
			defer inside.Add(-1)
			token, _ := core.Token(c, key)
			if inside.Add(1) > 1 || last.Swap(token) >= token {
				c.Status(http.StatusTeapot)
			}
			c.Writer.Flush()
		})
		server := httptest.NewServer(r)
		defer server.Close()
		for range 20 {
			clients.Go(func() {
				reply, err := server.Client().Post(server.URL+"/"+id, "", nil)
				if err != nil {
					t.Error(err)
					return
				}
				if _ = reply.Body.Close(); reply.StatusCode != http.StatusOK {
					t.Errorf("order %s: %s", id, reply.Status)
				}
			})
		}
	}
	clients.Wait()
}

func TestRefusalsNeverRunTheHandler(t *testing.T) {
	tests := []struct {
		name, target string
		arrange      func(*app)
		replace      func(ginlock.Reply) ginlock.Option
		status       int
		code, retry  string
		err          error
	}{
		{"busy", "/7", func(a *app) { a.occupy() }, ginlock.OnBusy, 409, "lock_busy", "1", core.ErrBusy},
		{"outage", "/7", func(a *app) { a.store.SetDown(true) }, ginlock.OnUnavailable, 503, "lock_unavailable", "1", core.ErrUnavailable},
		{"shut down", "/7", func(a *app) { _ = a.locks.Shutdown(context.Background()) }, ginlock.OnUnavailable, 503, "lock_unavailable", "1", core.ErrClosed},
		{"bad key", "/x", func(*app) {}, ginlock.OnBadKey, 400, "bad_lock_key", "", core.ErrInvalid},
	}
	for _, tt := range tests {
		check := func(name string, reply ginlock.Reply, status int, body string) {
			inBubble(t, tt.name+"/"+name, func(t *testing.T, a *app) {
				tt.arrange(a)
				a.POST("/:id", a.lock(tt.replace(reply)), a.mustNotRun)
				w := a.post(tt.target)
				wantReply(t, w, status, body)
				if got := w.Result().Header.Get("Retry-After"); got != tt.retry {
					t.Errorf("Retry-After is %q, want %q", got, tt.retry)
				}
				a.wantOneError(tt.err)
				time.Sleep(time.Minute) // for the retries of a failed release
			})
		}
		check("default", nil, tt.status, tt.code)
		check("replaced", func(c *gin.Context, err error) { c.String(418, "%v", errors.Is(err, tt.err)) }, 418, "true")
		check("silent", func(*gin.Context, error) {}, tt.status, "")
		check("calls Next", func(c *gin.Context, _ error) { c.Next() }, tt.status, "")
	}
}

func TestWaitIsBounded(t *testing.T) {
	for want, opts := range map[time.Duration][]core.Option{time.Second: nil, 0: {core.Wait(0)}, time.Minute: {core.Wait(time.Minute)}} {
		inBubble(t, want.String(), func(t *testing.T, a *app) {
			a.occupy()
			a.POST("/:id", a.lock(ginlock.With(opts...)), a.mustNotRun)
			began := time.Now()
			wantReply(t, a.post("/7"), 409, "")
			if got := time.Since(began); got != want {
				t.Errorf("waited %v", got)
			}
		})
	}
	inBubble(t, "freed in time", func(t *testing.T, a *app) {
		unlock := a.occupy()
		time.AfterFunc(900*time.Millisecond, func() { _ = unlock() })
		a.POST("/:id", a.lock())
		wantReply(t, a.post("/7"), 200, "")
	})
}

func TestEndedRequestStopsWaiting(t *testing.T) {
	inBubble(t, "deadline", func(t *testing.T, a *app) {
		a.occupy()
		a.POST("/:id", a.lock(), a.mustNotRun)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantReply(t, a.serve(httptest.NewRequestWithContext(ctx, "POST", "/7", nil)), 503, "lock_unavailable")
	})
	inBubble(t, "hang-up", func(t *testing.T, a *app) {
		a.occupy()
		a.POST("/:id", a.lock(), a.mustNotRun)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		wantReply(t, a.serve(httptest.NewRequestWithContext(ctx, "POST", "/7", nil)), 499, "cancelled")
	})
}

func TestLockIsHeldUntilTheHandlerEnds(t *testing.T) {
	inBubble(t, "after a hang-up", func(t *testing.T, a *app) {
		ctx, hangUp := context.WithCancel(t.Context())
		a.POST("/:id", a.lock(), func(c *gin.Context) {
			hangUp()
			time.Sleep(3 * core.DefaultTTL)
			if _, _, err := core.New(a.store).Lock(t.Context(), core.Key(key), core.Wait(0)); !errors.Is(err, core.ErrBusy) {
				t.Errorf("a rival got %v", err)
			}
			c.String(200, "done")
		})
		wantReply(t, a.serve(httptest.NewRequestWithContext(ctx, "POST", "/7", nil)), 200, "done")
		a.wantFree()
	})
	inBubble(t, "by panic", func(t *testing.T, a *app) {
		a.POST("/:id", gin.RecoveryWithWriter(io.Discard), a.lock(), func(*gin.Context) { panic("boom") })
		wantReply(t, a.post("/7"), 500, "")
		a.wantFree()
	})
}

func TestBadOptionIsTheServersFault(t *testing.T) {
	a := newApp(t)
	a.POST("/:id", a.lock(ginlock.With(core.TTL(0))), a.mustNotRun)
	wantReply(t, a.post("/7"), 500, "lock_misconfigured")
	a.wantOneError(core.ErrInvalid)
}

func TestMissingClaimFunctionPanicsAtSetUp(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("the mistake would show only at the first request")
		}
	}()
	ginlock.Middleware(newApp(t).locks, nil)
}

func TestHoldIsFoundThroughEitherContext(t *testing.T) {
	for name, fallback := range map[string]bool{"default": false, "fallback": true} {
		inBubble(t, name, func(t *testing.T, a *app) {
			a.ContextWithFallback = fallback
			held := func(c *gin.Context, want int) {
				t.Helper()
				for _, ctx := range []context.Context{c, c.Copy(), c.Request.Context()} {
					if got := core.Tokens(ctx); len(got) != want || ctx.Err() != nil {
						t.Errorf("%T has tokens %v and error %v, want %d tokens", ctx, got, ctx.Err(), want)
					}
				}
			}
			around := func(want int) gin.HandlerFunc {
				return func(c *gin.Context) { held(c, want); c.Next(); held(c, want) }
			}
			second := ginlock.Middleware(a.locks, ginlock.Param("second/", "id"))
			a.POST("/:id", around(0), a.lock(), around(1), second, around(2), func(c *gin.Context) {
				if err := a.locks.Do(c, core.Key(key), func(context.Context) error { return nil }, core.Wait(0)); err != nil {
					t.Errorf("locking the key again: %v", err)
				}
			})
			wantReply(t, a.post("/7"), 200, "")
		})
	}
}

func TestForwardedRequestDoesNotWaitForItself(t *testing.T) {
	a := newApp(t)
	a.POST("/old/:id", a.lock(), func(c *gin.Context) {
		c.Request.URL.Path = "/new/7"
		a.HandleContext(c)
	})
	a.POST("/new/:id", a.lock(ginlock.With(core.Wait(0))), func(c *gin.Context) {
		c.String(200, "%d held", len(core.Tokens(c)))
	})
	wantReply(t, a.post("/old/7"), 200, "1 held")
	a.wantFree()
}

func TestEngineWideLockKeepsNotFound(t *testing.T) {
	a := newApp(t)
	a.HandleMethodNotAllowed = true
	a.Use(a.lock())
	a.NoRoute(a.mustNotRun)
	a.GET("/:id", a.mustNotRun)
	wantReply(t, a.post("/no/such/page"), 404, "not found")
	wantReply(t, a.post("/7"), 405, "not allowed")
}

func TestRouteNamesTheHold(t *testing.T) {
	a := newApp(t)
	var names []string
	observe := ginlock.With(core.Observe(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventAcquired {
			names = append(names, e.Name)
		}
	})))
	shared := a.lock(observe)
	a.POST("/a/:id", shared)
	a.POST("/b/:id", shared)
	a.POST("/c/:id", a.lock(observe, ginlock.With(core.Name("mine"))))
	for _, target := range []string{"/a/1", "/b/2", "/c/3"} {
		a.post(target)
	}
	if got := strings.Join(names, " "); got != "/a/:id /b/:id mine" {
		t.Errorf("names are %q", got)
	}
}

func TestUploadsAreStillRemoved(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	a := newApp(t)
	a.MaxMultipartMemory = 1
	a.POST("/:id", a.lock(), func(c *gin.Context) {
		if _, err := c.FormFile("file"); err != nil {
			t.Error(err)
		}
	})
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("file", "name")
	_, _ = io.WriteString(file, "more than one byte")
	_ = form.Close()

	server := httptest.NewServer(a)
	reply, err := server.Client().Post(server.URL+"/7", form.FormDataContentType(), &body)
	if err != nil {
		t.Fatal(err)
	}
	_ = reply.Body.Close()
	server.Close()
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func BenchmarkRequest(b *testing.B) {
	locks, r := core.New(memstore.New()), gin.New()
	ok := func(c *gin.Context) { c.AbortWithStatus(http.StatusNoContent) }
	r.POST("/bare/:id", ok)
	r.POST("/core/:id", func(c *gin.Context) {
		_ = locks.Do(c.Request.Context(), core.Key("order/"+c.Param("id")), func(context.Context) error { ok(c); return nil })
	})
	r.POST("/middleware/:id", ginlock.Middleware(locks, ginlock.IntParam("order/", "id")), ok)
	for _, route := range []string{"bare", "core", "middleware"} {
		b.Run(route, func(b *testing.B) {
			w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/"+route+"/7", nil)
			b.ReportAllocs()
			for b.Loop() {
				r.ServeHTTP(w, request)
			}
		})
	}
}
