package queue

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pawl-go/pawl/core"
)

func FuzzEncodingIsOneSegmentThatKeepsPrefixesAndRoundTrips(f *testing.F) {
	for _, seed := range []string{"a", "a/b", "a%2Fb", ".", "..", "/", "\x00", "\xff\xfe", "🔒", "a b+c", "%", "v1.2:x_y-z"} {
		f.Add(seed, "/"+seed)
	}
	segment := regexp.MustCompile(`^([\w:%-][\w:%.-]*)?$`)
	f.Fuzz(func(t *testing.T, a, b string) {
		encoded := Encode(a)
		if !segment.MatchString(encoded) {
			t.Errorf("Encode(%q) = %q, which a server may refuse or split", a, encoded)
		}
		if got, ok := decode(encoded); got != a || !ok {
			t.Errorf("decode(%q) = %q, %v; want %q", encoded, got, ok, a)
		}
		for _, other := range []string{b, a + b} {
			if got, want := strings.HasPrefix(Encode(other), encoded), strings.HasPrefix(other, a); got != want {
				t.Errorf("%q is a prefix of %q: %v, but once encoded: %v", a, other, want, got)
			}
		}
	})
}

// holdsByDefinition is the rule as core.Store states it.
func holdsByDefinition(names []string, name string) bool {
	upTo := names[:slices.Index(names, name)+1]
	return !slices.ContainsFunc(upTo, func(name string) bool { return limitOf(name) < len(upTo) })
}

// A waiter would sleep through its grant if it could hold with all its blockers
// still there. The best case for that is for everything else ahead to go.
func TestNoWaiterHoldsUntilABlockerHasGone(t *testing.T) {
	limits := []int{1, 2, 3, core.Unlimited}
	const length = 6
	for n := range 1 << (2 * length) {
		names := make([]string, length)
		for i := range names {
			names[i] = NodeName(strconv.Itoa(i), limits[n>>(2*i)&3])
		}
		o := orderOf(names)
		for p, name := range names {
			if got, want := o.holds(p), holdsByDefinition(names, name); got != want || want != (p < o.holders()) {
				t.Fatalf("in %v, %s holds: got %v, want %v", names, name, got, want)
			}
			if o.holds(p) {
				continue
			}
			blockers := o.blockers(p)
			left := slices.DeleteFunc(slices.Clone(names[:p]), func(name string) bool { return !slices.Contains(blockers, name) })
			if len(left) != len(blockers) || holdsByDefinition(append(left, name), name) {
				t.Fatalf("in %v, %s does not wait for %v", names, name, blockers)
			}
		}
	}
}

func TestTimeoutsAreFewAndJustUnderTheTTL(t *testing.T) {
	distinct := map[time.Duration]bool{}
	for ttl := 50 * time.Millisecond; ttl <= 24*time.Hour; ttl += ttl / 100 {
		timeout := timeoutFor(ttl, time.Millisecond)
		if distinct[timeout] = true; timeout > ttl || timeout < ttl/5*4 {
			t.Fatalf("a TTL of %v gets a timeout of %v", ttl, timeout)
		}
	}
	if len(distinct) > 100 {
		t.Errorf("%d different timeouts", len(distinct))
	}
	for _, ttl := range []time.Duration{time.Second, core.DefaultTTL, 15 * time.Second, 45 * time.Second, time.Minute, 5 * time.Minute, time.Hour} {
		if timeout := timeoutFor(ttl, time.Second); timeout != ttl {
			t.Errorf("a TTL of %v gets a timeout of %v", ttl, timeout)
		}
	}
}
