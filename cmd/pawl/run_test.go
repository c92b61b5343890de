//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pawl-go/pawl/internal/rig"
	"github.com/pawl-go/pawl/internal/storeurl"
)

func TestRunIsTransparent(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.start("run", s.key, "--", "sh", "-c", `cat; echo "$PAWL_KEY" "$@"; echo oops >&2; exit 42`, "sh", "--wait", "$HOME;")
	fmt.Fprint(p.stdin, "in ")
	p.stdin.Close()
	if got, want := p.exits(42), "in "+s.key+" --wait $HOME;\noops\n"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
	s.script("kill -KILL $$").exits(exitSignal + int(syscall.SIGKILL))
	if keys := s.ls(); len(keys) > 0 {
		t.Errorf("left behind: %+v", keys)
	}
}

func TestCommandsTakeTurnsWithRisingTokens(t *testing.T) {
	t.Parallel()
	s, log := newShell(t), filepath.Join(t.TempDir(), "log")
	var runs []*process
	for range 6 {
		runs = append(runs, s.script(fmt.Sprintf(`echo $PAWL_TOKEN >>%q; sleep 0.05; echo $PAWL_TOKEN >>%[1]q`, log)))
	}
	for _, p := range runs {
		p.exits(0)
	}
	text, _ := os.ReadFile(log)
	tokens := mapSlice(strings.Fields(string(text)), func(token string) int64 { return decode[int64](t, token) })
	if len(tokens) != 2*len(runs) {
		t.Fatalf("the log is %s", text)
	}
	for i := 0; i < len(tokens); i += 2 {
		if tokens[i] != tokens[i+1] || i > 0 && tokens[i] <= tokens[i-1] {
			t.Fatalf("the log is %s", text)
		}
	}
}

func TestBusyKeyRunsNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.lock(s.key)
	s.script("exit 1", "-w", "0.05").exits(exitBusy, s.key, "busy")
	s.script("exit 1", "-w", "0", "-E", "9").exits(9)
	if output := s.script("echo ran", "-w", "0", "--busy-exit", "0").exits(0); output != "" {
		t.Errorf("printed %q", output)
	}
	s.start("run", s.key, "--", "no-such-program").exits(exitNotFound, "no-such-program")
	s.start("run", s.key, "--", "./run.go").exits(exitCannotRun, "permission denied")
}

func TestSharedAndCountedCommandsRunTogether(t *testing.T) {
	t.Parallel()
	for kind, tt := range map[string]struct{ flag, keptOut string }{
		"shared":    {"--shared", "--limit=1"},
		"counted/2": {"--limit=2", "--limit=2"},
	} {
		s := newShell(t)
		a, b := s.holder(tt.flag), s.holder(tt.flag)
		tokenA, _ := a.line(), b.line()
		s.script("true", tt.keptOut, "--wait=0").exits(exitBusy)
		s.start("ls", s.key).exits(0, kind)
		s.start("break", s.key).exits(exitFailed, "2 holders")
		s.start("break", s.key, "--token", tokenA).exits(0)
		a.exits(exitLost)
		b.release()
	}
}

func TestSignalsReachTheCommandWhichKeepsTheKey(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.script(`for s in TERM USR1 USR2; do trap "echo $s" $s; done; echo ready; until read line; do :; done`)
	p.line()
	p.send(syscall.SIGTSTP) // must not suspend it
	for name, sig := range map[string]os.Signal{"TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2} {
		p.send(sig)
		if got := p.line(); got != name {
			t.Errorf("sent %s, and the command got %s", name, got)
		}
	}
	s.script("true", "--wait=0").exits(exitBusy)
	p.release()
}

func TestSignalEndsTheWaitAndLeavesNoEntry(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.lock(s.key)
	p := s.script("exit 1", "--ttl=1h")
	s.awaitWaiter()
	p.send(syscall.SIGTERM)
	p.exits(exitSignal + int(syscall.SIGTERM))
	if keys := s.ls(); keys[0].Waiting != 0 {
		t.Errorf("left behind: %+v", keys)
	}
}

func TestHangUpStaysIgnoredUnderNohup(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.launch(s.command("nohup", os.Args[0], "run", s.key, "--", "sh", "-c", "echo ready; read line; kill -HUP $$"))
	p.line()
	p.send(syscall.SIGHUP)
	p.release()
}

func TestKeyIsHeldUntilTheWholeGroupHasEnded(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.script(`exec 3<&0; (while kill -0 $$ 2>&-; do sleep 0.01; done; echo orphaned; read line <&3) & exit 3`)
	p.line()
	s.script("true", "--wait=0.2").exits(exitBusy)
	fmt.Fprintln(p.stdin)
	p.exits(3)
}

// stubborn ignores SIGTERM, and so does its child. Both hold standard output, so
// process.exits waits for both.
const stubborn = `trap "" TERM; sleep 100 & echo ready; wait`

func TestLossStopsTheWholeGroup(t *testing.T) {
	t.Parallel()
	t.Run("politely first", func(t *testing.T) {
		s := newShell(t)
		p := s.script(`trap "echo tidied; exit 0" TERM; (echo ready; exec sleep 100) & wait`, "--grace=1m")
		p.line()
		s.start("break", s.key).exits(0)
		p.exits(exitLost, "tidied", "lock was lost")
	})
	t.Run("then by force", func(t *testing.T) {
		s := newShell(t)
		p := s.script(stubborn)
		p.line()
		s.start("break", s.key).exits(0)
		p.exits(exitLost)
	})
	t.Run("at max-hold", func(t *testing.T) {
		newShell(t).script("sleep 100", "--max-hold=50ms").exits(exitLost, "MaxHold")
	})
	t.Run("in an outage", func(t *testing.T) {
		proxy := rig.StartProxy(t, sharedRedis(t).Addr)
		p := shellOn(t, "redis://"+proxy.Addr).script(stubborn, "--ttl=2s")
		p.line()
		proxy.Refuse()
		p.exits(exitLost, "lease ran out")
	})
}

func TestDefaultGraceEndsBeforeTheLease(t *testing.T) {
	for raw, want := range map[string]time.Duration{"redis://h": maxGrace, "redlock://a,b,c?max_ttl=1s": 50 * time.Millisecond} {
		u, err := storeurl.Parse(raw)
		if err != nil {
			t.Fatal(err)
		}
		var f runFlags
		if f.complete(u, "sh", func(string) bool { return false }); time.Duration(f.grace) != want {
			t.Errorf("%s: the grace is %v, want %v", raw, &f.grace, want)
		}
	}
}

func TestKillingPawlKillsTheWholeGroup(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	p := s.script(`trap "echo supervised" USR1; (trap "" USR1; echo ready; exec sleep 100) & wait; wait`, "--ttl=2s")
	p.line()
	p.send(syscall.SIGUSR1) // forwarded only once the watchdog has been told of the group
	p.line()
	p.send(syscall.SIGKILL)
	p.exits(-1)
	s.script("true").exits(0)
}
