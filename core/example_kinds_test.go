package core_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

// tryAll tries each claim in order, and keeps what it gets until the end.
func tryAll(claims ...core.Claim) {
	locks := core.New(memstore.New(), core.Wait(0))
	for _, claim := range claims {
		_, unlock, err := locks.Lock(context.Background(), claim)
		if err != nil {
			fmt.Println(err)
			continue
		}
		defer func() { _ = unlock() }()
		fmt.Println("holding", claim.Keys())
	}
}

func ExampleKey() {
	tryAll(core.Key("sku/42"), core.Key("sku/42"), core.Key("sku/43"))
	// Output:
	// holding [sku/42]
	// pawl: "sku/42": lock is busy
	// holding [sku/43]
}

func ExampleKey_several() {
	transfer := core.Key("account/9", "account/2")
	tryAll(transfer, core.Key("account/9"))
	// Output:
	// holding [account/2 account/9]
	// pawl: "account/9": lock is busy
}

func ExampleClaim_Shared() {
	write := core.Key("prices")
	read := write.Shared()
	tryAll(read, read, write)
	// Output:
	// holding [prices]
	// holding [prices]
	// pawl: "prices": lock is busy
}

func ExampleClaim_Limit() {
	permit := core.Key("partner-api").Limit(2)
	tryAll(permit, permit, permit)
	// Output:
	// holding [partner-api]
	// holding [partner-api]
	// pawl: "partner-api": lock is busy
}

func ExampleClaim_And() {
	prices := core.Key("prices").Shared()
	checkout := core.Key("cart/1").And(prices)
	tryAll(checkout, prices, core.Key("cart/1"))
	// Output:
	// holding [cart/1 prices]
	// holding [prices]
	// pawl: "cart/1": lock is busy
}

func ExampleNone() {
	tryAll(core.None(), core.None())
	// Output:
	// holding []
	// holding []
}

func ExampleFair() {
	ctx, locks, desk := context.Background(), core.New(memstore.New(), core.Fair()), core.Key("desk")
	_, unlock, _ := locks.Lock(ctx, desk)

	var wg sync.WaitGroup
	for i, name := range []string{"first", "second", "third"} {
		wg.Go(func() {
			_ = locks.Do(ctx, desk, func(context.Context) error {
				fmt.Println(name)
				return nil
			})
		})
		// Let each arrive before the next sets out.
		for info := (core.KeyInfo{}); info.Waiting <= i; info, _ = locks.Inspect(ctx, "desk") {
			runtime.Gosched()
		}
	}
	_ = unlock()
	wg.Wait()
	// Output:
	// first
	// second
	// third
}
