package ginlock

import (
	"bufio"
	"context"
	"maps"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
)

// A guard keeps a success from being sent once the hold is lost. It buffers
// nothing: the whole reply is let through, or refused, at its first byte.
type guard struct {
	gin.ResponseWriter
	held    context.Context
	header  http.Header // as it was before the handler; nil if empty
	refused error
}

func newGuard(held context.Context, w gin.ResponseWriter) *guard {
	g := &guard{ResponseWriter: w, held: held}
	if header := w.Header(); len(header) > 0 {
		g.header = maps.Clone(header)
	}
	return g
}

// stands reports whether the handler's reply goes out even after a loss: it has
// begun, or it tells of a failure anyway.
func (g *guard) stands() bool {
	return g.refused == nil && (g.Written() || g.Status() >= http.StatusBadRequest)
}

// check returns the loss that forbids writing, if there is one.
func (g *guard) check() error {
	if g.refused == nil && !g.stands() {
		g.refused = core.Lost(g.held)
	}
	return g.refused
}

// restoreHeader drops what described the refused reply, such as its length,
// type and cookies.
func (g *guard) restoreHeader() {
	clear(g.Header())
	maps.Copy(g.Header(), g.header)
}

func (g *guard) Write(p []byte) (int, error) {
	if err := g.check(); err != nil {
		return 0, err
	}
	return g.ResponseWriter.Write(p)
}

func (g *guard) WriteString(s string) (int, error) {
	if err := g.check(); err != nil {
		return 0, err
	}
	return g.ResponseWriter.WriteString(s)
}

func (g *guard) WriteHeaderNow() {
	if g.check() == nil {
		g.ResponseWriter.WriteHeaderNow()
	}
}

func (g *guard) Flush() {
	if g.check() == nil {
		g.ResponseWriter.Flush()
	}
}

func (g *guard) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := g.check(); err != nil {
		return nil, nil, err
	}
	return g.ResponseWriter.Hijack()
}

// Unwrap lets an http.ResponseController reach the connection's deadlines.
func (g *guard) Unwrap() http.ResponseWriter { return g.ResponseWriter }
