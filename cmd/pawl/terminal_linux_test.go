package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCommandHasTheTerminalAndGivesItBack(t *testing.T) {
	t.Parallel()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer keyboard.Close()
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)); err != nil {
		t.Fatal(err)
	}

	s := newShell(t)
	// The new session takes the first terminal that it opens.
	cmd := s.command("sh", "-c", fmt.Sprintf(`exec </dev/pts/%d
		"$0" run %s -- sh -c 'read a; echo $a; read a; echo $a; read a'; echo $?; read b; echo $b`, number, s.key), os.Args[0])
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// Tests that are run in the background ignore SIGINT, and would pass that on.
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, syscall.SIGINT)
	p := s.launch(cmd)
	signal.Stop(handled)
	for _, step := range []struct{ typed, want string }{
		{"first\n", "first"},
		{"\x1aafter Ctrl-Z\n", "after Ctrl-Z"},
		{"\x03", "130"},
		{"the script's\n", "the script's"},
	} {
		fmt.Fprint(keyboard, step.typed)
		if got := p.line(); got != step.want {
			t.Fatalf("typed %q, and got %q", step.typed, got)
		}
	}
	p.exits(0)
}
