package queue

import (
	"testing"

	"github.com/pawl-go/pawl/core"
)

func FuzzNodesKeepTheirLimitAndHolder(f *testing.F) {
	for _, seed := range []string{"", "7", "2_", Reader, "\x00\xff\"\\", "%41"} {
		f.Add(seed, int32(2))
		f.Add(seed, int32(core.Unlimited))
	}
	f.Fuzz(func(t *testing.T, text string, limit int32) {
		if got := limitOf(text); got < 1 {
			t.Errorf("the foreign node %q has the limit %d", text, got)
		}
		if name := NodeName(text, int(limit)); limit >= 1 && limitOf(name) != int(limit) {
			t.Errorf("%q has the limit %d, want %d", name, limitOf(name), limit)
		}
		r, err := unmarshal[record](marshal(record{Holder: Encode(text)}))
		if holder, ok := decode(r.Holder); err != nil || !ok || holder != text {
			t.Errorf("the holder %q reads back as %q, %v", text, holder, err)
		}
	})
}
