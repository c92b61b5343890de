package otel_test

import (
	"context"
	"fmt"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	pawlotel "github.com/pawl-go/pawl/otel"
)

func ExampleObserve() {
	store := memstore.New()
	locks := core.New(store, pawlotel.Observe())

	err := locks.Do(context.Background(), core.Key("sku/42"), func(context.Context) error {
		return nil // spans started from this context are children of the hold
	}, core.Name("checkout"))
	fmt.Println(err)
	// Output: <nil>
}
