package ginlock_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/ginlock"
)

func ExampleMiddleware() {
	locks, r := core.New(memstore.New()), gin.New()

	r.POST("/orders/:id/pay", ginlock.Middleware(locks, ginlock.IntParam("order/", "id")), func(c *gin.Context) {
		order := core.Held(c.Request.Context())
		c.String(http.StatusOK, "paid while holding %s", order.Keys())
	})

	show(r, "/orders/007/pay", "")
	show(r, "/orders/seven/pay", "")
	// Output:
	// 200 paid while holding [order/7]
	// 400 {"error":"bad_lock_key","message":"path parameter id is not a 64-bit integer"}
}

// Any function can make the claim, of any kind.
func ExampleMiddleware_function() {
	locks, r := core.New(memstore.New()), gin.New()

	account := func(c *gin.Context) (core.Claim, error) {
		key := core.Key("account/" + strings.ToLower(c.Param("name")))
		if c.Request.Method == http.MethodGet {
			return key.Shared(), nil
		}
		return key, nil
	}
	accounts := r.Group("/accounts/:name", ginlock.Middleware(locks, account))

	accounts.POST("/close", func(c *gin.Context) {
		_, held := core.Token(c, "account/ada")
		c.String(http.StatusOK, "held: %v", held)
	})
	show(r, "/accounts/Ada/close", "")
	// Output: 200 held: true
}

func ExampleJSON() {
	locks, r := core.New(memstore.New()), gin.New()

	type transfer struct {
		From string `json:"from" binding:"required"`
		To   string `json:"to" binding:"required"`
	}
	both := ginlock.JSON(4096, func(t transfer) (core.Claim, error) {
		return core.Key("account/"+t.From, "account/"+t.To), nil
	})

	r.POST("/transfers", ginlock.Middleware(locks, both), func(c *gin.Context) {
		var t transfer
		if c.BindJSON(&t) == nil {
			c.String(http.StatusOK, "%s to %s under %d keys", t.From, t.To, len(core.Tokens(c)))
		}
	})
	show(r, "/transfers", `{"from": "a", "to": "b"}`)
	// Output: 200 a to b under 2 keys
}

func ExampleOnBusy() {
	locks, r := core.New(memstore.New()), gin.New()

	oneExport := ginlock.Middleware(locks, ginlock.Query("export/", "team"),
		ginlock.With(core.Wait(0)),
		ginlock.OnBusy(func(c *gin.Context, _ error) {
			c.String(http.StatusTooManyRequests, "an export is already running")
		}))

	r.POST("/export", oneExport)
	_ = locks.Do(context.Background(), core.Key("export/red"), func(context.Context) error {
		show(r, "/export?team=red", "")
		return nil
	})
	// Output: 429 an export is already running
}

func show(h http.Handler, target, body string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, target, strings.NewReader(body)))
	fmt.Println(w.Code, w.Body)
}
