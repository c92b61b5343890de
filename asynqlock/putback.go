package asynqlock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

const (
	// twinSuffix is added to a task's id by one copy, and taken off by the next.
	twinSuffix = "~moved"
	// copyHeader has a random value, by which a worker knows a copy for its own.
	copyHeader = "pawl-copy"
	// revokeWait is how long a copy waits for the id of the task that it replaced.
	revokeWait = 5 * time.Second
)

var errNotRevoked = errors.New("the task's original has yet to be revoked")

// putBack returns the error that sends an unrun task back to its queue with its
// retries intact, or nil if there is no way to do that.
//
// Asynq archives a task that fails on its last attempt before it asks whether the
// error counts. So such a task is copied, and then revoked: in that order, for a
// crash between the two to lose nothing.
func putBack(ctx context.Context, t *asynq.Task, p *postponed) error {
	retried, served := asynq.GetRetryCount(ctx)
	maxRetry, _ := asynq.GetMaxRetry(ctx)
	if !served || retried < maxRetry && serverIn(ctx) != nil {
		return p
	}
	rdb := redisOf(t)
	if rdb == nil {
		return nil
	}
	stamp, patientUntil := rand.Text(), time.Now().Add(min(revokeWait, timeLeft(ctx)/4))
	if err := persist(ctx, func() error { return copyTask(ctx, rdb, stamp, patientUntil, p) }); err != nil {
		return fmt.Errorf("asynqlock: the task did not run (%w), and could not be put back: %w", p.cause, err)
	}
	return fmt.Errorf("%w (as a copy: %w)", p, asynq.RevokeTask)
}

// copyTask schedules a copy of the task in ctx. It is safe to repeat with the
// same stamp.
func copyTask(ctx context.Context, rdb redis.UniversalClient, stamp string, patientUntil time.Time, p *postponed) error {
	id, _ := asynq.GetTaskID(ctx)
	queue, _ := asynq.GetQueueName(ctx)
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	info, err := inspector.GetTaskInfo(queue, id)
	if err != nil {
		return err
	}
	headers := make(map[string]string, len(info.Headers)+1)
	maps.Copy(headers, info.Headers)
	headers[copyHeader] = stamp
	task := asynq.NewTaskWithHeaders(info.Type, info.Payload, headers,
		asynq.Queue(queue), asynq.MaxRetry(info.MaxRetry-info.Retried), asynq.ProcessIn(p.delay),
		asynq.Timeout(info.Timeout), asynq.Deadline(info.Deadline), asynq.Retention(info.Retention))

	client := asynq.NewClientFromRedisClient(rdb)
	if _, err := client.EnqueueContext(ctx, task, asynq.TaskID(twin(id))); !errors.Is(err, asynq.ErrTaskIDConflict) {
		return err
	}
	// The twin is this very copy, if a reply went astray, or else another task.
	other, err := inspector.GetTaskInfo(queue, twin(id))
	if err != nil || other.Headers[copyHeader] == stamp {
		return err
	}
	// A copy can be back before its original is gone. Under a random id, a Client
	// would no longer find it.
	if info.Headers[copyHeader] != "" && other.State == asynq.TaskStateActive && time.Now().Before(patientUntil) {
		return errNotRevoked
	}
	if _, err := client.EnqueueContext(ctx, task, asynq.TaskID(stamp)); !errors.Is(err, asynq.ErrTaskIDConflict) {
		return err
	}
	return nil
}

// twin returns the id that a copy of the task takes. However often a task moves,
// it has one of two ids, so that it can still be found.
func twin(id string) string {
	if original, ok := strings.CutSuffix(id, twinSuffix); ok {
		return original
	}
	return id + twinSuffix
}

// redisOf returns the client of the server that delivered t. It is nil for a task
// that other middleware has made anew.
//
// Asynq gives middleware no way to its queue but this private field, which is
// only read. A test fails if a release of asynq moves it.
func redisOf(t *asynq.Task) redis.UniversalClient {
	writer := t.ResultWriter()
	if writer == nil {
		return nil
	}
	field := reflect.ValueOf(writer).Elem().FieldByName("broker")
	if !field.IsValid() {
		return nil
	}
	readable := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
	broker, ok := reflect.TypeAssert[interface{ Client() redis.UniversalClient }](readable)
	if !ok {
		return nil
	}
	return broker.Client()
}
