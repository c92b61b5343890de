package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
)

const (
	enqueueWait = 10 * time.Second
	// tickRetention keeps a periodic task's id taken, in case its tick is repeated.
	tickRetention = time.Hour
	// maxWindow stands in for core.Forever, with room to round it up.
	maxWindow = 100 * 365 * 24 * time.Hour
)

// A Client enqueues tasks by business key or by tick. It is safe for concurrent
// use, and has nothing to close.
type Client struct {
	config
	locker    *core.Locker
	rdb       redis.UniversalClient
	client    *asynq.Client
	inspector *asynq.Inspector
}

// NewClient returns a Client for the queues on rdb. The Locker may be on any
// store that all who enqueue share. It panics if either is nil.
func NewClient(rdb redis.UniversalClient, l *core.Locker, opts ...Option) *Client {
	if rdb == nil || l == nil {
		panic("asynqlock: NewClient needs a Redis client and a Locker")
	}
	return &Client{
		config:    newConfig(enqueueWait, opts),
		locker:    l,
		rdb:       rdb,
		client:    asynq.NewClientFromRedisClient(rdb),
		inspector: asynq.NewInspectorFromRedisClient(rdb),
	}
}

// Enqueue enqueues t unless a task with the same business key is waiting or
// running, in any queue and of any type; the error then matches
// [asynq.ErrDuplicateTask]. A task that has succeeded or failed for good does not
// block its key, and what asynq kept of it is deleted.
//
// The key is 1 to [core.MaxKeyLen] bytes, and decides the task's id. So the
// options [asynq.TaskID] and [asynq.Unique] give [core.ErrInvalid].
func (c *Client) Enqueue(ctx context.Context, key string, t *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	return c.enqueue(ctx, key, 0, t, opts)
}

// EnqueueWindow is like [Client.Enqueue], but also refuses t if a task that it
// enqueued with the key succeeded less than window ago. Asynq counts in seconds,
// so the refusal may last up to a second longer.
//
// It sets the task's [asynq.Retention] to the window, or to a longer one in opts.
func (c *Client) EnqueueWindow(ctx context.Context, key string, window time.Duration, t *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	if window <= 0 {
		return nil, fmt.Errorf("asynqlock: %w: the window is %v, and must be more than 0", core.ErrInvalid, window)
	}
	// The time of a success is recorded rounded down.
	window = min(window, maxWindow) + time.Second
	return c.enqueue(ctx, key, window, t, retaining(window+time.Second, opts))
}

// Schedule enqueues t once at each tick of spec, however many replicas schedule
// it under the same name. It adds a job to jobs, with the errors of
// [cronlock.Cron.AddFunc], and another replica steps in for one that dies at the
// tick.
//
// The tick decides the task's id, so [asynq.TaskID] and [asynq.Unique] give
// [core.ErrInvalid]. The task's [asynq.Retention] is an hour, or a longer one in
// opts.
func (c *Client) Schedule(jobs *cronlock.Cron, name, spec string, t *asynq.Task, opts ...asynq.Option) (cron.EntryID, error) {
	if err := checkTask(t, opts); err != nil {
		return 0, err
	}
	opts = retaining(tickRetention, opts)
	return jobs.AddFunc(name, spec, func(ctx context.Context) error {
		id := "pawl/tick/" + name + "/" + strconv.FormatInt(cronlock.Tick(ctx).UnixMilli(), 10)
		return persist(ctx, func() error {
			// An id that is free proves nothing, as its task may have moved.
			if queue, err := c.queueWith(ctx, id); err != nil || queue != "" {
				return err
			}
			if _, err := c.enqueueAs(ctx, id, t, opts); !errors.Is(err, asynq.ErrTaskIDConflict) {
				return err
			}
			return nil
		})
	}, cronlock.AtLeastOnce())
}

func (c *Client) enqueue(ctx context.Context, key string, window time.Duration, t *asynq.Task, opts []asynq.Option) (*asynq.TaskInfo, error) {
	if err := errors.Join(core.Key(key).Err(), checkTask(t, opts)); err != nil {
		return nil, err
	}
	// Not the business key itself, or a duplicate would queue behind the handler.
	held, unlock, err := c.locker.Lock(ctx, core.Key(nameIn("asynq/enqueue", key)), c.lockOptions(t.Type())...)
	if err != nil {
		return nil, err
	}
	defer unlock() //nolint:errcheck // a task that is enqueued stays so after a loss

	// The last byte keeps one key's id from being the twin of another's.
	id := "pawl/key/" + key + "/"
	var info *asynq.TaskInfo
	if err = c.vacate(held, id, window); err == nil {
		info, err = c.enqueueAs(held, id, t, opts)
	}
	if errors.Is(err, asynq.ErrTaskIDConflict) {
		err = asynq.ErrDuplicateTask
	}
	if err != nil {
		return nil, fmt.Errorf("asynqlock: enqueueing %q: %w", key, err)
	}
	return info, nil
}

func (c *Client) enqueueAs(ctx context.Context, id string, t *asynq.Task, opts []asynq.Option) (*asynq.TaskInfo, error) {
	return c.client.EnqueueContext(ctx, t, append(slices.Clip(opts), asynq.TaskID(id))...)
}

// vacate returns nil once no queue has a task with id or its twin.
func (c *Client) vacate(ctx context.Context, id string, window time.Duration) error {
	for {
		queue, err := c.queueWith(ctx, id)
		if err != nil || queue == "" {
			return err
		}
		for _, id := range []string{id, twin(id)} {
			if err := c.deleteIfOver(ctx, queue, id, window); err != nil && !errors.Is(err, asynq.ErrTaskNotFound) {
				return err
			}
		}
	}
}

// queueWith returns a queue that has a task with id or its twin, or else "". It
// names asynq's Redis keys itself, since only one command can look at both ids
// at once: between two, a task could move from the second to the first.
func (c *Client) queueWith(ctx context.Context, id string) (string, error) {
	queues, err := c.rdb.SMembers(ctx, "asynq:queues").Result()
	if err != nil {
		return "", err
	}
	pipe, found := c.rdb.Pipeline(), make([]*redis.IntCmd, len(queues))
	for i, queue := range queues {
		prefix := "asynq:{" + queue + "}:t:"
		found[i] = pipe.Exists(ctx, prefix+id, prefix+twin(id))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return "", err
	}
	for i, queue := range queues {
		if found[i].Val() > 0 {
			return queue, nil
		}
	}
	return "", nil
}

// deleteIfOver deletes a task that no longer blocks its key, and reports one that
// does as a duplicate.
func (c *Client) deleteIfOver(held context.Context, queue, id string, window time.Duration) error {
	info, err := c.inspector.GetTaskInfo(queue, id)
	if err != nil {
		return err
	}
	succeeded := info.State == asynq.TaskStateCompleted && (window == 0 || time.Since(info.CompletedAt) >= window)
	if !succeeded && info.State != asynq.TaskStateArchived {
		return fmt.Errorf("%w, and is %v", asynq.ErrDuplicateTask, info.State)
	}
	// The Inspector takes no context, and after a loss the id may be a new task's.
	if loss := core.Lost(held); loss != nil {
		return loss
	}
	return c.inspector.DeleteTask(queue, id)
}

func checkTask(t *asynq.Task, opts []asynq.Option) error {
	if t == nil {
		return fmt.Errorf("asynqlock: %w: the task is nil", core.ErrInvalid)
	}
	for _, opt := range opts {
		if opt != nil && (opt.Type() == asynq.TaskIDOpt || opt.Type() == asynq.UniqueOpt) {
			return fmt.Errorf("asynqlock: %w: %v cannot be used, as the key or tick decides what is a duplicate", core.ErrInvalid, opt)
		}
	}
	return nil
}

// retaining returns opts with a Retention of at least d.
func retaining(d time.Duration, opts []asynq.Option) []asynq.Option {
	for _, opt := range opts {
		if opt != nil && opt.Type() == asynq.RetentionOpt {
			asked, _ := opt.Value().(time.Duration)
			d = max(d, asked)
		}
	}
	return append(slices.Clip(opts), asynq.Retention(d))
}
