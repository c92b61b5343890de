package memstore_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

// Lockers that share a store exclude each other, as replicas do.
func Example() {
	store := memstore.New()
	one, two := core.New(store), core.New(store)
	report := core.Key("report")

	err := one.Do(context.Background(), report, func(context.Context) error {
		_, _, err := two.Lock(context.Background(), report, core.Wait(0))
		return err
	})
	fmt.Println(err)
	// Output: pawl: "report": lock is busy
}

func ExampleStore_Lose() {
	store := memstore.New()
	locks := core.New(store)

	err := locks.Do(context.Background(), core.Key("report"), func(ctx context.Context) error {
		store.Lose("report")
		fmt.Println("work told:", errors.Is(context.Cause(ctx), core.ErrLost))
		return nil
	})
	fmt.Println("caller told:", errors.Is(err, core.ErrLost))
	// Output:
	// work told: true
	// caller told: true
}

func ExampleStore_SetDown() {
	store := memstore.New()
	locks := core.New(store)
	work := func(context.Context) error {
		fmt.Println("ran")
		return nil
	}

	store.SetDown(true)
	err := locks.Do(context.Background(), core.Key("report"), work)
	fmt.Println("unavailable:", errors.Is(err, core.ErrUnavailable))

	store.SetDown(false)
	fmt.Println(locks.Do(context.Background(), core.Key("report"), work))
	// Output:
	// unavailable: true
	// ran
	// <nil>
}

// One replica loses the store, while another carries on.
func ExampleStore_Peer() {
	store := memstore.New()
	link := store.Peer()
	healthy, isolated := core.New(store), core.New(link)
	work := func(context.Context) error { return nil }

	link.SetDown(true)
	fmt.Println(isolated.Do(context.Background(), core.Key("report"), work))
	fmt.Println(healthy.Do(context.Background(), core.Key("report"), work))
	// Output:
	// pawl: "report": lock store is unavailable: memstore: switched off by SetDown
	// <nil>
}
