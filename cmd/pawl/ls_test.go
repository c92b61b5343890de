//go:build unix

package main

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pawl-go/pawl/core"
)

func TestLsShowsHoldersThenWaiters(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	if got := s.start("ls", s.key, "--json").exits(0); got != "[]\n" {
		t.Errorf("no keys gave %q", got)
	}
	s.lock("other" + s.key)
	token, _ := core.Token(s.lock(s.key, core.Holder("api-1")), s.key)
	tokenText := strconv.FormatInt(token, 10)
	s.holder("--shared")
	s.awaitWaiter()

	table := s.start("ls", s.key).exits(0)
	want := `^KEY +STATE +KIND +HOLDER +TOKEN +AGE +LEASE +QUEUED\n` +
		s.key + ` +holds +exclusive +api-1 +` + tokenText + ` +\S+s +\S+s +0\n` +
		s.key + ` +waits +shared +\S+:\d+:sh +- +\S+s +\S+s +0\n$`
	if !regexp.MustCompile(want).MatchString(table) {
		t.Errorf("the table is\n%s", table)
	}
	key := decode[[]keyJSON](t, s.start("ls", s.key, "--json").exits(0, `"token": "`+tokenText+`"`))[0]
	if holder := key.Holders[0]; holder.Holder != "api-1" || holder.LeaseMS <= 0 || key.Waiters[0].Kind != "shared" {
		t.Errorf("the JSON is %+v", key)
	}
}

func TestLsCountsWhatItDoesNotList(t *testing.T) {
	var table strings.Builder
	err := printKeys(&table, []core.KeyInfo{{Key: "k", Holders: []core.EntryInfo{{Broken: true}}, Holding: 1, Waiting: 7}})
	if got := table.String(); err != nil || !strings.Contains(got, "broken") || !strings.Contains(got, "(7 more)") {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestKeysAndLabelsStayText(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b[2J\r\n\t\x00\x7f\u009b\u202e\U000e0041 \"é"
	s := newShell(t)
	key := s.key + hostile + "\xff"
	held := s.lock(key, core.Holder(hostile))

	table, text := s.start("ls", s.key).exits(0, strconv.Quote(key), strconv.Quote(hostile)), s.start("ls", s.key, "--json").exits(0)
	if got := decode[[]keyJSON](t, text)[0]; string(got.Base64) != key || got.Holders[0].Holder != hostile {
		t.Errorf("the JSON reads back as %+v", got)
	}
	broke := s.start("break", "--quoted", strconv.Quote(key)).exits(0)
	<-held.Done()
	failed := s.start("break", "--\x1b[2J").exits(exitUsage)
	if all := table + text + broke + failed; strings.ContainsAny(all, "\x1b\r\t\x00\x7f\u009b\u202e\U000e0041") || strings.Count(table, "\n") != 2 {
		t.Errorf("printed %q", all)
	}
}

func TestBreakEndsOnlyTheHoldThatItNames(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.start("break", s.key).exits(exitFailed, "is not held")
	earlier := s.holder()
	oldToken := earlier.line()
	earlier.release()

	held := s.lock(s.key, core.Holder("api-1"))
	s.start("break", s.key, "--token", oldToken).exits(exitFailed, "nothing was broken")
	if s.ls()[0].Holders[0].Broken {
		t.Fatal("an old token broke the new hold")
	}

	token, _ := core.Token(held, s.key)
	if got := decode[brokenJSON](t, s.start("break", s.key, "--json").exits(0)); got != (brokenJSON{s.key, "api-1", token}) {
		t.Errorf("got %+v", got)
	}
	if <-held.Done(); !errors.Is(context.Cause(held), core.ErrBroken) {
		t.Errorf("the cause is %v", context.Cause(held))
	}
}
