package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestALockThatExcludesNobodyIsCaught(t *testing.T) {
	c := crowd{clients: 1, goroutines: 8, keys: 1, work: 30 * time.Millisecond}
	_, err := c.run([]client{inHandler}, time.Second)
	if err == nil || !strings.Contains(err.Error(), "exclusion failed") {
		t.Fatalf("got %v", err)
	}
}

func TestACallerWhoStarvesCountsInTheWorstWait(t *testing.T) {
	const length = 200 * time.Millisecond
	never := func(ctx context.Context, _ string, _ func()) error {
		<-ctx.Done()
		time.Sleep(length)
		return ctx.Err()
	}
	s, err := crowd{clients: 1, goroutines: 1}.run([]client{never}, time.Second)
	if err != nil || s.rate != 0 || s.worst < length {
		t.Fatalf("got %+v, %v", s, err)
	}
}

func TestARunReportsEveryContender(t *testing.T) {
	var out strings.Builder
	chartFile := filepath.Join(t.TempDir(), "chart.svg")
	err := run(&out, settings{
		loads:      regexp.MustCompile(`^One key, 4x16$`),
		contenders: regexp.MustCompile(""),
		rounds:     1, duration: 50 * time.Millisecond, chart: chartFile,
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"| Pawl |", "| redsync |", "| redislock |", "| rueidislock |", "Pawl against the fastest peer"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, out.String())
		}
	}
	if svg, err := os.ReadFile(chartFile); err != nil || !strings.Contains(string(svg), "One key, 4x16") {
		t.Errorf("the chart is %q, %v", svg, err)
	}
}
