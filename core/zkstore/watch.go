package zkstore

import (
	"context"
	"errors"

	"github.com/go-zookeeper/zk"
)

// A nodeWatch is a conn's one watch on a node. The client cannot remove a watch,
// so one for each caller would pile up on a key that is held for long.
type nodeWatch struct {
	set      bool // on the server
	watchers map[*func()]struct{}
}

// Watch uses GetW, which unlike ExistsW leaves nothing on a node that is gone.
func (c *conn) Watch(ctx context.Context, key, name string, fire func()) error {
	path := c.entryPath(key, name)
	c.mu.Lock()
	w := c.watches[path]
	if w == nil {
		w = &nodeWatch{watchers: make(map[*func()]struct{})}
		c.watches[path] = w
	}
	w.watchers[&fire] = struct{}{}
	set := w.set
	c.mu.Unlock()
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if delete(w.watchers, &fire); len(w.watchers) == 0 && !w.set && c.watches[path] == w {
			delete(c.watches, path)
		}
	})
	if set {
		return nil
	}
	return c.do(ctx, func() error {
		_, _, _, err := c.zk.GetW(path)
		if errors.Is(err, zk.ErrNoNode) {
			c.fire(path)
			return nil
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		w.set = w.set || err == nil
		return err
	})
}

// fire tells those who watch path that it has changed or gone.
func (c *conn) fire(path string) {
	c.mu.Lock()
	var watchers map[*func()]struct{}
	if w := c.watches[path]; w != nil {
		watchers, w.watchers = w.watchers, nil
		delete(c.watches, path)
	}
	c.mu.Unlock()
	for fire := range watchers {
		(*fire)()
	}
}
