// Package storeurl opens any store from one URL, for programs that take their
// store from a flag. docs/cli.md is the reference for the syntax:
//
//	scheme://[user:password@]host[:port][,host[:port]...][/path][?name=value&...]
//
// No error quotes a password. A password with an unescaped delimiter spills into
// the other parts of a URL, so errors do not quote those either.
package storeurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A Kind is a store and its topology. Its value is its usual scheme.
type Kind string

// The kinds of store.
const (
	Memory    Kind = "memory"
	Redis     Kind = "redis"
	Sentinel  Kind = "redis+sentinel"
	Cluster   Kind = "redis+cluster"
	Redlock   Kind = "redlock"
	Etcd      Kind = "etcd"
	ZooKeeper Kind = "zk"
)

const maxLen = 8192

// schemes has every spelling, with + standing for - too.
var schemes = map[string]struct {
	kind Kind
	tls  bool
}{
	"memory": {Memory, false}, "mem": {Memory, false},
	"redis": {Redis, false}, "rediss": {Redis, true},
	"valkey": {Redis, false}, "valkeys": {Redis, true},
	"redis+sentinel": {Sentinel, false}, "rediss+sentinel": {Sentinel, true}, "sentinel": {Sentinel, false},
	"redis+cluster": {Cluster, false}, "rediss+cluster": {Cluster, true},
	"redlock": {Redlock, false}, "redlocks": {Redlock, true},
	"etcd": {Etcd, false}, "etcds": {Etcd, true},
	"zk": {ZooKeeper, false}, "zks": {ZooKeeper, true}, "zookeeper": {ZooKeeper, false},
}

var defaultPorts = map[Kind]string{
	Redis: "6379", Sentinel: "26379", Cluster: "6379", Redlock: "6379", Etcd: "2379", ZooKeeper: "2181",
}

// A URL says which store to open. Spellings of one URL give equal values, and a
// zero field leaves the store's default.
type URL struct {
	Kind          Kind
	Addrs         []string // each host:port
	Prefix        string
	Acks          *int
	AllowEviction bool

	login, sentinelLogin login
	nodePasswords        []string // for Redlock, in the order of Addrs
	primary              string   // its name among the Sentinels
	db, protocol         int
	maxTTL               time.Duration
	tls                  tlsFiles
}

type login struct{ user, password string }

// Parse checks raw without touching the network or any file.
func Parse(raw string) (*URL, error) {
	u := new(URL)
	if err := u.parse(strings.TrimSpace(raw)); err != nil {
		return nil, fmt.Errorf("bad store URL: %w", err)
	}
	return u, nil
}

// String names the store for people. It leaves out credentials and options.
func (u *URL) String() string { return string(u.Kind) + "://" + strings.Join(u.Addrs, ",") }

// TTL returns the default lease on this store: [core.DefaultTTL], unless Redlock
// allows less.
func (u *URL) TTL() time.Duration { return min(cmp.Or(u.maxTTL, core.DefaultTTL), core.DefaultTTL) }

// parse splits raw by hand, because net/url refuses a list of hosts and quotes
// its input in errors.
func (u *URL) parse(raw string) error {
	if len(raw) > maxLen {
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(raw), maxLen)
	}
	name, rest, _ := strings.Cut(raw, ":")
	scheme, known := schemes[strings.ReplaceAll(strings.ToLower(name), "-", "+")]
	rest, slashes := strings.CutPrefix(rest, "//")
	if !known || !slashes && scheme.kind != Memory {
		return errors.New("it must start with redis://, rediss://, redis+sentinel://, redis+cluster://, redlock://, etcd://, zk:// or memory://")
	}
	u.Kind, u.tls.on = scheme.kind, scheme.tls
	if u.Kind == Memory {
		if strings.Trim(rest, "/") != "" {
			return errors.New("memory:// takes no host, path or parameter")
		}
		return nil
	}

	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	if strings.Contains(raw, "#") || strings.Contains(path+query, "@") {
		return errors.New("it has a stray @, /, ? or #: in a password or a value, write them as %40, %2F, %3F and %23")
	}
	if at := strings.LastIndex(hosts, "@"); at >= 0 {
		if err := u.parseLogin(hosts[:at]); err != nil {
			return err
		}
		hosts = hosts[at+1:]
	}
	if err := u.parseHosts(hosts); err != nil {
		return err
	}
	settings, err := u.pathSettings(path)
	if err != nil {
		return err
	}
	if settings, err = u.appendQuery(settings, query); err != nil {
		return err
	}
	return u.apply(settings)
}

func (u *URL) parseLogin(userinfo string) error {
	user, password, both := strings.Cut(userinfo, ":")
	if !both { // as redis-cli reads it
		user, password = "", user
	}
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return errors.New("the user or password has a stray %: write it as %25")
	}
	if (u.Kind == Etcd || u.Kind == ZooKeeper) && (user == "") != (password == "") {
		return fmt.Errorf("%s:// needs both a user and a password, or neither", u.Kind)
	}
	if u.Kind == Redlock && strings.Contains(userinfo, "@") && strings.Contains(userinfo, ",") {
		return errors.New("one login serves all the nodes: for a password each, repeat the node_password parameter")
	}
	if user != "" && password == "" { // go-redis would go on as the default user
		return errors.New("the user has no password")
	}
	u.login = login{user, password}
	return nil
}

func (u *URL) parseHosts(hosts string) error {
	for host := range strings.SplitSeq(hosts, ",") {
		addr, err := address(strings.TrimSpace(host), defaultPorts[u.Kind])
		if err != nil {
			return fmt.Errorf("host %d %w", len(u.Addrs)+1, err)
		}
		u.Addrs = append(u.Addrs, addr)
	}
	if u.Kind == Redis && len(u.Addrs) > 1 {
		return errors.New("redis:// takes one host: for several, use redis+sentinel://, redis+cluster:// or redlock://")
	}
	return nil
}

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]*$`)

// address returns host:port in one spelling.
func address(text, defaultPort string) (string, error) {
	if !strings.Contains(text, ":") || strings.HasSuffix(text, "]") {
		text += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(strings.ToLower(text))
	if err != nil {
		return "", errors.New("is not host, host:port or [IPv6]:port")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("has a port that is not from 1 to 65535")
	}
	if ip, err := netip.ParseAddr(host); err == nil && ip.Zone() == "" {
		host = ip.String()
	} else if !hostName.MatchString(host) {
		return "", errors.New("is missing, or is not a name or an IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}
