// Package ginlock holds a lock for the length of a gin request.
//
//	r.POST("/orders/:id/pay", ginlock.Middleware(locks, ginlock.IntParam("order/", "id")), pay)
//
// The handler never runs unlocked. A busy key is answered with 409, an outage
// with 503 and a bad key with 400. If the hold is lost before the reply's first
// byte, the client gets 500 in place of a success.
//
// The hold is in c.Request.Context(), which ends when it is lost. The
// *gin.Context carries it too, for tokens and reentrancy, but only ends if the
// engine has ContextWithFallback set.
package ginlock

import (
	"context"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
)

// defaultWait is not 0 because a large reply can reach the client before the
// unlock, and the client's next request should not find itself in the way.
const defaultWait = time.Second

// Middleware locks what claim returns for each request, and holds it until the
// rest of the chain has returned or panicked. Attach it to a route or a group,
// after authentication. [core.Held] gives the handler the claim, for a fence.
//
// An error from claim, or a malformed claim, is a bad key. [core.None] lets the
// request through unlocked. Every failure aborts the chain and is added to
// c.Errors.
func Middleware(l *core.Locker, claim func(*gin.Context) (core.Claim, error), opts ...Option) gin.HandlerFunc {
	if l == nil || claim == nil {
		panic("ginlock: Middleware needs a Locker and a claim function")
	}
	cfg := newConfig(opts)
	return func(c *gin.Context) {
		want, err := claim(c)
		if err == nil {
			err = want.Err()
		}
		if err != nil {
			cfg.badKey(c, err)
			return
		}
		if c.IsAborted() || len(want.Keys()) == 0 {
			return
		}
		// Not c itself: it is pooled, and the hold is renewed from other goroutines.
		ctx := c.Request.Context()
		held, unlock, err := l.Lock(ctx, want, append([]core.Option{core.Name(c.FullPath())}, cfg.lock...)...)
		if err != nil {
			cfg.notLocked(c, err)
			return
		}
		reply := newCheckedWriter(held, c.Writer)
		if loss := serve(held, unlock, c, reply); loss != nil {
			cfg.lost(c, loss, reply)
		}
	}
}

// serve runs the rest of the chain under held, and returns what unlock does. It
// leaves c as it found it, so that outer middleware sees no ended context.
func serve(held context.Context, unlock func() error, c *gin.Context, reply *checkedWriter) (loss error) {
	request := c.Request
	c.Request, c.Writer = request.WithContext(held), reply
	defer func() {
		// A form can be read only once, and net/http removes the uploads that it
		// finds on its own request.
		request.Form, request.PostForm, request.MultipartForm = c.Request.Form, c.Request.PostForm, c.Request.MultipartForm
		c.Request, c.Writer = request, reply.ResponseWriter
		loss = unlock()
	}()

	// Without ContextWithFallback, c shows only what was Set under a string.
	if hold, outer := held.Value(core.ContextKey), c.Value(core.ContextKey); outer != hold {
		c.Set(core.ContextKey, hold)
		defer c.Set(core.ContextKey, outer)
	}
	c.Next()
	return nil
}
