package zkstore

import (
	"errors"
	"path"

	"github.com/go-zookeeper/zk"
)

// A layout is where a store's nodes are.
type layout struct{ root string }

func (l layout) keysDir() string  { return l.root + "/keys" }
func (l layout) marksDir() string { return l.root + "/marks" }
func (l layout) dueDir() string   { return l.root + "/due" }
func (l layout) clock() string    { return l.root + "/clock" }

func (l layout) queueDir(key string) string        { return l.keysDir() + "/" + key }
func (l layout) entryPath(key, name string) string { return l.queueDir(key) + "/" + name }

// createLayout adds the permanent nodes that are missing. The clock is last, so
// that it stands for them all.
func (c *conn) createLayout() error {
	for _, node := range []string{c.keysDir(), c.marksDir(), c.dueDir(), c.clock()} {
		if err := c.createPath(node); err != nil {
			return err
		}
	}
	return nil
}

// createPath works upwards, so that it needs no rights above what exists.
func (c *conn) createPath(node string) error {
	_, err := c.zk.Create(node, nil, zk.FlagPersistent, c.cfg.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err = c.createPath(path.Dir(node)); err == nil {
			return c.createPath(node)
		}
	}
	return except(err, zk.ErrNodeExists)
}

// except returns err, or nil if it is one of those expected.
func except(err error, expected ...error) error {
	for _, target := range expected {
		if errors.Is(err, target) {
			return nil
		}
	}
	return err
}
