package zkstore

import (
	"context"
	"errors"
	"path"
	"strings"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/internal/queue"
)

var errExhausted = errors.New("the key's sequence numbers are used up until its queue has emptied")

// A member is one entry's ephemeral node. The first entry of a key creates the
// queue's directory, and the last removes it.
type member struct {
	conn   *conn
	key    string
	prefix string // of the node's name; random, so that search can find it

	// mu is held across requests, so that Leave follows a Join whose caller has gone.
	mu      sync.Mutex
	node    queue.Node
	alone   bool // when it joined
	unsure  bool // whether a create took effect
	deletes int
}

type joined struct {
	node  queue.Node
	names []string
}

func (m *member) Join(ctx context.Context, data []byte, ifEmpty bool) (queue.Node, []string, error) {
	j, err := call(ctx, m.conn, func() (joined, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		names, err := m.join(data, ifEmpty)
		if err == nil && m.node.Name != "" && sequenceOf(m.node.Name) == exhausted {
			err = errExhausted
		}
		return joined{m.node, names}, err
	})
	return j.node, j.names, err
}

func (m *member) join(data []byte, ifEmpty bool) ([]string, error) {
	if m.deletes > 0 {
		return nil, core.ErrLost
	}
	if err := m.search(); err != nil {
		return nil, err
	}
	c, dir := m.conn, m.conn.queueDir(m.key)
	for withDir := true; m.node.Name == ""; {
		err := m.create(data, withDir)
		switch {
		case err == nil && m.alone:
			return []string{m.node.Name}, nil
		case errors.Is(err, zk.ErrNodeExists) && ifEmpty:
			var names []string
			if names, err = c.queue(m.key); len(names) > 0 || err != nil {
				return names, err
			}
			err = c.removeIfEmpty(dir)
		case errors.Is(err, zk.ErrNoNode) && withDir:
			err = c.createLayout()
		case errors.Is(err, zk.ErrNodeExists), errors.Is(err, zk.ErrNoNode):
			withDir, err = !withDir, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return c.queue(m.key)
}

// create also writes to the directory, because that returns what a create does
// not: the number of this transaction, and whether the node is alone.
func (m *member) create(data []byte, withDir bool) error {
	c, dir := m.conn, m.conn.queueDir(m.key)
	ops := []any{
		c.create(dir, nil, zk.FlagPersistent),
		c.create(dir+"/"+m.prefix, data, zk.FlagEphemeralSequential),
		&zk.SetDataRequest{Path: dir, Version: anyVersion},
	}
	if !withDir {
		ops = ops[1:]
	}
	results, err := c.zk.Multi(ops...)
	if err != nil {
		m.unsure = except(err, zk.ErrNodeExists, zk.ErrNoNode, zk.ErrNoAuth) != nil
		return err
	}
	created, stat := results[len(ops)-2].String, results[len(ops)-1].Stat
	m.node, m.alone = queue.Node{Name: path.Base(created), Created: stat.Mzxid}, stat.NumChildren == 1
	return nil
}

// search looks for the node of a create whose reply was lost. That create cannot
// take effect later: the server refuses what comes from a session's old socket.
func (m *member) search() error {
	if !m.unsure {
		return nil
	}
	if err := m.conn.quorumWrite(); err != nil {
		return err
	}
	names, err := m.conn.children(m.conn.queueDir(m.key))
	for _, name := range names {
		if err == nil && strings.HasPrefix(name, m.prefix) {
			m.node, err = m.conn.read(m.key, name)
		}
	}
	m.unsure = err != nil
	return err
}

func (m *member) Leave(ctx context.Context) (missing bool, err error) {
	return call(ctx, m.conn, func() (bool, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.deletes++
		if err := m.search(); err != nil || m.node.Name == "" {
			return false, err
		}
		c, dir, node := m.conn, m.conn.queueDir(m.key), m.conn.entryPath(m.key, m.node.Name)
		if m.alone {
			if _, err := c.zk.Multi(remove(node), remove(dir)); err == nil || except(err, zk.ErrNotEmpty, zk.ErrNoNode) != nil {
				return false, err
			}
		}
		err := c.zk.Delete(node, anyVersion)
		if except(err, zk.ErrNoNode) != nil {
			return false, err
		}
		return err != nil && m.deletes == 1, c.removeIfEmpty(dir)
	})
}
