package ginlock

import (
	"context"
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
)

// statusClientGone is nginx's status for a client that hung up. It keeps such
// requests out of the server's error rate.
const statusClientGone = 499

// A failure is a default reply. Its message is written for clients, so it never
// quotes a key or the store's error.
type failure struct {
	Code    string `json:"error"`
	Message string `json:"message"`
	status  int
	retry   bool // the handler did not run, and a later try may succeed
}

var (
	busy        = failure{"lock_busy", "another request is using this resource", http.StatusConflict, true}
	unavailable = failure{"lock_unavailable", "the resource cannot be locked at the moment", http.StatusServiceUnavailable, true}
	lost        = failure{"lock_lost", "the lock was lost, and the request may or may not have taken effect", http.StatusInternalServerError, false}
	cancelled   = failure{"cancelled", "the request was cancelled while it waited", statusClientGone, false}
	misused     = failure{"lock_misconfigured", "the route cannot take its lock", http.StatusInternalServerError, false}
	badKey      = failure{"bad_lock_key", "the request does not name a valid resource", http.StatusBadRequest, false}
)

func (cfg *config) badKey(c *gin.Context, err error) {
	if c.FullPath() == "" && c.Writer.Status() >= http.StatusBadRequest {
		c.Abort() // no route matched, so gin's own 404 or 405 is the answer
		return
	}
	f := badKey
	if input, ok := errors.AsType[*inputError](err); ok {
		f.Message = input.problem
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		f.status = http.StatusRequestEntityTooLarge
	}
	f.send(c, err, cfg.onBadKey)
}

func (cfg *config) notLocked(c *gin.Context, err error) {
	switch {
	case errors.Is(err, core.ErrBusy):
		busy.send(c, err, cfg.onBusy)
	case errors.Is(err, core.ErrLost): // a hold further out
		lost.send(c, err, cfg.onLost)
	case errors.Is(err, core.ErrUnavailable), errors.Is(err, context.DeadlineExceeded):
		unavailable.send(c, err, cfg.onUnavailable)
	case errors.Is(err, context.Canceled):
		cancelled.send(c, err, nil)
	default:
		misused.send(c, err, nil)
	}
}

func (cfg *config) lost(c *gin.Context, loss error, reply *checkedWriter) {
	if reply.stands() {
		record(c, loss)
		return
	}
	reply.restoreHeader()
	lost.send(c, loss, cfg.onLost)
}

// send answers with custom if there is one, and else with f. The status is set
// first, so that a Reply that writes nothing does not leave a 200.
func (f failure) send(c *gin.Context, err error, custom Reply) {
	record(c, err)
	if c.Writer.Written() { // by the claim function
		return
	}
	c.Status(f.status)
	if f.retry {
		c.Header("Retry-After", "1")
	}
	if custom != nil {
		custom(c, err)
		return
	}
	c.JSON(f.status, f)
}

// record aborts the chain with err, which gin has noted already if it came from
// a refused write.
func record(c *gin.Context, err error) {
	c.Abort()
	if last := c.Errors.Last(); last == nil || !errors.Is(last, err) {
		_ = c.Error(err) // returns its argument
	}
}
