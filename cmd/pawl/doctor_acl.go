package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/internal/storeurl"
)

// A right is a call that the Redis stores make.
type right struct {
	call    []string
	without string // what its lack costs, if locks still work
}

// name spells the right as an ACL rule does.
func (r right) name() string {
	if r.call[0] == "cluster" {
		return "cluster|" + r.call[1]
	}
	return r.call[0]
}

func prefixOf(u *storeurl.URL) string { return strings.TrimSuffix(cmp.Or(u.Prefix, "pawl"), ":") }

func rights(u *storeurl.URL, db int) []right {
	prefix := prefixOf(u)
	key, channel := prefix+":{00}:lock:k", prefix+":{00}:wake:p"
	var all []right
	add := func(without string, calls ...[]string) {
		for _, call := range calls {
			all = append(all, right{call, without})
		}
	}
	add("", []string{"evalsha", "hash", "0"}, []string{"time"},
		[]string{"get", key}, []string{"mget", key}, []string{"set", key, "v"}, []string{"del", key}, []string{"type", key},
		[]string{"hget", key, "f"}, []string{"hset", key, "f", "v"}, []string{"hdel", key, "f"},
		[]string{"pexpire", key, "1"}, []string{"pexpireat", key, "1"}, []string{"pttl", key}, []string{"persist", key})
	add("waiters poll", []string{"subscribe", channel}, []string{"publish", channel, "m"}, []string{"ping"})
	add("eviction goes unchecked", []string{"info"})
	add("locks cannot be listed", []string{"scan", "0"})
	if u.Kind != storeurl.Redlock {
		add("a server with replicas grants nothing", []string{"wait", "1", "1"})
	}
	if u.Kind == storeurl.Cluster {
		add("", []string{"cluster", "slots"})
		add("the client asks again and again", []string{"cluster", "shards"}, []string{"command"})
	}
	if db != 0 {
		add("", []string{"select", "1"})
	}
	return all
}

// deniedScript returns the positions of the calls that the user may not make. It
// makes none of them, and unlike ACL DRYRUN it needs no administrator.
const deniedScript = `
local denied = {}
for i, call in ipairs(cjson.decode(ARGV[1])) do
  local known, allowed = pcall(redis.acl_check_cmd, unpack(call))
  if not (known and allowed) then denied[#denied + 1] = i - 1 end
end
return denied`

// grant returns the command that gives user the rights.
func grant(user string, u *storeurl.URL, rights []right) string {
	rules := mapSlice(rights, func(r right) string { return "+" + r.name() })
	return fmt.Sprintf("ACL SETUSER %s ~%s:* &%[2]s:* +eval %s", cmp.Or(user, "default"), prefixOf(u), strings.Join(rules, " "))
}

func checkRights(ctx context.Context, client *redis.Client, u *storeurl.URL) finding {
	user, all := client.Options().Username, rights(u, client.Options().DB)
	calls, _ := json.Marshal(mapSlice(all, func(r right) []string { return r.call })) // strings always encode
	positions, err := client.Eval(ctx, deniedScript, nil, calls).Int64Slice()
	if err != nil {
		return fail("acl", "scripts do not run: "+err.Error(), grant(user, u, all))
	}
	if len(positions) == 0 {
		return ok("acl", "the user has every right that Pawl needs")
	}

	denied := mapSlice(positions, func(i int64) right { return all[i] })
	detail := "denied under the prefix: " + strings.Join(mapSlice(denied, func(r right) string { return strings.ToUpper(r.name()) }), ", ")
	costs := slices.Compact(mapSlice(denied, func(r right) string { return r.without }))
	if slices.Contains(costs, "") {
		return fail("acl", detail, grant(user, u, denied))
	}
	return warn("acl", detail+"; so "+strings.Join(costs, ", and "), grant(user, u, denied))
}
