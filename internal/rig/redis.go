package rig

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is a Redis server. It has no persistence unless [RedisArgs] turns it
// on, so a restart loses all data.
type Redis struct {
	*Process
	// Addr is where clients connect.
	Addr string
	// Cert is nil without [RedisTLS].
	Cert *Certificate

	config redisConfig
}

// RedisOption configures a Redis server.
type RedisOption func(*redisConfig)

type redisConfig struct {
	args               []string
	password           string
	user, userPassword string
	tls                bool
	cert               *Certificate
}

// RedisArgs adds to the server's command line, as in "--maxmemory", "1mb".
func RedisArgs(args ...string) RedisOption {
	return func(c *redisConfig) { c.args = append(c.args, args...) }
}

// RedisPassword sets the default user's password.
func RedisPassword(password string) RedisOption {
	return func(c *redisConfig) { c.password = password }
}

// RedisUser adds an ACL user with rules such as "~pawl:*", "&*" and "+@all".
// Options, Client and URL log in as that user.
func RedisUser(name, password string, rules ...string) RedisOption {
	return func(c *redisConfig) {
		c.user, c.userPassword = name, password
		c.args = append(append(c.args, "--user", name, "on", ">"+password), rules...)
	}
}

// RedisTLS makes the server speak only TLS, with a generated certificate.
func RedisTLS() RedisOption { return func(c *redisConfig) { c.tls = true } }

func newRedisConfig(tb TB, opts []RedisOption) redisConfig {
	tb.Helper()
	var c redisConfig
	for _, opt := range opts {
		opt(&c)
	}
	if c.tls {
		c.cert = NewCertificate(tb)
	}
	return c
}

// StartRedis starts a Redis server.
func StartRedis(tb TB, opts ...RedisOption) *Redis {
	tb.Helper()
	return startRedis(tb, newRedisConfig(tb, opts), dataSettings)
}

const dataSettings = `save ""
repl-diskless-sync-delay 0
enable-debug-command local
`

// startRedis puts settings in a file, where a failover can rewrite them.
func startRedis(tb TB, c redisConfig, settings string) *Redis {
	tb.Helper()
	program := Program(tb, cmp.Or(os.Getenv("PAWL_REDIS_SERVER"), "redis-server"))
	r := &Redis{Addr: FreeAddr(tb), Cert: c.cert, config: c}
	settings += "bind " + loopback + "\n"
	if c.tls {
		settings += fmt.Sprintf("port 0\ntls-port %s\ntls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %[2]q\n"+
			"tls-auth-clients no\ntls-replication yes\ntls-cluster yes\n", portOf(r.Addr), c.cert.CertFile, c.cert.KeyFile)
	} else {
		settings += "port " + portOf(r.Addr) + "\n"
	}
	if c.password != "" {
		settings += fmt.Sprintf("requirepass %q\nmasterauth %[1]q\n", c.password)
	}
	dir := tempDir(tb)
	file := filepath.Join(dir, "redis.conf")
	must(tb, os.WriteFile(file, []byte(settings), 0o600))
	r.Process = newProcess(tb, dir, r.ping, program, append([]string{file}, c.args...)...)
	r.Restart()
	return r
}

// Options returns fresh client options, with the credentials and TLS that the
// server needs. Set Addr to go through a [Proxy].
func (r *Redis) Options() *redis.Options {
	return &redis.Options{
		Addr:      r.Addr,
		Username:  r.config.user,
		Password:  cmp.Or(r.config.userPassword, r.config.password),
		TLSConfig: r.Cert.ClientConfig(),
	}
}

// Client returns a new client, which tb's cleanup closes.
func (r *Redis) Client(tb TB) *redis.Client { return closing(tb, redis.NewClient(r.Options())) }

// ProxiedClient returns a new client that goes through a new proxy of its own.
func (r *Redis) ProxiedClient(tb TB) (*redis.Client, *Proxy) {
	tb.Helper()
	proxy := StartProxy(tb, r.Addr)
	opts := r.Options()
	opts.Addr = proxy.Addr
	return closing(tb, redis.NewClient(opts)), proxy
}

func closing[C interface{ Close() error }](tb TB, client C) C {
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// URL returns the server's redis:// or rediss:// URL, with credentials.
func (r *Redis) URL() string {
	u := url.URL{Scheme: "redis", Host: r.Addr}
	if r.Cert != nil {
		u.Scheme = "rediss"
	}
	if opts := r.Options(); opts.Password != "" {
		u.User = url.UserPassword(opts.Username, opts.Password)
	}
	return u.String()
}

// Do runs one command as the default user, on a new RESP2 connection, and
// returns its reply. It fails the test on an error.
func (r *Redis) Do(args ...any) *redis.Cmd {
	r.tb.Helper()
	cmd := r.try(patience, args...)
	if err := cmd.Err(); err != nil {
		r.tb.Fatalf("rig: %v on %s: %v", args[0], r.Addr, err)
	}
	return cmd
}

// Try is Do for a server that may be down, paused or in another role: it leaves
// the error in the reply, and waits for a second at most.
func (r *Redis) Try(args ...any) *redis.Cmd { return r.try(probeTimeout, args...) }

// probeTimeout bounds a question that a paused server would never answer.
const probeTimeout = time.Second

func (r *Redis) try(timeout time.Duration, args ...any) *redis.Cmd {
	// go-redis would log a refused dial, and retry it.
	if err := dialable(r.Addr); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	admin := r.admin(timeout)
	defer admin.Close()
	return admin.Do(context.Background(), args...)
}

func (r *Redis) admin(timeout time.Duration) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: r.Addr, Password: r.config.password, TLSConfig: r.Cert.ClientConfig(),
		Protocol: 2, DisableIdentity: true, PoolSize: 1, MaxRetries: -1, ReadTimeout: timeout,
	})
}

func (r *Redis) ping() error { return r.Try("PING").Err() }

// expect returns an error unless the command's reply contains want.
func (r *Redis) expect(want string, args ...any) error {
	reply, err := r.Try(args...).Text()
	if err == nil && !strings.Contains(reply, want) {
		err = fmt.Errorf("%s does not show %q:\n%s", r.Addr, want, reply)
	}
	return err
}

// IsPrimary reports whether the server answers and is not a replica.
func (r *Redis) IsPrimary() bool { return r.expect("role:master", "INFO", "replication") == nil }

// StartReplica starts a replica with r's options, and waits until it streams.
func (r *Redis) StartReplica(tb TB) *Redis {
	tb.Helper()
	return r.startReplica(tb, r.Addr)
}

// StartProxiedReplica is like StartReplica, with a proxy on the replica's link
// to r.
func (r *Redis) StartProxiedReplica(tb TB) (*Redis, *Proxy) {
	tb.Helper()
	link := StartProxy(tb, r.Addr)
	return r.startReplica(tb, link.Addr), link
}

func (r *Redis) startReplica(tb TB, via string) *Redis {
	tb.Helper()
	replica := startRedis(tb, r.config, dataSettings+"replicaof "+loopback+" "+portOf(via)+"\n")
	r.AwaitStreaming(replica)
	return replica
}

// Promote makes a replica a primary.
func (r *Redis) Promote() { r.tb.Helper(); r.Do("REPLICAOF", "NO", "ONE") }

// AwaitStreaming waits until replica receives r's writes as they happen. It
// leaves no key behind.
func (r *Redis) AwaitStreaming(replica *Redis) {
	r.tb.Helper()
	// A replica reports its link as up before the primary starts to stream, and
	// may have one write from its first copy; three in a row show a stream.
	for range 3 {
		Await(r.tb, "a replica's link", func() error {
			return replica.expect("master_link_status:up", "INFO", "replication")
		})
		// A script's PUBLISH is replicated and, having no key, suits a cluster too.
		r.Do("EVAL", "return redis.call('PUBLISH', 'rig', '')", 0)
		written, err := r.offset("master_repl_offset")
		must(r.tb, err)
		Await(r.tb, "a replica to stream", func() error {
			applied, err := replica.offset("slave_repl_offset")
			if err == nil && applied < written {
				err = fmt.Errorf("it is at offset %d of %d", applied, written)
			}
			return err
		})
	}
}

func (r *Redis) offset(field string) (offset int64, err error) {
	info, err := r.try(patience, "INFO", "replication").Text()
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(info, "\n"+field+":")
	_, err = fmt.Sscan(rest, &offset)
	return offset, err
}
