package zkstore

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

const anyVersion = -1

// exhausted is where a parent's 32-bit counter stops telling nodes apart.
const exhausted = math.MaxInt32

func (c *conn) Queue(ctx context.Context, key string) ([]string, error) {
	return call(ctx, c, func() ([]string, error) { return c.queue(key) })
}

func (c *conn) queue(key string) ([]string, error) {
	names, err := c.children(c.queueDir(key))
	type numbered struct {
		name     string
		sequence int
	}
	entries := make([]numbered, len(names))
	for i, name := range names {
		entries[i] = numbered{name, sequenceOf(name)}
	}
	slices.SortFunc(entries, func(a, b numbered) int { return cmp.Compare(a.sequence, b.sequence) })
	for i, e := range entries {
		names[i] = e.name
	}
	return names, err
}

func (c *conn) children(dir string) ([]string, error) {
	names, _, err := c.zk.Children(dir)
	return names, except(err, zk.ErrNoNode)
}

// sequenceOf returns the number that the server put at the end of a name.
func sequenceOf(name string) int {
	n, err := strconv.ParseUint(name[strings.LastIndexByte(name, '_')+1:], 10, 31)
	if err != nil {
		return exhausted
	}
	return int(n)
}

func (c *conn) Read(ctx context.Context, key, name string) (queue.Node, error) {
	return call(ctx, c, func() (queue.Node, error) { return c.read(key, name) })
}

func (c *conn) read(key, name string) (queue.Node, error) {
	data, stat, err := c.zk.Get(c.entryPath(key, name))
	if errors.Is(err, zk.ErrNoNode) {
		err = core.ErrLost
	}
	if err != nil {
		return queue.Node{}, err
	}
	return queue.Node{Name: name, Created: stat.Czxid, Version: int64(stat.Version), Data: data}, nil
}

func (c *conn) Update(ctx context.Context, key string, n queue.Node) (bool, error) {
	return call(ctx, c, func() (bool, error) {
		_, err := c.zk.Set(c.entryPath(key, n.Name), n.Data, int32(n.Version)) //nolint:gosec // it came from an int32
		return err == nil, except(err, zk.ErrBadVersion, zk.ErrNoNode)
	})
}

func (c *conn) create(path string, data []byte, flags int32) *zk.CreateRequest {
	return &zk.CreateRequest{Path: path, Data: data, Acl: c.cfg.acl, Flags: flags}
}

func remove(path string) *zk.DeleteRequest { return &zk.DeleteRequest{Path: path, Version: anyVersion} }

// removeIfEmpty is always safe for a directory: whoever next needs it creates it.
func (c *conn) removeIfEmpty(dir string) error {
	return except(c.zk.Delete(dir, anyVersion), zk.ErrNotEmpty, zk.ErrNoNode)
}
