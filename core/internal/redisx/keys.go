package redisx

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/pawl-go/pawl/core"
)

// shards is a constant of the stored format. Each is one hash tag, and so one
// slot of a cluster.
const shards = 64

// The kinds of Redis key.
const (
	kindLock  = "lock:"
	kindMark  = "mark:"
	kindState = "state"
	kindProbe = "probe"
	kindWake  = "wake:" // a channel, named after a process
)

// A keyspace names Redis keys: prefix:{shard}:kind:name. The tag comes before
// the name, so braces in a name mean nothing.
type keyspace struct {
	prefix string // with its colon
	tags   [shards]string
}

func newKeyspace(prefix string) (keyspace, error) {
	bare := strings.TrimSuffix(prefix, ":")
	if bare == "" || strings.ContainsAny(bare, "{}") {
		return keyspace{}, fmt.Errorf("%w: the prefix %q must not be empty or have braces", core.ErrInvalid, prefix)
	}
	k := keyspace{prefix: bare + ":"}
	for shard := range k.tags {
		k.tags[shard] = fmt.Sprintf("%s{%02x}:", k.prefix, shard)
	}
	return k, nil
}

// shardOf is the name's CRC-32, modulo shards. hash/crc32 would copy the name to
// the heap.
func shardOf(name string) int {
	crc := ^uint32(0)
	for i := range len(name) {
		crc = crc32.IEEETable[byte(crc)^name[i]] ^ crc>>8
	}
	return int(^crc % shards)
}

func (k *keyspace) key(shard int, kind, name string) string { return k.tags[shard] + kind + name }

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// lockPattern matches the keys of the locks whose names start with prefix.
func (k *keyspace) lockPattern(prefix string) string {
	return globEscaper.Replace(k.prefix) + "{??}:" + kindLock + globEscaper.Replace(prefix) + "*"
}

// lockName returns the name in a key that matched lockPattern.
func (k *keyspace) lockName(key string) string { return key[len(k.tags[0])+len(kindLock):] }
