package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/ginlock"
	"github.com/pawl-go/pawl/sqlfence"
)

// keyPrefix and an item's SKU make its key.
const keyPrefix = "flashsale/"

// A shop is what each replica serves. This is the file to copy.
type shop struct {
	// tx is a sqlfence.Guard's Tx, except in the runs that do without the fence.
	tx             func(context.Context, core.Claim, func(context.Context, *sql.Tx) error) error
	charge, refund func(ctx context.Context, buyer string) error
}

// lockItem is the middleware that goes before buy.
func lockItem(locks *core.Locker) gin.HandlerFunc {
	return ginlock.Middleware(locks, ginlock.Param(keyPrefix, "sku"), ginlock.With(core.Wait(10*time.Second)))
}

// buy reads the stock, takes a payment and writes the order.
func (s shop) buy(c *gin.Context) {
	sku, buyer := c.Param("sku"), c.Query("buyer")
	ctx := c.Request.Context() // carries the hold and its token
	item := core.Held(ctx)     // what lockItem claimed

	// The read is fenced too: that is what shuts out earlier holders.
	var stock int
	err := s.tx(ctx, item, func(ctx context.Context, tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `SELECT stock FROM flashsale_items WHERE sku = $1`, sku).Scan(&stock)
	})
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		_ = c.AbortWithError(http.StatusServiceUnavailable, err)
		return
	}
	if stock == 0 {
		c.String(http.StatusGone, "sold out")
		return
	}

	// Once money moves, nothing may cut the sale short. The fence has the last word.
	ctx = context.WithoutCancel(ctx)
	if err := s.charge(ctx, buyer); err != nil {
		_ = c.AbortWithError(http.StatusPaymentRequired, err)
		return
	}
	err = s.tx(ctx, item, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `UPDATE flashsale_items SET stock = $1 WHERE sku = $2`, stock-1, sku); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO flashsale_orders (sku, buyer) VALUES ($1, $2)`, sku, buyer)
		return err
	})
	switch {
	case errors.Is(err, sqlfence.ErrStale): // another holder has been here, and nothing was written
		_ = c.AbortWithError(http.StatusPreconditionFailed, errors.Join(err, s.refund(ctx, buyer)))
	case err != nil: // the commit may have landed, so the payment is left to reconcile
		_ = c.AbortWithError(http.StatusInternalServerError, err)
	default:
		c.String(http.StatusCreated, "it is yours")
	}
}
