package zkstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/core/internal/queue"
)

// A mark is a permanent node, since nodes with a TTL are off by default. Its
// data starts with its life in milliseconds, or 0, which runs from its last write.
type mark struct {
	exists  bool
	version int32
	expires int64 // on the leader's clock, in milliseconds; 0 for never
	data    []byte
}

func (m mark) expired(now int64) bool { return m.expires != 0 && now > m.expires }

// A markView is what is read before any mark.
type markView struct {
	now int64 // on the leader's clock, in milliseconds
	// A node that is deleted and created again starts at the same version. So a
	// sweep rewrites the marks' directory, and whoever acts on a mark's version
	// requires the directory's too.
	sweeps int32
}

// viewMarks starts with a write, which also brings this server up to date.
func (c *conn) viewMarks() (markView, error) {
	clock, err := c.zk.Set(c.clock(), nil, anyVersion)
	if errors.Is(err, zk.ErrNoNode) {
		if err = c.createLayout(); err == nil {
			return c.viewMarks()
		}
	}
	if err != nil {
		return markView{}, err
	}
	_, dir, err := c.zk.Get(c.marksDir())
	if err != nil {
		return markView{}, err
	}
	return markView{now: clock.Mtime, sweeps: dir.Version}, nil
}

func (c *conn) markPath(name string) string { return c.marksDir() + "/" + name }

func (c *conn) readMark(name string) (mark, error) {
	data, stat, err := c.zk.Get(c.markPath(name))
	if err != nil {
		return mark{}, except(err, zk.ErrNoNode)
	}
	digits, data, _ := bytes.Cut(data, []byte(" "))
	life, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		return mark{}, fmt.Errorf("%s is not in Pawl's format: %w", c.markPath(name), err)
	}
	m := mark{exists: true, version: stat.Version, data: data}
	if life > 0 {
		m.expires = stat.Mtime + life
	}
	return m, nil
}

func (b *backend) Mark(ctx context.Context, name string) ([]byte, queue.Swap, error) {
	type reading struct {
		view markView
		old  mark
	}
	r, err := control(ctx, b, func(c *conn) (r reading, err error) {
		if r.view, err = c.viewMarks(); err == nil {
			r.old, err = c.readMark(name)
		}
		return r, err
	})
	if r.old.expired(r.view.now) {
		r.old.data = nil
	}
	return r.old.data, func(ctx context.Context, data []byte, ttl time.Duration) (bool, error) {
		return control(ctx, b, func(c *conn) (bool, error) { return c.swapMark(name, r.view, r.old, data, ttl) })
	}, err
}

func (c *conn) swapMark(name string, view markView, old mark, data []byte, ttl time.Duration) (bool, error) {
	life := ttl.Milliseconds()
	if ttl%time.Millisecond != 0 {
		life++
	}
	data = fmt.Appendf(nil, "%d %s", life, data)
	ops := []any{c.create(c.markPath(name), data, zk.FlagPersistent)}
	if old.exists {
		ops = []any{
			&zk.CheckVersionRequest{Path: c.marksDir(), Version: view.sweeps},
			&zk.SetDataRequest{Path: c.markPath(name), Data: data, Version: old.version},
		}
	}
	if life > 0 && old.expires == 0 { // else it has a reminder, which the sweep moves on
		reminder, err := c.reminder(name, view.now, view.now+life)
		if err != nil {
			return false, err
		}
		ops = append(ops, reminder)
	}
	_, err := c.zk.Multi(ops...)
	return err == nil, except(err, zk.ErrNodeExists, zk.ErrBadVersion, zk.ErrNoNode)
}

// reminder prepares a node that has a mark looked at soon after it expires. Its
// directory is named for that second, rounded up so that each TTL needs few.
func (c *conn) reminder(name string, now, expires int64) (*zk.CreateRequest, error) {
	step := int64(1) << bits.Len64(uint64(max(expires-now, 0)/1000/64))
	dir := c.dueDir() + "/" + strconv.FormatInt((expires/1000/step+1)*step, 10)
	return c.create(dir+"/"+name+"_", nil, zk.FlagSequence), c.createPath(dir)
}
