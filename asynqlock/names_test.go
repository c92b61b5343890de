package asynqlock

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/pawl-go/pawl/core"
)

func FuzzDifferentKeysGetDifferentValidNames(f *testing.F) {
	long := strings.Repeat("k", core.MaxKeyLen)
	for _, seed := range []string{"", "a", "a/b", "#", "\x00\xff", long[len("asynq/done/"):], long} {
		f.Add(seed, seed+"/")
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		sum := sha256.Sum256([]byte(long + a))
		keyOf := map[string]string{}
		// The last key is the digest of the one before it.
		for _, key := range []string{a, b, a + b, long + b, long + a, hex.EncodeToString(sum[:])} {
			name := nameIn("asynq/done", key)
			if err := core.Key(name).Err(); err != nil {
				t.Fatalf("the name of %q is refused: %v", key, err)
			}
			if other, taken := keyOf[name]; taken && other != key {
				t.Fatalf("%q and %q are both named %q", key, other, name)
			}
			keyOf[name] = key
		}
	})
}

func FuzzOnlyEqualTasksShareADefaultKey(f *testing.F) {
	f.Add("a", "bc", "ab", "c")
	f.Add("a/", "", "a", "/")
	f.Add(strings.Repeat("t", 300), "1", strings.Repeat("t", 300), "2")
	f.Add("a", "b", "a", "b")
	f.Fuzz(func(t *testing.T, typeA, payloadA, typeB, payloadB string) {
		keyOf := func(taskType, payload string) string {
			claim, err := ByPayload(asynq.NewTask(taskType, []byte(payload)))
			if err != nil || claim.Err() != nil {
				t.Fatalf("type %q, payload %q: %v, %v", taskType, payload, err, claim.Err())
			}
			return claim.Keys()[0]
		}
		a, b := keyOf(typeA, payloadA), keyOf(typeB, payloadB)
		if equal := typeA == typeB && payloadA == payloadB; (a == b) != equal {
			t.Fatalf("the keys are %q and %q, and the tasks are equal: %v", a, b, equal)
		}
	})
}
