package cronlock_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func FuzzJobsShareATickOnlyIfTheyShareAName(f *testing.F) {
	const maxNameLen = 200
	long := strings.Repeat("n", maxNameLen-1)
	for _, seed := range [][2]string{{"a", "a"}, {"a", "A"}, {"a", "a/"}, {"a", "cron/a"}, {"\x00", "\xff"}, {long + "1", long + "2"}, {"", long + "12"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		simulate(t, func(f *fleet) {
			var runs atomic.Int64
			accepted := map[string]bool{}
			for _, name := range []string{a, b} {
				r := f.replica(0)
				_, err := r.AddFunc(name, "* * * * *", func(context.Context) error {
					runs.Add(1)
					return nil
				})
				switch valid := name != "" && len(name) <= maxNameLen; {
				case valid && err == nil:
					accepted[name] = true
				case valid || !errors.Is(err, core.ErrInvalid):
					f.t.Fatalf("adding %q gave %v", name, err)
				}
				r.Start()
			}
			time.Sleep(90 * time.Second)
			if got := runs.Load(); got != int64(len(accepted)) {
				f.t.Fatalf("%q and %q ran %d times at one tick, want %d", a, b, got, len(accepted))
			}
		})
	})
}
