package queue

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A slowServer has one node. Its beats vouch for half a timeout, and a join
// takes a little more than that.
type slowServer struct {
	Backend
	Session
}

const slowTimeout, slowCall = 10 * time.Second, 6 * time.Second

var onlyNode = Node{Name: NodeName("only", 1), Created: 1, Data: []byte("{}")}

func (s slowServer) Open(context.Context, time.Duration) (Session, error) { return s, nil }
func (slowServer) TimeoutUnit() time.Duration                             { return time.Second }
func (slowServer) Timeout() time.Duration                                 { return slowTimeout }
func (s slowServer) Member(string, int) Member                            { return s }
func (slowServer) Watch(context.Context, string, string, func()) error    { return nil }
func (slowServer) Update(context.Context, string, Node) (bool, error)     { return true, nil }
func (slowServer) Leave(context.Context) (bool, error)                    { return false, nil }
func (slowServer) Close()                                                 {}

func (slowServer) Beat(context.Context) (time.Time, error) {
	return time.Now().Add(slowTimeout / 2), nil
}

func (slowServer) Join(ctx context.Context, _ []byte, _ bool) (Node, []string, error) {
	Sleep(ctx, slowCall)
	return onlyNode, []string{onlyNode.Name}, ctx.Err()
}

func (slowServer) Read(ctx context.Context, _, _ string) (Node, error) {
	Sleep(ctx, slowCall/2)
	return onlyNode, ctx.Err()
}

func TestLeaseCountsTheBeatsThatCameDuringASlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := New(slowServer{})
		defer store.Close()
		e := core.Entry{Key: "key", ID: 1, Limit: 1, TTL: slowTimeout}
		defer func() { _ = store.Release(t.Context(), e) }()

		status, err := store.Acquire(t.Context(), e, func(core.Notice) {})
		if err != nil || status.Lease <= slowCall || status.Lease > slowTimeout {
			t.Fatalf("an Acquire that took %v gave %+v, %v", slowCall, status, err)
		}
		status, err = store.Renew(t.Context(), e)
		if vouched := slowCall/2 + slowTimeout/2; err != nil || status.Lease <= slowTimeout/2 || status.Lease > vouched {
			t.Fatalf("a Renew gave %+v, %v; want a lease of nearly %v", status, err, vouched)
		}
	})
}
