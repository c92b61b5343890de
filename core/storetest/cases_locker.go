package storetest

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/pawl-go/pawl/core"
)

var lockerCases = []testCase{
	holdLastsForAsLongAsItsProcess,
	maxHoldEndsTheHoldAndThenFreesTheKey,
	expiredWaiterIsNeverToldThatItWon,
	cancellationDoesNotReleaseButUnlockDoes,
	failedLockSaysWhyAndLeavesNothing,
	goroutinesOfOneProcessGoOneAtATime,
	processesGoOneAtATime,
	overlappingClaimsDoNotDeadlock,
	claimOfSeveralKeysIsAllOrNothing,
	operatorSeesAndBreaksAHold,
	shutdownLeavesNothingToWaitOut,
	closeEndsHoldsAsLost,
}

func holdLastsForAsLongAsItsProcess(s *scene) {
	a, b, key := s.mortal().process(), s.client().process(), core.Key(s.key)
	holder := a.lock(key)
	token, successor := holder.token(), b.startAfter(holder, key)
	time.Sleep(s.short * 2)
	holder.wantIntact()
	successor.wantWaiting()
	equal(s, "the token that the store has", b.awaitQueue(s.key, 1, 1).Holders[0].Token, token)

	a.cut()
	successor.await().wantTokenAbove(token)
	holder.awaitLoss(core.ErrLost)
	a.heal()
	s.wantErr("unlock", holder.unlock(), core.ErrLost)
	b.wantBusy(key)
	successor.release()
}

func maxHoldEndsTheHoldAndThenFreesTheKey(s *scene) {
	a, b, key := s.mortal().process(), s.client().process(), core.Key(s.key)
	holder := a.lock(key, core.MaxHold(s.short/2))
	successor := b.startAfter(holder, key)
	holder.awaitLoss(core.ErrMaxHold)
	successor.await().wantTokenAbove(holder.token())
	s.wantErr("unlock", holder.unlock(), core.ErrMaxHold)
	b.wantBusy(key)
}

func expiredWaiterIsNeverToldThatItWon(s *scene) {
	a, b, c, key := s.client().process(), s.mortal().process(), s.client().process(), core.Key(s.key)
	holder := a.lock(key)
	expired := b.start(key)
	a.awaitQueue(s.key, 1, 1)
	successor := c.start(key)
	a.awaitQueue(s.key, 1, 2)
	b.cut()
	a.awaitQueue(s.key, 1, 1)
	holder.release()
	successor.await()

	b.heal()
	time.Sleep(s.short / 2) // for news that was held back
	expired.cancel()
	if receive(s, "Lock to return", expired.returned); expired.err == nil {
		s.failf("a waiter that had expired was granted the key")
	}
	successor.release()
}

func cancellationDoesNotReleaseButUnlockDoes(s *scene) {
	a, b, key := s.client().process(), s.client().process(), core.Key(s.key)
	holder := a.lock(key)
	holder.cancel()
	receive(s, "the work to be asked to stop", holder.ctx.Done())
	b.wantBusy(key)
	holder.release()
	b.lock(key, core.Wait(s.long/2))
}

func failedLockSaysWhyAndLeavesNothing(s *scene) {
	a, b, key := s.client().process(), s.client().process(), core.Key(s.key)
	holder := a.lock(key)
	b.wantBusy(key)
	b.start(key, core.Wait(50*time.Millisecond)).awaitErr(core.ErrBusy)
	s.wantErr("Do past its deadline", b.Do(s.briefly(), key, func(context.Context) error { return nil }), context.DeadlineExceeded)
	a.awaitQueue(s.key, 1, 0)
	cancelled := b.start(key)
	a.awaitQueue(s.key, 1, 1)
	cancelled.cancel()
	cancelled.awaitErr(context.Canceled)
	a.awaitQueue(s.key, 1, 0)
	holder.release()
	a.awaitQueue(s.key, 0, 0)
}

func goroutinesOfOneProcessGoOneAtATime(s *scene) { s.contend(50, s.client().process()) }

func processesGoOneAtATime(s *scene) {
	s.contend(12, s.client().process(), s.client().process(), s.client().process(), s.client().process())
}

func (s *scene) contend(goroutines int, processes ...process) {
	var r referee
	s.crowd(goroutines, func(worker int) (err error) {
		for i := 0; i < 5 && err == nil; i++ {
			err = r.do(processes[worker%len(processes)], []string{s.key}, 1)
		}
		return err
	})
	processes[0].awaitQueue(s.key, 0, 0)
}

func overlappingClaimsDoNotDeadlock(s *scene) {
	processes := []process{s.client().process(), s.client().process()}
	key := func(i int) string { return s.key + strconv.Itoa(i%3) }
	var r referee
	s.crowd(6, func(worker int) (err error) {
		for i := 0; i < 3 && err == nil; i++ {
			err = r.do(processes[worker%2], []string{key(worker + i), key(worker + i + 1 + worker%2)}, 1)
		}
		return err
	})
	processes[0].awaitList(s.prefix)
}

func claimOfSeveralKeysIsAllOrNothing(s *scene) {
	a, b := s.client().process(), s.client().process()
	first, second := s.key+"1", s.key+"2"
	obstacle := b.lock(core.Key(second))
	a.wantBusy(core.Key(first, second))
	b.awaitQueue(first, 0, 0)
	obstacle.release()

	both := a.lock(core.Key(second, first))
	tokens := core.Tokens(both.ctx)
	for _, key := range []string{first, second} {
		equal(s, "the token of "+key, b.awaitQueue(key, 1, 0).Holders[0].Token, tokens[key])
	}
	equal(s, "Break", b.breakToken(second, tokens[second]), true)
	both.awaitLoss(core.ErrBroken)
	s.wantErr("unlock", both.unlock(), core.ErrLost)
	b.awaitList(s.prefix)
}

func operatorSeesAndBreaksAHold(s *scene) {
	a, operator, key := s.client().process(), s.client().process(), core.Key(s.key)
	old := a.lock(key)
	oldToken := old.token()
	old.release()
	holder := a.lock(key, core.Holder("billing-7"))
	seen := operator.awaitQueue(s.key, 1, 0).Holders[0]
	equal(s, "the label", seen.Holder, "billing-7")
	equal(s, "the token", seen.Token, holder.token())
	equal(s, "Break with an older token", operator.breakToken(s.key, oldToken), false)
	holder.wantIntact()

	successor := operator.startAfter(holder, key)
	equal(s, "Break", operator.breakToken(s.key, seen.Token), true)
	holder.awaitLoss(core.ErrBroken)
	operator.wantBusy(key)
	s.wantErr("unlock", holder.unlock(), core.ErrBroken)
	successor.await().wantTokenAbove(seen.Token)
}

func shutdownLeavesNothingToWaitOut(s *scene) {
	a, b, key, other := s.client().process(), s.client().process(), core.Key(s.key), s.prefix+"other"
	holder, obstacle := a.lock(key), b.lock(core.Key(other))
	waiter := a.start(core.Key(other))
	b.awaitQueue(other, 1, 1)

	drained := make(chan error, 1)
	go func() { drained <- a.Shutdown(s.ctx) }()
	waiter.awaitErr(core.ErrClosed)
	a.start(core.Key(s.prefix + "new")).awaitErr(core.ErrClosed)
	b.wantBusy(key)
	equal(s, "calls of Shutdown that returned during a hold", len(drained), 0)
	holder.release()
	s.must("Shutdown", receive(s, "Shutdown", drained))

	// As if the process exits here.
	a.cut()
	obstacle.release()
	b.lock(core.Key(s.key, other), core.Wait(s.long/2))
}

func closeEndsHoldsAsLost(s *scene) {
	a, b, key := s.mortal().process(), s.client().process(), core.Key(s.key)
	holder := a.lock(key)
	waiter, successor := a.start(key), b.startAfter(holder, key)
	s.must("Close", a.Store.Close())
	holder.awaitLoss(core.ErrClosed)
	waiter.awaitErr(core.ErrClosed)
	if err := a.Do(s.ctx, key, func(context.Context) error { return nil }); !errors.Is(err, core.ErrUnavailable) {
		s.failf("Do on a closed store: got error %v, want ErrUnavailable", err)
	}
	s.wantErr("unlock", holder.unlock(), core.ErrLost)
	successor.await().wantTokenAbove(holder.token())
}
