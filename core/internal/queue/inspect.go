package queue

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
)

// readsAtOnce is how many keys, or entries of a key, are described in parallel.
const readsAtOnce = 16

// Inspect implements [core.Store].
func (s *Store) Inspect(ctx context.Context, key string) (core.KeyInfo, error) {
	nodes, err := s.latest(ctx)
	if err != nil {
		return core.KeyInfo{}, err
	}
	return describe(ctx, nodes, key)
}

func (s *Store) latest(ctx context.Context) (Nodes, error) {
	if err := s.usable(ctx); err != nil {
		return nil, err
	}
	return s.backend.Latest(ctx)
}

func describe(ctx context.Context, nodes Nodes, key string) (core.KeyInfo, error) {
	encoded := Encode(key)
	names, err := nodes.Queue(ctx, encoded)
	if err != nil {
		return core.KeyInfo{}, err
	}
	holding := orderOf(names).holders()
	info := core.KeyInfo{Key: key}
	if info.Holders, info.Holding, err = describeEntries(ctx, nodes, encoded, names[:holding]); err != nil {
		return core.KeyInfo{}, err
	}
	if info.Waiters, info.Waiting, err = describeEntries(ctx, nodes, encoded, names[holding:]); err != nil {
		return core.KeyInfo{}, err
	}
	for i := range info.Waiters {
		info.Waiters[i].Token = 0
	}
	return info, nil
}

// describeEntries lists the first of the named entries, and counts them all. It
// leaves out those that it finds gone.
func describeEntries(ctx context.Context, nodes Nodes, key string, names []string) ([]core.EntryInfo, int, error) {
	listed := names[:min(len(names), core.MaxListed)]
	infos, err := gather(ctx, listed, func(ctx context.Context, name string) (core.EntryInfo, bool, error) {
		node, err := nodes.Read(ctx, key, name)
		if err != nil {
			return core.EntryInfo{}, false, unlessGone(err)
		}
		r, err := unmarshal[record](node.Data)
		holder, _ := decode(r.Holder)
		return core.EntryInfo{
			Holder: holder,
			Limit:  limitOf(name),
			Token:  node.Created*core.TurnSize + int64(r.Place),
			Age:    max(time.Since(time.UnixMilli(r.Since)), 0),
			Lease:  time.Duration(r.Lease) * time.Millisecond,
			Queued: r.Queued,
			Broken: r.Broken,
		}, true, err
	})
	return infos, len(names) - len(listed) + len(infos), err
}

// gather calls find for each name in parallel, and returns what it found, in order.
func gather[T any](ctx context.Context, names []string, find func(context.Context, string) (T, bool, error)) ([]T, error) {
	results, found := make([]T, len(names)), make([]bool, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for i, name := range names {
		group.Go(func() (err error) {
			results[i], found[i], err = find(ctx, name)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var kept []T
	for i, result := range results {
		if found[i] {
			kept = append(kept, result)
		}
	}
	return kept, nil
}

// List implements [core.Store].
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[core.KeyInfo, error] {
	return func(yield func(core.KeyInfo, error) bool) {
		if err := s.list(ctx, prefix, func(info core.KeyInfo) bool { return yield(info, nil) }); err != nil {
			yield(core.KeyInfo{}, err)
		}
	}
}

func (s *Store) list(ctx context.Context, prefix string, yield func(core.KeyInfo) bool) error {
	if err := s.usable(ctx); err != nil {
		return err
	}
	for page, err := range s.backend.Keys(ctx, Encode(prefix)) {
		if err != nil {
			return err
		}
		for keys := range slices.Chunk(page, 4*readsAtOnce) {
			infos, err := s.describeKeys(ctx, keys)
			if err != nil {
				return err
			}
			for _, info := range infos {
				if err := ctx.Err(); err != nil || !yield(info) {
					return err
				}
			}
		}
	}
	return nil
}

func (s *Store) describeKeys(ctx context.Context, keys []string) ([]core.KeyInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	nodes, err := s.latest(ctx)
	if err != nil {
		return nil, err
	}
	return gather(ctx, keys, func(ctx context.Context, encoded string) (core.KeyInfo, bool, error) {
		key, ok := decode(encoded)
		if !ok {
			return core.KeyInfo{}, false, nil
		}
		info, err := describe(ctx, nodes, key)
		return info, info.Holding+info.Waiting > 0, err
	})
}

// Break implements [core.Store].
func (s *Store) Break(ctx context.Context, key string, token int64) (bool, error) {
	nodes, err := s.latest(ctx)
	if err != nil {
		return false, err
	}
	key = Encode(key)
	name, err := findHolder(ctx, nodes, key, token/core.TurnSize)
	if name == "" {
		return false, err
	}
	current := false
	_, err = amend(ctx, nodes, key, name, func(r *record) {
		current = int64(r.Place) <= token%core.TurnSize
		r.Broken = r.Broken || current
	})
	return current && err == nil, unlessGone(err)
}

// findHolder returns the name of the holder with the given grant, if there is
// one. Grants rise along the queue, so it bisects.
func findHolder(ctx context.Context, nodes Nodes, key string, grant int64) (string, error) {
	names, err := nodes.Queue(ctx, key)
	if err != nil {
		return "", err
	}
	for names = names[:orderOf(names).holders()]; len(names) > 0; {
		middle := len(names) / 2
		switch node, err := nodes.Read(ctx, key, names[middle]); {
		case unlessGone(err) != nil:
			return "", err
		case err != nil:
			names = slices.Delete(names, middle, middle+1)
		case node.Created < grant:
			names = names[middle+1:]
		case node.Created > grant:
			names = names[:middle]
		default:
			return node.Name, nil
		}
	}
	return "", nil
}

func unlessGone(err error) error {
	if errors.Is(err, core.ErrLost) {
		return nil
	}
	return err
}
