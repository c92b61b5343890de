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

// A checkedWriter keeps a success from being sent after a loss. It buffers
// nothing: the whole reply is let through, or refused, at its first byte.
type checkedWriter struct {
	gin.ResponseWriter
	held    context.Context
	header  http.Header // as it was before the handler; nil if empty
	refused error
}

func newCheckedWriter(held context.Context, inner gin.ResponseWriter) *checkedWriter {
	w := &checkedWriter{ResponseWriter: inner, held: held}
	if header := inner.Header(); len(header) > 0 {
		w.header = maps.Clone(header)
	}
	return w
}

// stands reports whether the handler's reply goes out even after a loss: it has
// begun, or it tells of a failure anyway.
func (w *checkedWriter) stands() bool {
	return w.refused == nil && (w.Written() || w.Status() >= http.StatusBadRequest)
}

// check returns the loss that forbids writing, if there is one.
func (w *checkedWriter) check() error {
	if w.refused == nil && !w.stands() {
		w.refused = core.Lost(w.held)
	}
	return w.refused
}

// restoreHeader drops what described the refused reply, such as its length,
// type and cookies.
func (w *checkedWriter) restoreHeader() {
	clear(w.Header())
	maps.Copy(w.Header(), w.header)
}

func (w *checkedWriter) Write(p []byte) (int, error) {
	if err := w.check(); err != nil {
		return 0, err
	}
	return w.ResponseWriter.Write(p)
}

func (w *checkedWriter) WriteString(s string) (int, error) {
	if err := w.check(); err != nil {
		return 0, err
	}
	return w.ResponseWriter.WriteString(s)
}

func (w *checkedWriter) WriteHeaderNow() {
	if w.check() == nil {
		w.ResponseWriter.WriteHeaderNow()
	}
}

func (w *checkedWriter) Flush() {
	if w.check() == nil {
		w.ResponseWriter.Flush()
	}
}

func (w *checkedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := w.check(); err != nil {
		return nil, nil, err
	}
	return w.ResponseWriter.Hijack()
}

// Unwrap lets an http.ResponseController reach the connection's deadlines.
func (w *checkedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
