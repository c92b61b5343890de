package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/pawl-go/pawl/internal/storeurl"
)

const paymentTime = 3 * time.Millisecond // at least

// A market is what stands around the replicas: their store, their database, and
// a payment service.
type market struct {
	scope
	settings settings
	store    *storeurl.URL
	db       *database
	client   *http.Client // the buyers'

	stall atomic.Pointer[func()] // runs during the unlucky buyer's next payment
}

// withMarket calls fn with a new market, and then stops all that it started.
func withMarket(ctx context.Context, storeURL, dbURL string, fn func(*market) error) (err error) {
	m := &market{client: newClient()}
	defer func() { err = errors.Join(err, m.close()) }()
	if m.store, err = storeurl.Parse(storeURL); err != nil {
		return err
	}
	if dbURL == "" {
		dir, err := os.MkdirTemp("", "flashsale")
		if err != nil {
			return err
		}
		m.onClose(func() error { return os.RemoveAll(dir) })
		dbURL = "sqlite:" + filepath.Join(dir, "shop.db")
	}
	if m.db, err = openDatabase(dbURL); err != nil {
		return err
	}
	m.onClose(m.db.Close)
	if err := m.db.create(ctx); err != nil {
		return fmt.Errorf("preparing %s: %w", m.db.name, err)
	}
	payments, err := m.serve(loopback, http.HandlerFunc(m.takePayment))
	if err != nil {
		return err
	}
	m.settings = settings{Store: storeURL, DB: dbURL, Payments: payments}
	return fn(m)
}

// takePayment is the slow step of a sale. It is also the one moment at which a
// replica is known to be between its read and its write, so stalls start here.
func (m *market) takePayment(_ http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Duration(float64(paymentTime) * (1 + rand.ExpFloat64())))
	if r.FormValue("buyer") != unlucky {
		return
	}
	if stall := m.stall.Swap(nil); stall != nil {
		(*stall)()
	}
}
