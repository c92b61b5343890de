package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
	"golang.org/x/sync/errgroup"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/internal/storeurl"
)

const (
	replicaCount = 4
	// shortLease is that of the replica that stalls, so that the others need not
	// wait long for it.
	shortLease = time.Second

	unlockedPath = "/unlocked"
	lockedPath   = "/locked"
	fencedPath   = "/fenced"
)

// settings are what a replica needs to start.
type settings struct {
	Store, DB, Payments string // URLs
	Name                string
	Lease               time.Duration
}

// A replica is a running shop.
type replica struct {
	url          string
	freeze, thaw func() error
}

// startReplicas starts them all at once. The first is the one to stall.
func (m *market) startReplicas(ctx context.Context, separate bool, opts ...core.Option) ([]replica, error) {
	replicas := make([]replica, replicaCount)
	var group errgroup.Group
	for i := range replicas {
		s := m.settings
		s.Name, s.Lease = fmt.Sprintf("replica-%d", i+1), m.store.TTL()
		if i == 0 {
			s.Lease = min(s.Lease, shortLease)
		}
		group.Go(func() (err error) {
			if separate {
				replicas[i], err = m.startProcess(ctx, s)
			} else {
				replicas[i], err = m.startShop(ctx, s, opts...)
			}
			return err
		})
	}
	return replicas, group.Wait()
}

// memory is the store that the replicas of this process share without -store.
var memory = memstore.New()

func (sc *scope) openStore(ctx context.Context, s settings) (core.Store, error) {
	u, err := storeurl.Parse(s.Store)
	if err != nil {
		return nil, err
	}
	if u.Kind == storeurl.Memory {
		return memory, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	store, closeAll, err := u.Open(ctx)
	if err != nil {
		return nil, err
	}
	sc.onClose(closeAll)
	return store, nil
}

// startShop starts a replica in this process.
func (sc *scope) startShop(ctx context.Context, s settings, opts ...core.Option) (r replica, err error) {
	store, err := sc.openStore(ctx, s)
	if err != nil {
		return r, err
	}
	db, err := openDatabase(s.DB)
	if err != nil {
		return r, err
	}
	sc.onClose(db.Close)
	freezable := &freezableStore{Store: store}
	locks := core.New(freezable, append([]core.Option{core.TTL(s.Lease), core.Holder(s.Name)}, opts...)...)
	sc.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		return locks.Shutdown(ctx) // sales in progress finish, and leave no lease to wait out
	})

	fenced := shop{tx: db.guard.Tx, charge: chargeAt(s.Payments), refund: db.refund}
	unfenced := fenced
	unfenced.tx = db.unfencedTx

	router := gin.New()
	router.Use(gin.ErrorLogger()) // tells buyers what went wrong, which a real shop would only log
	router.POST(unlockedPath+"/:sku", unfenced.buy)
	router.POST(lockedPath+"/:sku", lockItem(locks), unfenced.buy)
	router.POST(fencedPath+"/:sku", lockItem(locks), fenced.buy)

	r.freeze = func() error { freezable.frozen.Store(true); return nil }
	r.thaw = func() error { freezable.frozen.Store(false); return nil }
	r.url, err = sc.serve(loopback, router)
	return r, err
}

func chargeAt(service string) func(context.Context, string) error {
	client := newClient()
	return func(ctx context.Context, buyer string) error {
		status, text, err := post(ctx, client, service+"?buyer="+url.QueryEscape(buyer))
		if err == nil && status != http.StatusOK {
			err = fmt.Errorf("the payment failed: %s", text)
		}
		return err
	}
}

// A freezableStore stands in for SIGSTOP within one process: a frozen replica
// renews nothing, so its lease really runs out.
type freezableStore struct {
	core.Store
	frozen atomic.Bool
}

func (s *freezableStore) Renew(ctx context.Context, e core.Entry) (core.Status, error) {
	if s.frozen.Load() {
		return core.Status{}, errors.New("the replica is frozen")
	}
	return s.Store.Renew(ctx, e)
}
