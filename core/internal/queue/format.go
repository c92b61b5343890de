package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/pawl-go/pawl/core"
)

// Encode makes any bytes one path segment that both servers accept. It keeps
// prefixes: Encode(a+b) starts with Encode(a).
func Encode(text string) string {
	const hex = "0123456789ABCDEF"
	encoded := make([]byte, 0, len(text)+8)
	for i, c := range []byte(text) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '_', c == ':',
			c == '.' && i > 0: // ZooKeeper refuses "." and ".."
			encoded = append(encoded, c)
		default:
			encoded = append(encoded, '%', hex[c>>4], hex[c&15])
		}
	}
	return string(encoded)
}

// decode undoes Encode, and reports false for text that Encode never gives.
func decode(encoded string) (string, bool) {
	text, err := url.PathUnescape(encoded)
	return text, err == nil && Encode(text) == encoded
}

// Reader starts the name of a reader's node. The others start with a digit, so
// they sort before it.
const Reader = "shared_"

// NodeName returns the start of a node's name. It carries the limit, so that a
// list of names tells who holds.
func NodeName(id string, limit int) string {
	if limit == core.Unlimited {
		return Reader + id
	}
	return strconv.Itoa(limit) + "_" + id
}

// limitOf takes a node that it cannot parse for exclusive, which is safe.
func limitOf(name string) int {
	if strings.HasPrefix(name, Reader) {
		return core.Unlimited
	}
	digits, _, _ := strings.Cut(name, "_")
	limit, err := strconv.Atoi(digits)
	if err != nil || limit < 1 {
		return 1
	}
	return limit
}

// A record is the data of an entry's node.
type record struct {
	Holder string `json:"holder"`   // encoded, as JSON would mangle invalid UTF-8
	Since  int64  `json:"since_ms"` // Unix time of arrival or grant, on the client's clock
	Lease  int64  `json:"lease_ms"`
	Place  int    `json:"place,omitempty"`
	Queued int    `json:"queued,omitempty"`
	Broken bool   `json:"broken,omitempty"`
}

// A markRecord is the data of a mark.
type markRecord struct {
	Value    int64  `json:"value,string"`
	Previous int64  `json:"previous,string"`
	Call     string `json:"call"` // that set it
}

func marshal[R record | markRecord](r R) []byte {
	data, _ := json.Marshal(r) // numbers and strings cannot fail
	return data
}

func unmarshal[R record | markRecord](data []byte) (r R, err error) {
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("the stored data is not in Pawl's format: %w", err)
	}
	return r, nil
}

// amend applies change to an entry's record atomically, and returns the result.
// It writes only if that differs.
func amend(ctx context.Context, nodes Nodes, key, name string, change func(*record)) (record, error) {
	for {
		node, err := nodes.Read(ctx, key, name)
		if err != nil {
			return record{}, err
		}
		old, err := unmarshal[record](node.Data)
		if err != nil {
			return record{}, err
		}
		changed := old
		if change(&changed); changed == old {
			return old, nil
		}
		node.Data = marshal(changed)
		if done, err := nodes.Update(ctx, key, node); done || err != nil {
			return changed, err
		}
	}
}
