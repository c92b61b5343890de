package panel_test

import (
	"net/http"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/core/memstore"
	"github.com/pawl-go/pawl/otel/panel"
)

func Example() {
	store, admin := memstore.New(), http.NewServeMux()

	page := panel.New(store)
	locks := core.New(store, page.Observe())
	admin.Handle("/locks", page)

	_ = locks // its work shows in the charts
}
