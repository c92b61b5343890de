// Package cronlock runs each tick of a robfig/cron job on one replica.
//
//	jobs := cronlock.New(cron.New(), locks)
//	_, err := jobs.AddFunc("report", "CRON_TZ=UTC 0 3 * * *", sendReport)
//	jobs.Start()
//
// A lock alone cannot do that: a quick job has unlocked by the time that a
// replica with a slower clock wakes. So each job has a mark, which records the
// last tick that anyone took, beside a lock, which keeps it from overlapping
// itself.
//
// Replicas must give a job the same name, spec and time zone. A tick is lost if
// its runner dies or the store is down, unless the job is [AtLeastOnce].
package cronlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
)

// maxNameLen leaves room for the prefixes of a job's key and marks.
const maxNameLen = 200

// A Cron adds jobs that run once across replicas to a [cron.Cron], which keeps
// its parser, zone, chain and other jobs. It is safe for concurrent use.
type Cron struct {
	cron     *cron.Cron
	locker   *core.Locker
	defaults []Option
	now      func() time.Time // the wall clock, in which replicas differ

	adding sync.Mutex // makes the check for a repeated name and the addition one step

	mu      sync.Mutex
	running context.Context // the parent of every job's context
	stop    context.CancelFunc
}

// New wraps c, whose jobs all start from the given options. It may be called
// before or after c is started.
func New(c *cron.Cron, l *core.Locker, opts ...Option) *Cron {
	if c == nil || l == nil {
		panic("cronlock: New needs a cron.Cron and a Locker")
	}
	running, stop := context.WithCancel(context.Background())
	return &Cron{cron: c, locker: l, defaults: slices.Clone(opts), now: time.Now, running: running, stop: stop}
}

// AddFunc runs fn on one replica at each tick of spec. The name identifies the
// job across replicas and releases. The id belongs to the wrapped [cron.Cron],
// whose Remove also frees the name.
//
// The context given to fn holds [Key](name) and carries the [Tick]. It ends when
// the lock is lost or [Cron.Stop] is called. [core.Held] gives fn the claim, for
// a fence. A panic in fn becomes its error.
//
// A spec that is malformed or never fires, and a name that is empty, over 200
// bytes or in use, give an error matching [core.ErrInvalid].
func (c *Cron) AddFunc(name, spec string, fn func(context.Context) error, opts ...Option) (cron.EntryID, error) {
	c.adding.Lock()
	defer c.adding.Unlock()
	j, err := c.newJob(name, spec, fn, opts)
	if err != nil {
		return 0, fmt.Errorf("cronlock: job %.*q: %w: %w", maxNameLen, name, core.ErrInvalid, err)
	}
	return c.cron.Schedule(j, j), nil
}

// AddJob is [Cron.AddFunc] for an existing [cron.Job]. Having no context, such a
// job cannot learn of a loss or a stop, and runs to its end.
func (c *Cron) AddJob(name, spec string, job cron.Job, opts ...Option) (cron.EntryID, error) {
	if job == nil {
		return c.AddFunc(name, spec, nil, opts...)
	}
	return c.AddFunc(name, spec, func(context.Context) error {
		job.Run()
		return nil
	}, opts...)
}

// Start starts the wrapped [cron.Cron]. Starting that directly does the same,
// except after [Cron.Stop], which only Start undoes.
func (c *Cron) Start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running.Err() != nil {
		c.running, c.stop = context.WithCancel(context.Background())
		for _, entry := range c.cron.Entries() {
			if j, ok := entry.Job.(*job); ok && j.owner == c {
				j.started.Store(nil)
			}
		}
	}
	c.cron.Start()
}

// Stop stops the wrapped [cron.Cron] and ends the contexts of running jobs. The
// context that it returns ends once they have all returned and unlocked; wait
// for it before closing the store.
func (c *Cron) Stop() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
	return c.cron.Stop()
}

// Key returns the key that the named job holds while it runs, for use with
// [core.Token] or [core.Locker.Inspect].
func Key(name string) string { return "cron/" + name }

type tickKey struct{}

// Tick returns the time for which the job was scheduled, in the Cron's zone. It
// is the same instant on every replica, however late the job starts. It also
// answers in the context given to observers. Elsewhere it is the zero time.
func Tick(ctx context.Context) time.Time {
	tick, _ := ctx.Value(tickKey{}).(time.Time)
	return tick
}

func withTick(ctx context.Context, tick time.Time) context.Context {
	return context.WithValue(ctx, tickKey{}, tick)
}

func (c *Cron) newJob(name, spec string, fn func(context.Context) error, opts []Option) (*job, error) {
	cfg := config{lock: []core.Option{core.Wait(defaultWait), core.Name(name)}}
	for _, opt := range slices.Concat(c.defaults, opts) {
		opt(&cfg)
	}
	switch {
	case name == "" || len(name) > maxNameLen:
		return nil, fmt.Errorf("the name has %d bytes, and must have 1 to %d", len(name), maxNameLen)
	case fn == nil:
		return nil, errors.New("there is nothing to run: the job is nil")
	case cfg.err != nil:
		return nil, cfg.err
	case c.has(name):
		return nil, errors.New("the name is already in use")
	}
	schedule, err := c.parse(spec)
	if err != nil {
		return nil, fmt.Errorf("spec %.100q: %w", spec, err)
	}
	key := Key(name)
	return &job{config: cfg, owner: c, name: name, key: key, claim: core.Key(key), schedule: schedule, fn: fn}, nil
}

func (c *Cron) has(name string) bool {
	return slices.ContainsFunc(c.cron.Entries(), func(entry cron.Entry) bool {
		j, ok := entry.Job.(*job)
		return ok && j.name == name
	})
}

func (c *Cron) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running
}

// clock returns the time in the zone that specs are read in.
func (c *Cron) clock() time.Time { return c.now().In(c.cron.Location()) }
