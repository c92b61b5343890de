package storeurl

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"
)

var spellings = []struct {
	want URL
	urls []string
}{
	{URL{Kind: Memory}, []string{"memory://", "memory:", "memory", "MEM:///"}},
	{URL{Kind: Redis, Addrs: []string{"cache:6379"}}, []string{
		"redis://cache", "REDIS://Cache:6379/", " redis://cache:06379/0?\n", "valkey://@cache?db=0&tls=no", "redis://cache/0?db=00",
	}},
	{URL{Kind: Redis, Addrs: []string{"[::1]:6379"}, login: login{"", "p@ss:+"}, db: 2}, []string{
		"redis://:p@ss:+@[::1]/2", "redis://p%40ss%3A%2B@[0:0::1]:6379?db=2",
	}},
	{
		URL{Kind: Redis, Addrs: []string{"h:1"}, login: login{"app", "/?#"}, Prefix: "a:b", Acks: new(0), AllowEviction: true, protocol: 2, tls: tlsFiles{on: true, ca: "/ca"}},
		[]string{
			"rediss://app:%2F%3F%23@h:1?prefix=a:b&acks=0&allow_eviction&protocol=2&ca_file=/ca",
			"redis://app:%2f%3f%23@h:1/?ca-file=%2Fca&TLS=On&AllowEviction=1&&Acks=0&protocol=2&prefix=a%3Ab",
		},
	},
	{URL{Kind: Sentinel, Addrs: []string{"a:26379", "b:1"}, primary: "main", db: 3, sentinelLogin: login{"s", "p&"}}, []string{
		"redis+sentinel://a,b:1/main/3?sentinel_username=s&sentinel_password=p%26",
		"redis-sentinel://a:26379, b:1?primary=main&db=3&sentinelUsername=s&sentinelPassword=p%26",
	}},
	{URL{Kind: Cluster, Addrs: []string{"[::1]:7000", "[::2]:6379"}, tls: tlsFiles{on: true}}, []string{
		"rediss+cluster://[::1]:7000,[::2]", "redis-cluster://[::1]:7000,[::2]:6379/0?tls",
	}},
	{URL{Kind: Redlock, Addrs: []string{"a:6379", "b:6379", "c:6379"}, maxTTL: time.Minute, nodePasswords: []string{"x", "y", "x"}}, []string{
		"redlock://a,b,c?max_ttl=1m&node_password=x&node_password=y&node_password=x",
		"redlock://a,b,c/0?node_password=x&MaxTTL=60s&node_password=y&node_password=x",
	}},
	{URL{Kind: Etcd, Addrs: []string{"e:2379"}, Prefix: "/a/b", login: login{"u", "p"}}, []string{
		"etcd://u:p@e/a/b", "etcd://u:p@e:2379//a/b/", "etcd://u:p@e?prefix=/a/b", "etcd://u:p@e?prefix=a/b/",
	}},
	{URL{Kind: ZooKeeper, Addrs: []string{"z:2181"}, Prefix: "/locks"}, []string{
		"zk://z/locks", "zookeeper://z:2181?prefix=locks",
	}},
}

func TestSpellingsAgree(t *testing.T) {
	for _, tt := range spellings {
		for _, raw := range tt.urls {
			if got, err := Parse(raw); err != nil || !reflect.DeepEqual(*got, tt.want) {
				t.Errorf("%q:\n got %#v, %v\nwant %#v", raw, got, err, tt.want)
			}
		}
	}
}

var mistakes = map[string]string{
	"":                                       "must start with",
	"localhost:6379":                         "must start with",
	"redis:6379":                             "must start with",
	"user:secret@host":                       "must start with",
	"memory://secret":                        "takes no host",
	"redis://":                               "host 1 is missing",
	"redis://:secret":                        "port",
	"redis://h:0":                            "port",
	"redis://h:65536":                        "port",
	"redis://::1":                            "[IPv6]",
	"redis://a,b":                            "takes one host",
	"etcd://a,,b":                            "host 2 is missing",
	"etcd://secret@h":                        "both a user and a password",
	"redis://u:@h":                           "has no password",
	"redis://u:1/secret@h":                   "%2F",
	"redis://u:1?secret@h":                   "%3F",
	"redis://u:secret#@h":                    "%23",
	"redis://u:%secret@h":                    "%25",
	"redis://h/secret":                       "db must be a whole number",
	"redis://h/0/1":                          "can only be /db",
	"redis://h/1?db=2":                       "db is given twice",
	"redis://h?acks=1&acks=2":                "acks is given twice",
	"redis://h?acks=-1":                      "acks must be",
	"redis://h?prefix=":                      "prefix has no value",
	"redis://h?prefix=%":                     "%25",
	"redis://h?prefx=a":                      `unknown parameter "prefx": redis:// takes acks, allow_eviction,`,
	"redis://h?password=secret":              `unknown parameter "password"`,
	"redis://h?protocol=4":                   "2 or 3",
	"redis://h?tls=maybe":                    "true or false",
	"redis://h?ca_file=ca":                   "need TLS",
	"rediss://h?tls=false":                   "turned off",
	"rediss://h?cert_file=c":                 "go together",
	"etcd://h?acks=1":                        `unknown parameter "acks"`,
	"redis+cluster://h/1":                    "only database 0",
	"redis+sentinel://h":                     "name the primary",
	"redlock://a,b,c?max_ttl=30":             "with a unit",
	"redlock://a,b,c?node_password=secret":   "1 times for 3 hosts",
	"redlock://a,b,c?node_password=a&secret": "%26",
	"redlock://:secret@a,:secret@b":          "node_password",
	"redis://" + strings.Repeat("h", maxLen): "the limit is 8192",
}

func TestMistakesAreNamedWithoutThePassword(t *testing.T) {
	for raw, want := range mistakes {
		if _, err := Parse(raw); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.80q: got %v, want %q", raw, err, want)
		}
	}
}

func FuzzAcceptedURLsAreWellFormed(f *testing.F) {
	for raw := range mistakes {
		f.Add(raw)
	}
	for _, tt := range spellings {
		f.Add(tt.urls[0])
	}
	f.Fuzz(func(t *testing.T, raw string) {
		u, err := Parse(raw)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\x1b\n\r") {
				t.Fatalf("the error has a control character: %q", err)
			}
			return
		}
		for _, addr := range u.Addrs {
			_, _, splitErr := net.SplitHostPort(addr)
			if again, err := address(addr, "1"); splitErr != nil || again != addr {
				t.Fatalf("address %q reads back as %q: %v, %v", addr, again, splitErr, err)
			}
		}
	})
}

// A password that was pasted in unescaped may be misread, but is never shown.
// An escaped one arrives intact.
func FuzzPasswordsStaySecret(f *testing.F) {
	for _, delimiter := range []string{"", "@", "/", "?", "#", ":", ",", "&", "=", "%", "?a=", ":1/", "@h?", "\n", "+ "} {
		f.Add(delimiter, delimiter)
	}
	mark := hex.EncodeToString([]byte("secret"))
	f.Fuzz(func(t *testing.T, first, second string) {
		password := mark + first + mark + second + mark
		for _, form := range []string{"redis://u:%s@h/1", "zk://u:%s@a,b", "redis+sentinel://h/m?sentinel_password=%s"} {
			u, err := Parse(fmt.Sprintf(form, password))
			if shown := fmt.Sprint(u, err); strings.Contains(shown, mark) {
				t.Fatalf("%s shows the password %q: %s", form, password, shown)
			}
			escaped := fmt.Sprintf(form, strings.ReplaceAll(url.QueryEscape(password), "+", "%20"))
			if len(escaped) > maxLen {
				continue
			}
			if u, err = Parse(escaped); err != nil || u.login.password+u.sentinelLogin.password != password {
				t.Fatalf("%s gave %#v, %v", escaped, u, err)
			}
		}
	})
}
