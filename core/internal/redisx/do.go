package redisx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

// A packet that was lost is sent again, even on a connection that has since been
// closed, after about 200 ms and then at doubling intervals.
const firstStray, lastStray = 250 * time.Millisecond, 8 * time.Second

// do runs o, which must not be used again, and returns its result.
func (s *Store) do(ctx context.Context, o *op) (result, error) {
	if err := s.route(ctx, o); err != nil {
		return result{}, err
	}
	o.node.start(o)
	return s.collect(ctx, o)
}

// start sends ops of one lane on their way, in one batch if it can.
func (n *node) start(ops ...*op) {
	sent := n.sendAlone(ops...)
	for _, o := range ops {
		if o.doneAlone = sent && o.err == nil && o.result.word != wordAgain; !o.doneAlone {
			n.submit(o)
		}
	}
}

// collect returns the result of an op that was started.
func (s *Store) collect(ctx context.Context, o *op) (result, error) {
	if !o.doneAlone {
		if err := s.finish(ctx, o); err != nil {
			return result{}, err // a lane may still have o
		}
	}
	r := o.result
	*o = op{done: o.done}
	spareOps.Put(o)
	return r, nil
}

// doAll runs ops side by side, and leaves their results in them.
func (s *Store) doAll(ctx context.Context, ops []*op) error {
	for _, o := range ops {
		if err := s.route(ctx, o); err != nil {
			return err
		}
		o.node.submit(o)
	}
	for _, o := range ops {
		if err := s.finish(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// route readies o for the node that now has its zone.
func (s *Store) route(ctx context.Context, o *op) (err error) {
	if o.kind != opRelease && s.life.Err() != nil {
		return core.ErrClosed
	}
	o.over.Store(false)
	o.node, err = s.nodeFor(ctx, o.zone)
	return err
}

// sendAlone runs ops on the caller's goroutine if nothing else is on its way, and
// reports whether it did. go-redis cannot be interrupted, so it gets only a
// moment; after any failure, an op takes the usual way.
func (n *node) sendAlone(ops ...*op) bool {
	// A WAIT may rightly take longer than a moment.
	if !n.near.Load() || n.store.replicated.Load() {
		return false
	}
	m := n.now()
	if m.hasty == nil || !n.laneFor(ops[0]).alone(func() { n.run(m, m.hasty, ops) }) {
		return false
	}
	for _, o := range ops {
		if o.err != nil && o.kind.acquires() && o.sends > 0 && !answered(o.err) {
			n.undoStray(undoOp(o), firstStray)
		}
	}
	return true
}

// undoStray is for an acquire that was written but never answered. It may yet
// land after its entry's release, and would then block the key for a lease.
func (n *node) undoStray(release *op, delay time.Duration) {
	time.AfterFunc(delay, func() {
		if n.store.life.Err() != nil {
			return
		}
		n.undo(release)
		if delay < lastStray {
			n.undoStray(release, 2*delay)
		}
	})
}

// undo releases o's entry once more. An entry that is still watched has its
// release to come, and a repeat of its acquire may have been granted.
func (n *node) undo(o *op) {
	if !n.store.watches(o.entry) {
		n.submit(undoOp(o))
	}
}

// finish waits for a submitted op, and repeats it for as long as that can help.
func (s *Store) finish(ctx context.Context, o *op) error {
	var failure error
	for pause := 5 * time.Millisecond; o.node.await(ctx, o); o.node.submit(o) {
		switch failure = o.err; {
		case failure == nil && o.result.word != wordAgain:
			return nil
		case failure == nil:
		case s.cluster == nil || !passesInCluster(failure):
			return failure
		default:
			s.cluster.ReloadState(ctx)
			select {
			case <-time.After(pause):
				pause = min(2*pause, 100*time.Millisecond)
			case <-ctx.Done():
				return failure
			}
		}
		if err := s.route(ctx, o); err != nil {
			return err
		}
	}
	// A timeout says less than the failure that caused it, if one is known.
	if failure = cmp.Or(failure, o.node.lastFailure()); failure != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("timed out after: %w", failure)
	}
	return ctx.Err()
}

// await reports whether o was delivered before ctx ended. It leaves ctx alone for
// a moment, because looking at it may cost a timer.
func (n *node) await(ctx context.Context, o *op) bool {
	select {
	case <-o.done:
		return true
	case <-n.now().Done():
	}
	select {
	case <-o.done:
		return true
	case <-ctx.Done():
	}
	if o.over.CompareAndSwap(false, true) {
		return false
	}
	<-o.done
	return true
}

// passesInCluster reports whether err may go once the slot has settled on a
// primary. Batches go to a node directly, for WAIT's sake, so the cluster client
// does not follow redirections for them.
func passesInCluster(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask || redis.IsTryAgainError(err) || redis.IsClusterDownError(err) ||
		redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || !answered(err)
}

// answered reports whether err came from the server, and not from the way there.
func answered(err error) bool {
	_, replied := errors.AsType[redis.Error](err)
	_, refused := errors.AsType[refusal](err)
	return replied || refused
}

// A refusal is a failure that the server explained, and a repeat would not mend.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// deliver hands o back to its caller. If the caller has gone, its release may
// have overtaken this acquire, so that is undone.
func (n *node) deliver(o *op) {
	if o.call != nil {
		o.call.answer()
	} else if o.over.CompareAndSwap(false, true) {
		o.done <- struct{}{}
	} else if o.kind.acquires() {
		n.undo(o)
	}
}
