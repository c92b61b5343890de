//go:build unix

package panel_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/pawl-go/pawl/internal/rig"
)

type params = map[string]any

// A browser is one tab of headless Chromium, driven by the DevTools protocol
// over a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	problems []string // uncaught exceptions
}

func startBrowser(t *testing.T) *browser {
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(), "--disable-gpu", "--disable-quic",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium will not start as root without it
	}
	cmd := exec.CommandContext(t.Context(), rig.Program(t, "chromium", "chromium-browser", "google-chrome"), args...)
	theirCommands, commands, err := os.Pipe()
	must(t, err)
	replies, theirReplies, err := os.Pipe()
	must(t, err)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Stderr = io.Discard // a pipe, so that Wait outlasts the children that write to the profile
	must(t, cmd.Start())
	_, _ = theirCommands.Close(), theirReplies.Close()
	t.Cleanup(func() { _, _, _ = commands.Close(), cmd.Wait(), replies.Close() })

	b := &browser{t: t, commands: commands, replies: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", params{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", params{"targetId": target, "flatten": true}).SessionID
	b.call("Runtime.enable", params{})
	return b
}

type result struct {
	TargetID, SessionID string
	Result              struct{ Value any }
}

func (b *browser) call(method string, p params) result {
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": p}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	encoded, err := json.Marshal(command)
	must(b.t, err)
	_, err = b.commands.Write(append(encoded, 0))
	must(b.t, err)
	for {
		raw, err := b.replies.ReadBytes(0)
		must(b.t, err)
		var reply struct {
			ID     int
			Method string
			Result result
		}
		must(b.t, json.Unmarshal(raw[:len(raw)-1], &reply))
		if reply.Method == "Runtime.exceptionThrown" {
			b.problems = append(b.problems, string(raw))
		}
		if reply.ID == b.lastID {
			return reply.Result
		}
	}
}

func (b *browser) eval(script string) string {
	return fmt.Sprint(b.call("Runtime.evaluate", params{"expression": script}).Result.Value)
}

// await waits until script gives want.
func (b *browser) await(script, want string) {
	b.t.Helper()
	rig.Await(b.t, script, func() error {
		got := b.eval(script)
		if len(b.problems) > 0 {
			b.t.Fatalf("the page threw: %s", b.problems)
		}
		if got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

// awaitText waits until the elements that match selector read want, joined by "|".
func (b *browser) awaitText(selector, want string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.textContent).join("|")`, selector), want)
}
