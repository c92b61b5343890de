package ginlock_test

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/ginlock"
)

func echoKeysAndBody(c *gin.Context) {
	body, _ := io.ReadAll(c.Request.Body)
	c.String(200, "%s%s", slices.Sorted(maps.Keys(core.Tokens(c))), body)
}

type order struct {
	ID string `json:"id" binding:"required"`
}

var orderInBody = ginlock.JSON(20, func(o order) (core.Claim, error) { return core.Key("k/" + o.ID), nil })

func TestClaims(t *testing.T) {
	param, integer := ginlock.Param("k/", "id"), ginlock.IntParam("k/", "id")
	header, query := ginlock.Header("k/", "x-id"), ginlock.Query("k/", "id")
	returning := func(claim core.Claim, err error) func(*gin.Context) (core.Claim, error) {
		return func(*gin.Context) (core.Claim, error) { return claim, err }
	}
	longest := strings.Repeat("x", core.MaxKeyLen-2)
	tests := []struct {
		name         string
		claim        func(*gin.Context) (core.Claim, error)
		target, body string
		header       []string
		status       int
		want         string
	}{
		{name: "decoded", claim: param, target: "/%61%00%ff%7B", status: 200, want: "[k/a\x00\xff{]"},
		{name: "longest", claim: param, target: "/" + longest, status: 200, want: longest},
		{name: "too long", claim: param, target: "/x" + longest, status: 400, want: "id is longer than 253 bytes"},
		{name: "misspelt", claim: ginlock.Param("k/", "ID"), target: "/7", status: 400, want: "path parameter ID is missing"},
		{name: "zeros", claim: integer, target: "/010", status: 200, want: "[k/10]"},
		{name: "plus", claim: integer, target: "/%2B7", status: 200, want: "[k/7]"},
		{name: "minus zero", claim: integer, target: "/-0", status: 200, want: "[k/0]"},
		{name: "fraction", claim: integer, target: "/7.0", status: 400, want: "not a 64-bit integer"},
		{name: "overflow", claim: integer, target: "/9223372036854775808", status: 400, want: "not a 64-bit integer"},
		{name: "header", claim: header, target: "/7", header: []string{"a", "a"}, status: 200, want: "[k/a]"},
		{name: "no header", claim: header, target: "/7", status: 400, want: "header x-id is missing"},
		{name: "two headers", claim: header, target: "/7", header: []string{"a", "b"}, status: 400, want: "different values"},
		{name: "query", claim: query, target: "/7?id=a+b&id=a%20b", status: 200, want: "[k/a b]"},
		{name: "empty query", claim: query, target: "/7?id=", status: 400, want: "query parameter id is missing"},
		{name: "two queries", claim: query, target: "/7?id=a&id=b", status: 400, want: "different values"},
		{name: "body", claim: orderInBody, target: "/7", body: `{"ID": "\u0061"}`, status: 200, want: `[k/a]{"ID": "\u0061"}`},
		{name: "invalid body", claim: orderInBody, target: "/7", body: `{}`, status: 400, want: "not the JSON"},
		{name: "long body", claim: orderInBody, target: "/7", body: longest, status: 413, want: "longer than 20 bytes"},
		{name: "none", claim: returning(core.None(), nil), target: "/7", status: 200, want: "[]"},
		{name: "zero claim", claim: returning(core.Claim{}, nil), target: "/7", status: 400, want: "bad_lock_key"},
		{name: "private error", claim: returning(core.Key("a"), errors.New("secret")), target: "/7", status: 400, want: `valid resource"}`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			a := newApp(t)
			a.POST("/:id", ginlock.Middleware(a.locks, tt.claim), echoKeysAndBody)
			r := httptest.NewRequest(http.MethodPost, tt.target, strings.NewReader(tt.body))
			r.Header["X-Id"] = tt.header
			wantReply(t, a.serve(r), tt.status, tt.want)
		})
	}
}

func TestBodyBoundEarlierStillGivesTheKey(t *testing.T) {
	a := newApp(t)
	bind := func(c *gin.Context) { _ = c.ShouldBindBodyWithJSON(new(order)) }
	a.POST("/", bind, ginlock.Middleware(a.locks, orderInBody), echoKeysAndBody)
	wantReply(t, a.serve(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"id":"a"}`))), 200, `[k/a]{"id":"a"}`)
}

func TestClaimFunctionMayAnswerItself(t *testing.T) {
	for _, err := range []error{nil, errors.New("forbidden")} {
		a := newApp(t)
		a.occupy()
		a.POST("/", ginlock.Middleware(a.locks, func(c *gin.Context) (core.Claim, error) {
			c.AbortWithStatusJSON(403, "no")
			return core.Key(key), err
		}), a.mustNotRun)
		if w := a.post("/"); w.Code != 403 || w.Body.String() != `"no"` {
			t.Errorf("got %d %q", w.Code, w.Body)
		}
	}
}
