// Package queue is the part of a store that etcd and ZooKeeper have in common.
//
// Both servers keep nodes in order of creation, and remove those of a session
// that has timed out. An entry is such a node, and its grant is the number of
// the write that created it. Nothing is written to grant an entry: the entries
// ahead of it can only leave, so whoever reads the queue can tell that it holds.
//
// Entries of about the same TTL share a session, which a heartbeat keeps alive.
// The server therefore never expires one entry alone, and the [Store] does that
// in its place: it removes an entry that outlives the lease last promised for
// it, and repeats a removal until it is confirmed or the session is over.
package queue

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/pawl-go/pawl/core"
)

// ErrSessionOver says that a session has ended, and all its entries with it.
var ErrSessionOver = fmt.Errorf("%w: its session with the server has ended", core.ErrLost)

// A Backend is a kind of server. The keys and mark names that it sees have been
// through [Encode]. All methods, those of its sessions too, are safe for
// concurrent use and return promptly when their context ends.
type Backend interface {
	// Open starts a session. The server may choose another timeout.
	Open(ctx context.Context, timeout time.Duration) (Session, error)
	// TimeoutUnit is what a session's timeout must be a multiple of.
	TimeoutUnit() time.Duration
	// Full reports whether a session may take no more than it has: so many
	// entries, with so many bytes in all their keys.
	Full(entries, keyBytes int) bool

	// Latest returns a reader that sees every write made before the call.
	Latest(ctx context.Context) (Nodes, error)
	// Keys yields pages of the keys that start with prefix and may be in use.
	Keys(ctx context.Context, prefix string) iter.Seq2[[]string, error]
	// Mark returns a mark's data, or nil if it is absent or has expired.
	Mark(ctx context.Context, name string) ([]byte, Swap, error)
}

// A Swap replaces the mark that was read, and reports false if it has changed.
// The new one expires after ttl, or never if that is 0.
type Swap func(ctx context.Context, data []byte, ttl time.Duration) (bool, error)

// Nodes reads and updates entries.
type Nodes interface {
	// Queue returns the names of a key's entries, in order.
	Queue(ctx context.Context, key string) ([]string, error)
	// Read returns one entry, or [core.ErrLost] if it is gone.
	Read(ctx context.Context, key, name string) (Node, error)
	// Update stores n.Data, and reports false if n has changed or gone.
	Update(ctx context.Context, key string, n Node) (bool, error)
}

// A Node is an entry as the server keeps it.
type Node struct {
	Name    string
	Created int64 // the number of the write that created it
	Version int64
	Data    []byte
}

// A Session owns entries, and sees at least its own writes. Once the server has
// ended it, its calls and those of its members may give [ErrSessionOver].
type Session interface {
	Nodes
	// Timeout is the one that the server granted.
	Timeout() time.Duration
	// Beat keeps the session alive, and returns a time until which it is sure
	// to last. Calls may overlap.
	Beat(ctx context.Context) (until time.Time, err error)
	// Member prepares an entry. Its node's name starts with a [NodeName], and is
	// never that of another node.
	Member(key string, limit int) Member
	// Watch returns once it is watching an entry. Unless ctx ends first, fire is
	// called once: when the entry changes or goes, or the watch fails. It must
	// not block. What happened before Watch returned may be missed.
	Watch(ctx context.Context, key, name string, fire func()) error
	// Close ends the session if the server can be told, and else lets it expire.
	Close()
}

// A Member is the one node that an entry may ever have.
type Member interface {
	// Join creates the node, or finds it, and returns its name and number with
	// the queue as it then was. With ifEmpty it joins no queue that has entries,
	// and then returns the zero Node. For a reader, a queue of nothing but
	// readers may pass for an empty one.
	Join(ctx context.Context, data []byte, ifEmpty bool) (Node, []string, error)
	// Leave removes the node, so that no earlier Join can still create it. It
	// reports true only when sure that something else had removed it.
	Leave(ctx context.Context) (missing bool, err error)
}
