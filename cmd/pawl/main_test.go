//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/internal/storeurl"
)

// asPawl makes the test binary be the command, so that it runs as a process of
// its own and still under the race detector.
const asPawl = "PAWL_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asPawl) != "" {
		main()
	}
	logging.Disable()
	goleak.VerifyTestMain(rig.Main(m))
}

var sharedRedis = rig.Shared(func(tb rig.TB) *rig.Redis { return rig.StartRedis(tb) })

// A shell runs pawl on one store, with a key that no other test uses.
type shell struct {
	t          *testing.T
	store, key string
}

func newShell(t *testing.T) shell { return shellOn(t, sharedRedis(t).URL()) }

func shellOn(t *testing.T, store string) shell { return shell{t, store, rand.Text()} }

func (s shell) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), asPawl+"=1", "PAWL_STORE="+s.store, "GORACE=atexit_sleep_ms=0")
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// A process is a running pawl.
type process struct {
	*exec.Cmd
	t      *testing.T
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func (s shell) start(args ...string) *process { return s.launch(s.command(os.Args[0], args...)) }

func (s shell) launch(cmd *exec.Cmd) *process {
	s.t.Helper()
	p := &process{Cmd: cmd, t: s.t}
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	p.stdin, p.stdout, cmd.Stderr = stdin, bufio.NewReader(stdout), &p.stderr
	if err := errors.Join(stdinErr, stdoutErr, stdout.(*os.File).SetDeadline(time.Now().Add(time.Minute)), cmd.Start()); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return p
}

// script starts a shell script under the key.
func (s shell) script(script string, flags ...string) *process {
	return s.start(append(append([]string{"run", s.key}, flags...), "--", "sh", "-c", script)...)
}

// holder starts a command that prints its token, and holds the key until release.
func (s shell) holder(flags ...string) *process {
	return s.script(`echo $PAWL_TOKEN; read line`, flags...)
}

func (p *process) release() {
	p.t.Helper()
	fmt.Fprintln(p.stdin)
	p.exits(0)
}

func (p *process) line() string {
	p.t.Helper()
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		p.t.Fatalf("reading a line: %v; %v: %s", err, p.Wait(), &p.stderr)
	}
	return strings.TrimSpace(line)
}

func (p *process) send(sig os.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

// exits waits until pawl and all that share its output have ended, and returns
// what they printed, with errors last.
func (p *process) exits(code int, mentions ...string) string {
	p.t.Helper()
	rest, err := io.ReadAll(p.stdout)
	if err != nil {
		p.t.Fatalf("%q or its command still runs: %v", p.Args[1:], err)
	}
	_ = p.Wait() // the code is checked below
	output := string(rest) + p.stderr.String()
	if got := p.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("%q exited with %d, want %d:\n%s", p.Args[1:], got, code, output)
	}
	for _, want := range mentions {
		if !strings.Contains(output, want) {
			p.t.Errorf("%q did not print %q:\n%s", p.Args[1:], want, output)
		}
	}
	return output
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

func (s shell) ls() []keyJSON {
	return decode[[]keyJSON](s.t, s.start("ls", s.key, "--json").exits(0))
}

func (s shell) awaitWaiter() {
	rig.Await(s.t, "a waiter", func() error {
		if keys := s.ls(); len(keys) != 1 || keys[0].Waiting != 1 {
			return fmt.Errorf("ls shows %+v", keys)
		}
		return nil
	})
}

// lock holds key from within the test, until it ends.
func (s shell) lock(key string, opts ...core.Option) context.Context {
	s.t.Helper()
	store, closeAll, err := storeurl.Open(s.t.Context(), s.store)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = closeAll() })
	held, unlock, err := core.New(store).Lock(context.Background(), core.Key(key), opts...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = unlock() })
	return held
}

func TestMistakesExitWithUsageAndRunNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for args, want := range map[string]string{
		"rnu":                                              "Did you mean this?",
		"run k":                                            "usage: pawl run KEY",
		"run k echo ran":                                   "usage: pawl run KEY",
		"run k --":                                         "usage: pawl run KEY",
		"run k --wait soon -- echo ran":                    "want a duration",
		"run k --ttl 1ms -- echo ran":                      "must be from 50ms",
		"run k --limit 0 -- echo ran":                      "at least 1",
		"run k --limit 2 --shared -- echo ran":             "[limit shared]",
		"run k --store memory:// -- echo ran":              "private to one process",
		"ls --store redis://:secret@h?prefx=a":             `unknown parameter "prefx"`,
		"ls --stor=redis://:secret@h":                      "unknown flag",
		"ls -store=redis://:secret@h?node_password=secret": "redis://***@h?node_password=***",
		"redis://:secret@h ls":                             "unknown command",
		"break k --token=":                                 "positive number",
		"break " + strings.Repeat("k", 256):                "1 to 255",
		"doctor redis://:secret@h":                         "usage: pawl doctor",
		"--store redis://:secret@h/x/y ls a b c":           "usage: pawl ls",
	} {
		output := s.start(strings.Fields(args)...).exits(exitUsage, want)
		if strings.Contains(output, "ran\n") || strings.Contains(output, "secret") {
			t.Errorf("pawl %s printed %s", args, output)
		}
	}
	shellOn(t, "").start("ls").exits(exitUsage, "PAWL_STORE")
}

func TestHelpDoesNotShowTheStore(t *testing.T) {
	t.Parallel()
	if help := shellOn(t, "redis://:secret@h").start("--help").exits(0, "doctor", "PAWL_STORE"); strings.Contains(help, "secret") {
		t.Error(help)
	}
}

func TestOutageHasItsOwnCode(t *testing.T) {
	t.Parallel()
	silent := rig.StartProxy(t, sharedRedis(t).Addr)
	silent.Stall()
	for _, addr := range []string{rig.FreeAddr(t), silent.Addr} {
		s := shellOn(t, "redis://:secret@"+addr)
		for _, args := range []string{"run k -- echo ran", "ls", "break k", "doctor"} {
			output := s.start(strings.Fields("--timeout 100ms "+args)...).exits(exitUnavailable, addr)
			if strings.Contains(output, "ran\n") || strings.Contains(output, "secret") {
				t.Errorf("pawl %s printed %s", args, output)
			}
		}
	}
}

func TestEveryCommandWorksOnEveryStore(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"redis": func(t *testing.T) string { return sharedRedis(t).URL() },
		"sentinel": func(t *testing.T) string {
			s := rig.StartSentinel(t, 1)
			return "redis+sentinel://" + strings.Join(s.Addrs(), ",") + "/" + s.Name
		},
		"cluster": func(t *testing.T) string { return "redis+cluster://" + rig.StartCluster(t, 0).Addrs()[0] },
		"redlock": func(t *testing.T) string {
			return fmt.Sprintf("redlock://%s,%s,%s?max_ttl=3s", rig.StartRedis(t).Addr, rig.StartRedis(t).Addr, rig.StartRedis(t).Addr)
		},
		"etcd": func(t *testing.T) string { return "etcd://" + rig.StartEtcd(t, 1).Addrs()[0] },
		"zk":   func(t *testing.T) string { return "zk://" + rig.StartZooKeeper(t, 1).Addrs()[0] + "/app" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shellOn(t, start(t))
			first := s.holder("--holder", "first")
			token := first.line()
			s.script("echo ran", "--wait", "0").exits(exitBusy, "busy")
			s.start("ls").exits(0, s.key, "first", token)

			second := s.holder()
			s.start("break", s.key).exits(0, "held by first with token "+token)
			first.exits(exitLost, "broken by an operator")
			if next := second.line(); decode[int64](t, next) <= decode[int64](t, token) {
				t.Errorf("token %s follows %s", next, token)
			}
			second.release()
			s.start("doctor").exits(0, "took and released a lock", "round trip")
		})
	}
}
