package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

// segments is how many Redis keys share the stock. In a cluster they fall on
// different nodes. Unit u, counted from 0, is in segment u%segments.
const segments = 16

//go:embed reserve.lua
var reserveSource string

var (
	reserveScript = redis.NewScript(reserveSource)
	errSoldOut    = errors.New("sold out")
)

func (s *sale) segmentKeys(segment int) (left, buyers string) {
	prefix := fmt.Sprintf("bigsale:{%s:%d}:", s.name, segment)
	return prefix + "left", prefix + "buyers"
}

func unitAt(segment, place int) int { return (place-1)*segments + segment }

// warm puts the stock into Redis, unless a replica has done so. The database
// remembers that, so a Redis that has lost its data is not stocked afresh with
// units that are already sold.
func (s *sale) warm(ctx context.Context, stock int) error {
	claim := core.Key("bigsale/" + s.name + "/warm")
	return s.locks.Do(ctx, claim, func(ctx context.Context) error {
		return s.guard.Tx(ctx, claim, func(ctx context.Context, tx *sql.Tx) error {
			result, err := tx.ExecContext(ctx, `INSERT INTO sales VALUES (?, ?) ON CONFLICT DO NOTHING`, s.name, stock)
			if err != nil {
				return err
			}
			if added, err := result.RowsAffected(); err != nil || added == 0 {
				return err
			}
			// The fence does not reach Redis. NX is what keeps a holder that
			// wakes from a pause from refilling a segment.
			pipe := s.rdb.Pipeline()
			for segment := range segments {
				left, _ := s.segmentKeys(segment)
				pipe.SetNX(ctx, left, (stock+segments-1-segment)/segments, 0)
			}
			_, err = pipe.Exec(ctx)
			return err
		})
	})
}

// reserve takes a unit for buyer, with no lock. A buyer always tries the segments
// in the same order, and none refills, so a second try finds the first's unit.
func (s *sale) reserve(ctx context.Context, buyer string) (order, error) {
	first := int(crc32.ChecksumIEEE([]byte(buyer)) % segments)
	for i := range segments {
		segment := (first + i) % segments
		left, buyers := s.segmentKeys(segment)
		place, err := reserveScript.Run(ctx, s.rdb, []string{left, buyers}, buyer).Int()
		if err != nil || place > 0 {
			return order{Buyer: buyer, Unit: unitAt(segment, place)}, err
		}
	}
	return order{}, errSoldOut
}

// reservations returns every order that a buyer has been promised.
func (s *sale) reservations(ctx context.Context) ([]order, error) {
	var orders []order
	for segment := range segments {
		_, buyers := s.segmentKeys(segment)
		places, err := s.rdb.HGetAll(ctx, buyers).Result()
		if err != nil {
			return nil, err
		}
		for buyer, text := range places {
			place, err := strconv.Atoi(text)
			if err != nil {
				return nil, err
			}
			orders = append(orders, order{Buyer: buyer, Unit: unitAt(segment, place)})
		}
	}
	return orders, nil
}
