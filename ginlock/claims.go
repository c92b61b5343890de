package ginlock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"

	"github.com/pawl-go/pawl/core"
)

// Param claims prefix followed by the named path parameter, exactly as gin
// decoded it. If the handler treats several spellings as one resource, they
// would be different keys: use [IntParam], or a function that normalises them.
func Param(prefix, name string) func(*gin.Context) (core.Claim, error) {
	from := source{prefix, "path parameter", name}
	return func(c *gin.Context) (core.Claim, error) { return from.claim(c.Param(name)) }
}

// IntParam is like [Param] for a decimal int64, so that 7, 007 and +7 are one
// key.
func IntParam(prefix, name string) func(*gin.Context) (core.Claim, error) {
	from := source{prefix, "path parameter", name}
	return func(c *gin.Context) (core.Claim, error) {
		n, err := strconv.ParseInt(c.Param(name), 10, 64)
		if err != nil {
			return core.Claim{}, from.problem("is not a 64-bit integer")
		}
		return from.claim(strconv.FormatInt(n, 10))
	}
}

// Header claims prefix followed by the named header's value. A header that is
// missing, or repeated with different values, is a bad key.
func Header(prefix, name string) func(*gin.Context) (core.Claim, error) {
	from := source{prefix, "header", name}
	return func(c *gin.Context) (core.Claim, error) { return from.claim(c.Request.Header.Values(name)...) }
}

// Query is like [Header] for a query parameter.
func Query(prefix, name string) func(*gin.Context) (core.Claim, error) {
	from := source{prefix, "query parameter", name}
	return func(c *gin.Context) (core.Claim, error) { return from.claim(c.QueryArray(name)...) }
}

// JSON binds the request's body to a T, as c.ShouldBindJSON does, and claims
// what claim returns for it. The handler can read or bind the body again. One of
// more than maxBytes is a bad key, with status 413.
func JSON[T any](maxBytes int64, claim func(T) (core.Claim, error)) func(*gin.Context) (core.Claim, error) {
	return func(c *gin.Context) (core.Claim, error) {
		body, err := peekBody(c, maxBytes)
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return core.Claim{}, &inputError{fmt.Sprintf("the body is longer than %d bytes", maxBytes), err}
		}
		if err != nil {
			return core.Claim{}, &inputError{"the body could not be read", err}
		}
		var value T
		if err := binding.JSON.BindBody(body, &value); err != nil {
			return core.Claim{}, &inputError{"the body is not the JSON that this route takes", err}
		}
		return claim(value)
	}
}

// peekBody returns the body, and leaves it to be read again.
func peekBody(c *gin.Context, maxBytes int64) ([]byte, error) {
	reader := c.Request.Body
	if bound, ok := c.Value(gin.BodyBytesKey).([]byte); ok { // drained by ShouldBindBodyWith
		reader = io.NopCloser(bytes.NewReader(bound))
	} else if reader == nil {
		reader = http.NoBody
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.Writer, reader, maxBytes))
	if err != nil {
		return nil, err
	}
	c.Request.Body = io.NopCloser(bytes.NewReader(body))
	return body, nil
}

// A source is the part of a request that names a key.
type source struct{ prefix, kind, name string }

func (s source) claim(values ...string) (core.Claim, error) {
	room := core.MaxKeyLen - len(s.prefix)
	switch {
	case len(values) == 0 || values[0] == "":
		return core.Claim{}, s.problem("is missing")
	case slices.ContainsFunc(values, func(v string) bool { return v != values[0] }):
		// The handler might use another value than the one that was locked.
		return core.Claim{}, s.problem("is repeated with different values")
	case len(values[0]) > room:
		return core.Claim{}, s.problem(fmt.Sprintf("is longer than %d bytes", room))
	}
	return core.Key(s.prefix + values[0]), nil
}

func (s source) problem(what string) error {
	return &inputError{problem: fmt.Sprintf("%s %s %s", s.kind, s.name, what)}
}

// An inputError is a bad key whose problem is fit to tell the client, which
// another claim function's error may not be. It matches [core.ErrInvalid].
type inputError struct {
	problem string
	cause   error // may be nil
}

func (e *inputError) Error() string {
	if e.cause == nil {
		return "ginlock: " + e.problem
	}
	return fmt.Sprintf("ginlock: %s: %v", e.problem, e.cause)
}

func (e *inputError) Is(target error) bool { return target == core.ErrInvalid }

func (e *inputError) Unwrap() error { return e.cause }
