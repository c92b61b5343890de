package storetest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/pawl-go/pawl/core"
)

var kindCases = []testCase{
	deadHoldersPermitComesBack,
	fairCallersHoldInOrderAcrossProcesses,
	busyProcessDoesNotStarveAnother,
	streamOfReadersDoesNotStarveAWriter,
	readersAndWritersNeverOverlap,
	semaphoreNeverExceedsItsLimit,
}

var noQueueCases = []testCase{kindsThatNeedAQueueAreRefused}

func kindsThatNeedAQueueAreRefused(s *scene) {
	a, key := s.client().process(), core.Key(s.key)
	for _, h := range []*hold{a.start(key.Shared()), a.start(key.Limit(2)), a.start(key, core.Fair())} {
		h.awaitErr(errors.ErrUnsupported)
	}
	a.awaitQueue(s.key, 0, 0)
}

func fairCallersHoldInOrderAcrossProcesses(s *scene) {
	processes, key := []process{s.client().process(), s.client().process(), s.client().process()}, core.Key(s.key)
	line := []*hold{processes[0].lock(key, core.Fair())}
	for _, p := range []int{1, 0, 1, 2, 2, 0, 1} {
		line = append(line, processes[p].start(key, core.Fair()))
		processes[p].awaitQueue(s.key, 1, len(line)-1)
	}
	for i, next := range line[1:] {
		for _, behind := range line[i+1:] {
			behind.wantWaiting()
		}
		token := line[i].token()
		line[i].release()
		next.await().wantTokenAbove(token)
	}
}

func deadHoldersPermitComesBack(s *scene) {
	dying, living, permit := s.mortal().process(), s.client().process(), core.Key(s.key).Limit(2)
	kept, dead := living.lock(permit), dying.lock(permit)
	next := living.startAfter(dead, permit)
	living.awaitQueue(s.key, 2, 1)
	dead.wantIntact()
	dying.cut()
	next.await().wantTokenAbove(dead.token())
	living.wantBusy(permit)
	kept.release()
}

func busyProcessDoesNotStarveAnother(s *scene) { s.getInPast(core.Key(s.key)) }

func streamOfReadersDoesNotStarveAWriter(s *scene) { s.getInPast(core.Key(s.key).Shared()) }

// getInPast has a writer take the key while another process never lets it rest.
func (s *scene) getInPast(stream core.Claim) {
	busy, writer := s.client().process(), s.client().process()
	var (
		holds atomic.Int64
		done  atomic.Bool
	)
	s.crowd(5, func(worker int) (err error) {
		defer done.Store(true)
		if worker == 0 {
			for holds.Load() < 8 && !done.Load() {
				time.Sleep(time.Millisecond)
			}
			return writer.Do(s.ctx, core.Key(s.key), func(context.Context) error { return nil }, core.Wait(patience))
		}
		for err == nil && !done.Load() {
			err = busy.Do(s.ctx, stream, func(context.Context) error {
				holds.Add(1)
				time.Sleep(time.Duration(10+3*worker) * time.Millisecond) // unequal, so that readers overlap
				return nil
			})
		}
		return err
	})
}

func readersAndWritersNeverOverlap(s *scene) { s.mix(core.Unlimited, 1, core.Unlimited) }

func semaphoreNeverExceedsItsLimit(s *scene) { s.mix(3, 2, 3, 3, 1) }

// mix has callers of several processes take one key with each limit in turn.
func (s *scene) mix(limits ...int) {
	processes := []process{s.client().process(), s.client().process(), s.client().process()}
	var r referee
	s.crowd(9, func(worker int) (err error) {
		for i := 0; i < 5 && err == nil; i++ {
			err = r.do(processes[worker%3], []string{s.key}, limits[(worker+i)%len(limits)])
		}
		return err
	})
	processes[0].awaitQueue(s.key, 0, 0)
}
