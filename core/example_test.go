package core_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
)

func ExampleLocker_Do() {
	ctx, store, stock := context.Background(), memstore.New(), 3

	locks := core.New(store)
	err := locks.Do(ctx, core.Key("sku/42"), func(context.Context) error {
		stock--
		return nil
	})

	fmt.Println(stock, err)
	// Output: 2 <nil>
}

func ExampleLocker_Lock() {
	ctx, locks := context.Background(), core.New(memstore.New())

	held, unlock, err := locks.Lock(ctx, core.Key("report"), core.TTL(30*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("working:", held.Err() == nil)
	if err := unlock(); err != nil {
		fmt.Println("the work may not have run alone:", err)
	}

	fmt.Println("working:", held.Err() == nil)
	// Output:
	// working: true
	// working: false
}

func ExampleLocker_Do_reentrant() {
	ctx, locks := context.Background(), core.New(memstore.New())

	account := core.Key("account/7")
	err := locks.Do(ctx, account, func(outer context.Context) error {
		return locks.Do(outer, account, func(inner context.Context) error {
			first, _ := core.Token(outer, "account/7")
			second, _ := core.Token(inner, "account/7")
			fmt.Println("same token:", first == second)
			return nil
		})
	})

	fmt.Println(err)
	// Output:
	// same token: true
	// <nil>
}

func ExampleError() {
	ctx, store := context.Background(), memstore.New()
	locks := core.New(store)
	pay := func(context.Context) error {
		store.Lose("order/1")
		return nil
	}

	err := locks.Do(ctx, core.Key("order/1"), pay, core.Wait(time.Second))
	switch {
	case errors.Is(err, core.ErrLost):
		fmt.Println("check the payment before trying again")
	case errors.Is(err, core.ErrBusy), errors.Is(err, core.ErrUnavailable):
		fmt.Println("nothing ran, so try again later")
	}

	if e, ok := errors.AsType[*core.Error](err); ok {
		fmt.Println(e.Key, "ran:", e.Ran)
	}
	// Output:
	// check the payment before trying again
	// order/1 ran: true
}

func ExampleMaxHold() {
	ctx, locks := context.Background(), core.New(memstore.New())

	err := locks.Do(ctx, core.Key("export"), func(ctx context.Context) error {
		<-ctx.Done()
		return context.Cause(ctx)
	}, core.MaxHold(time.Millisecond))

	fmt.Println(err)
	// Output: pawl: "export": lock was lost: held for longer than MaxHold (1ms)
}

func ExampleToken() {
	ctx, locks := context.Background(), core.New(memstore.New())

	var highest int64 // kept by the resource
	for range 2 {
		_ = locks.Do(ctx, core.Key("file"), func(ctx context.Context) error {
			token, _ := core.Token(ctx, "file")
			fmt.Println("accepted:", token > highest)
			highest = max(highest, token)
			return nil
		})
	}
	// Output:
	// accepted: true
	// accepted: true
}

func ExampleWithTokens() {
	ctx, locks := context.Background(), core.New(memstore.New())

	_ = locks.Do(ctx, core.Key("order/1"), func(held context.Context) error {
		// In the service that holds the lock:
		sent := core.Tokens(held)

		// In the service that writes:
		ctx := core.WithTokens(context.Background(), sent)
		token, ok := core.Token(ctx, "order/1")

		fmt.Println(ok, token == sent["order/1"])
		return nil
	})
	// Output: true true
}

func ExampleDetach() {
	ctx, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	locks := core.New(memstore.New())
	charge := func(context.Context) error { hangUp(); return nil }
	record := func(ctx context.Context) error { return ctx.Err() }

	err := locks.Do(ctx, core.Key("order/1"), func(ctx context.Context) error {
		if err := charge(ctx); err != nil {
			return err
		}
		return record(core.Detach(ctx)) // even if the client has hung up
	})

	fmt.Println(err)
	// Output: <nil>
}

func ExampleLost() {
	ctx, store := context.Background(), memstore.New()

	_ = core.New(store).Do(ctx, core.Key("mail/1"), func(ctx context.Context) error {
		fmt.Println(core.Lost(ctx))
		store.Lose("mail/1")
		fmt.Println(core.Lost(ctx))
		return nil
	})
	// Output:
	// <nil>
	// pawl: "mail/1": lock was lost
}

func ExampleLocker_Lead() {
	ctx, store, terms := context.Background(), memstore.New(), 0
	locks := core.New(store)
	relayOutbox := func(ctx context.Context) error {
		terms++
		fmt.Println("leading, term", terms)
		if terms == 1 {
			store.Lose("outbox")
		}
		return ctx.Err()
	}

	err := locks.Lead(ctx, "outbox", relayOutbox)

	fmt.Println(err)
	// Output:
	// leading, term 1
	// leading, term 2
	// <nil>
}

func ExampleLocker_Shutdown() {
	store := memstore.New()
	locks := core.New(store)
	_, unlock, _ := locks.Lock(context.Background(), core.Key("job"))
	go func() { _ = unlock() }()

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	err := errors.Join(locks.Shutdown(ctx), store.Close())

	fmt.Println(err)
	_, _, err = locks.Lock(context.Background(), core.Key("job"))
	fmt.Println(err)
	// Output:
	// <nil>
	// pawl: "job": lock store is unavailable: shut down
}

func ExampleLocker_RaiseMark() {
	ctx, locks := context.Background(), core.New(memstore.New())

	for _, day := range []int64{20260101, 20260101, 20260102} {
		previous, err := locks.RaiseMark(ctx, "digest", day, 48*time.Hour)
		if err == nil && previous < day {
			fmt.Println("sending the digest for", day)
		}
	}

	fmt.Println(locks.Mark(ctx, "digest"))
	// Output:
	// sending the digest for 20260101
	// sending the digest for 20260102
	// 20260102 <nil>
}

func ExampleObserve() {
	logEvents := core.ObserverFunc(func(_ context.Context, e core.Event) {
		fmt.Println(e.Name, e.Claim.Keys(), e.Kind)
	})
	locks := core.New(memstore.New(), core.Observe(logEvents))

	_ = locks.Do(context.Background(), core.Key("sku/42"), func(context.Context) error { return nil }, core.Name("sale"))
	// Output:
	// sale [sku/42] waiting
	// sale [sku/42] acquired
	// sale [sku/42] released
}

func ExampleLocker_Inspect() {
	ctx, locks := context.Background(), core.New(memstore.New())
	held, unlock, _ := locks.Lock(ctx, core.Key("import"), core.Holder("worker-3"))
	defer func() { _ = unlock() }()

	info, _ := locks.Inspect(ctx, "import")
	token, _ := core.Token(held, "import")
	fmt.Println(info.Holders[0].Holder, info.Holders[0].Kind(), info.Holders[0].Token == token, info.Waiting)
	// Output: worker-3 exclusive true 0
}

func ExampleLocker_List() {
	ctx, locks := context.Background(), core.New(memstore.New())
	_, unlock, _ := locks.Lock(ctx, core.Key("order/1", "sku/42"))
	defer func() { _ = unlock() }()

	for info, err := range locks.List(ctx, "order/") {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(info.Key, info.Holding, info.Waiting)
	}
	// Output: order/1 1 0
}

func ExampleLocker_Break() {
	ctx, locks := context.Background(), core.New(memstore.New())
	_, unlock, _ := locks.Lock(ctx, core.Key("import"))

	info, err := locks.Inspect(ctx, "import")
	if err == nil && len(info.Holders) > 0 {
		fmt.Println(locks.Break(ctx, "import", info.Holders[0].Token))
	}

	fmt.Println(unlock())
	// Output:
	// true <nil>
	// pawl: "import": lock was lost: broken by an operator
}
