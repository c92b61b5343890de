package redisx

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

// DefaultPrefix starts the name of every key and channel.
const DefaultPrefix = "pawl"

// Config is what users may choose.
type Config struct {
	Prefix        string
	Acks          int // or AutoAcks
	AllowEviction bool
}

// Open checks that the deployment behind client can keep locks, and returns a
// Store on it. Failure to reach or use it matches [core.ErrUnavailable], and a
// bad setting, here or on the server, [core.ErrInvalid].
func Open(ctx context.Context, client redis.UniversalClient, cfg Config) (*Store, error) {
	s, err := newStore(ctx, client, cfg)
	if err != nil {
		return nil, err
	}
	if _, err := promptly(ctx, func() (struct{}, error) { return struct{}{}, s.prepare(ctx, cfg) }); err != nil {
		s.end()
		if !errors.Is(err, core.ErrInvalid) {
			err = fmt.Errorf("%w: %w", core.ErrUnavailable, err)
		}
		return nil, err
	}
	return s, nil
}

// newStore makes no call to the server.
func newStore(ctx context.Context, client redis.UniversalClient, cfg Config) (*Store, error) {
	switch client.(type) {
	case nil:
		return nil, fmt.Errorf("%w: the client is nil", core.ErrInvalid)
	case *redis.Ring, *redis.MultiDBClient:
		return nil, fmt.Errorf("%w: a %T moves keys between independent servers, and would give one lock to two holders; "+
			"use a client for one server, Sentinel or Cluster, or use redlock", core.ErrInvalid, client)
	}
	keys, err := newKeyspace(cfg.Prefix)
	if err != nil {
		return nil, err
	}
	s := &Store{client: client, acks: cfg.Acks, keys: keys, process: rand.Text()[:16], program: queueProgram, watchers: make(map[uint64]watcher)}
	s.cluster, _ = client.(clusterClient)
	s.replicated.Store(cfg.Acks > 0)
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

func (s *Store) prepare(ctx context.Context, cfg Config) error {
	primaries, err := s.primaries(ctx)
	if err != nil {
		return err
	}
	if len(primaries) == 0 {
		return errors.New("the cluster has no primary")
	}
	sharded, err := enforcesSlots(ctx, primaries[0], &s.keys)
	if err != nil {
		return err
	}
	var wait time.Duration
	for _, primary := range primaries {
		young, err := s.nodeOf(primary).vet(ctx, cfg)
		if err != nil {
			return err
		}
		if young {
			wait = grace // it may have come back from an old snapshot
		}
	}

	s.zones = make([]*zone, 1)
	if sharded || len(primaries) > 1 {
		s.zones = make([]*zone, shards)
	}
	var ops []*op
	for i := range s.zones {
		s.zones[i] = &zone{key: s.keys.key(i, kindState, "")}
		ops = append(ops, pingOp(s.zones[i]))
	}
	// A cluster's ops are repeated for as long as their context lasts.
	bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := s.doAll(bounded, append(ops, s.newOp(opProbe, kindProbe, ""))); err != nil {
		return err
	}
	for _, z := range s.zones {
		wait = max(wait, min(z.pauseLeft, grace))
	}

	go s.listen()
	go s.keepInTouch()
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// enforcesSlots reports whether one call may not touch two shards.
func enforcesSlots(ctx context.Context, client redis.UniversalClient, keys *keyspace) (bool, error) {
	err := client.Eval(ctx, "return 1", []string{keys.key(0, kindState, ""), keys.key(1, kindState, "")}).Err()
	if _, moved := redis.IsMovedError(err); moved || redis.HasErrorPrefix(err, "CROSSSLOT") {
		return true, nil
	}
	return false, err
}

// vet refuses a server that may evict locks, and reports whether it has only
// just started. A user without INFO gets the benefit of the doubt.
func (n *node) vet(ctx context.Context, cfg Config) (young bool, err error) {
	server := n.client.Info(ctx, "server")
	if err := server.Err(); err != nil && !forbidden(err) {
		return false, err
	}
	if cfg.Acks == AutoAcks {
		n.recordSurvey(server, n.client.Info(ctx, "replication"))
		if n.replicas.blind {
			n.surveyBlind(ctx)
			n.replicas.surveyed = time.Now()
		}
	}
	memory, err := n.client.Info(ctx, "memory").Result()
	if err != nil && !forbidden(err) {
		return false, err
	}
	if policy := infoField(memory, "maxmemory_policy"); policy != "" && policy != "noeviction" && !cfg.AllowEviction {
		return false, fmt.Errorf("%w: the server's maxmemory-policy is %s, so it may evict a lock that is held; "+
			"set maxmemory-policy to noeviction, or accept the risk with AllowEviction", core.ErrInvalid, policy)
	}
	uptime, unknown := strconv.Atoi(infoField(server.Val(), "uptime_in_seconds"))
	return unknown == nil && uptime <= 2, nil
}
