package zkstore

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core/internal/queue"
)

const (
	markSweepInterval = 2 * time.Second
	// Looking for empty queues costs a read for each key in use.
	queueSweepInterval = time.Minute
	sweepBatch         = 100
)

// sweep clears away what no client's own calls do, until the store is closed.
// Every store sweeps, and what one fails to do is done by a later sweep.
func (b *backend) sweep() {
	for queuesSwept := (time.Time{}); ; {
		_, _ = control(b.open, b, func(c *conn) (struct{}, error) { return struct{}{}, c.sweepMarks() })
		if time.Since(queuesSwept) > queueSweepInterval {
			_, _ = control(b.open, b, func(c *conn) (struct{}, error) { return struct{}{}, c.sweepQueues() })
			queuesSwept = time.Now()
		}
		if !queue.Sleep(b.open, markSweepInterval) {
			return
		}
	}
}

// sweepQueues removes the directories whose last entry ended with its session.
// Container nodes would do that, but a transaction cannot create one, and the
// server removes only 10,000 a minute.
func (c *conn) sweepQueues() error {
	keys, err := c.children(c.keysDir())
	for _, key := range keys {
		_, dir, err := c.zk.Get(c.queueDir(key))
		if err == nil && dir.NumChildren == 0 {
			err = c.removeIfEmpty(c.queueDir(key))
		}
		if except(err, zk.ErrNoNode, zk.ErrNoAuth) != nil {
			return err
		}
	}
	return err
}

// sweepMarks acts on the reminders that are due.
func (c *conn) sweepMarks() error {
	seconds, err := c.children(c.dueDir())
	if err != nil || len(seconds) == 0 {
		return err
	}
	view, err := c.viewMarks()
	if err != nil {
		return err
	}
	for _, second := range seconds {
		if due, err := strconv.ParseInt(second, 10, 64); err != nil || due > view.now/1000 {
			continue
		}
		if err := c.sweepDue(c.dueDir() + "/" + second); interrupted(err) {
			return err
		}
	}
	return nil
}

// sweepDue gives up at a conflict, which mostly means that another store is at work here.
func (c *conn) sweepDue(dir string) error {
	reminders, err := c.children(dir)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(reminders, sweepBatch) {
		if err := c.sweepReminders(dir, batch); err != nil {
			return err
		}
	}
	return c.removeIfEmpty(dir)
}

// sweepReminders removes the marks that have expired, and moves on the reminders
// of those that were raised since.
func (c *conn) sweepReminders(dir string, reminders []string) error {
	view, err := c.viewMarks()
	if err != nil {
		return err
	}
	ops := []any{&zk.SetDataRequest{Path: c.marksDir(), Version: view.sweeps}}
	var names []string
	for _, reminder := range reminders {
		ops = append(ops, remove(dir+"/"+reminder))
		names = append(names, reminder[:max(strings.LastIndexByte(reminder, '_'), 0)])
	}
	slices.Sort(names)
	names = slices.Compact(names)

	verdicts := make([]any, len(names))
	var reads errgroup.Group
	for i, name := range names {
		reads.Go(func() error {
			m, err := c.readMark(name)
			if m.expired(view.now) {
				verdicts[i] = &zk.DeleteRequest{Path: c.markPath(name), Version: m.version}
			} else if m.expires != 0 {
				verdicts[i], err = c.reminder(name, view.now, m.expires)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	_, err = c.zk.Multi(append(ops, slices.DeleteFunc(verdicts, func(op any) bool { return op == nil })...)...)
	return err
}
