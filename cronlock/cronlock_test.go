package cronlock_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/cronlock"
)

func TestBadJobsAreRefusedWhenAdded(t *testing.T) {
	simulate(t, func(f *fleet) {
		r := f.replica(0).start("taken", "@daily", lasting(0))
		refused := func(want string, _ cron.EntryID, err error) {
			f.t.Helper()
			if !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), want) {
				f.t.Errorf("got %v, want ErrInvalid with %q", err, want)
			}
		}
		for _, c := range []struct{ name, spec, want string }{
			{"job", "", "empty spec"},
			{"job", "* * * * * *", "expected exactly 5 fields"},
			{"job", "61 * * * *", "above maximum"},
			{"job", "CRON_TZ=UTC", "time zone"},
			{"job", "TZ=UTC\t@daily", "time zone"},
			{"job", "CRON_TZ=Nowhere/Land @daily", "bad location"},
			{"job", "0 0 30 2 *", "never fires"},
			{"job", ", * * * *", "never fires"},
			{"job", "@every 0s", "whole number of seconds"},
			{"job", "@every -1m", "whole number of seconds"},
			{"job", "@every 500ms", "whole number of seconds"},
			{"job", "CRON_TZ=UTC @every 1.5s ", "whole number of seconds"},
			{"", "@daily", "has 0 bytes"},
			{strings.Repeat("n", 201), "@daily", "has 201 bytes"},
			{"taken", "@hourly", "already in use"},
		} {
			id, err := r.AddFunc(c.name, c.spec, lasting(0))
			refused(c.want, id, err)
		}
		id, err := r.AddJob("job", "@daily", nil)
		refused("nil", id, err)
		id, err = r.AddFunc("job", "@daily", lasting(0), cronlock.CatchUp(0))
		refused("CatchUp", id, err)
		id, err = f.replica(0, cron.WithParser(drifting{})).AddFunc("job", "soon", lasting(0))
		refused("would not agree", id, err)

		if n := len(r.scheduler.Entries()); n != 1 {
			f.t.Errorf("the scheduler has %d entries, want 1", n)
		}
	})
}

// drifting parses anything as "an hour from whenever I am asked".
type drifting struct{}

func (d drifting) Parse(string) (cron.Schedule, error) { return d, nil }
func (drifting) Next(t time.Time) time.Time            { return t.Add(time.Hour) }

func TestRemovedJobStopsAndFreesItsName(t *testing.T) {
	simulate(t, func(f *fleet) {
		name := strings.Repeat("n", 200)
		r := f.replica(0).start(name, "* * * * *", lasting(0), cronlock.CatchUp(time.Hour))
		f.until(90 * second)
		r.scheduler.Remove(r.scheduler.Entries()[0].ID)
		r.start(name, "*/5 * * * *", lasting(0))
		f.until(6 * minute)
		f.wantTicks(minute, 5*minute)
	})
}

func TestStopEndsJobsAndWaitsForTheirUnlock(t *testing.T) {
	simulate(t, func(f *fleet) {
		r := f.replica(0).start("job", "* * * * *", func(ctx context.Context) error {
			<-ctx.Done()
			time.Sleep(30 * second)
			return nil
		}, cronlock.CatchUp(time.Hour))
		holders := func() int {
			info, err := r.locks.Inspect(f.t.Context(), cronlock.Key("job"))
			if err != nil {
				f.t.Fatal(err)
			}
			return info.Holding
		}
		f.until(65 * second)
		stopped := r.Stop()
		f.until(94 * second)
		if stopped.Err() != nil || holders() != 1 {
			f.t.Error("the job was let go before it returned")
		}
		f.until(95 * second)
		if stopped.Err() == nil || holders() != 0 {
			f.t.Error("the job has returned, and is still waited for or locked")
		}

		f.until(150 * second)
		r.Start()
		f.until(175 * second)
		f.wantTicks(minute, 2*minute)
		if holders() != 1 {
			f.t.Error("after a restart, the job's context had already ended")
		}
	})
}

func TestErrorsAndSkipsAreLogged(t *testing.T) {
	simulate(t, func(f *fleet) {
		var log bytes.Buffer
		f.replica(0).start("job", "* * * * *", func(context.Context) error {
			time.Sleep(100 * second)
			return errors.New("no paper")
		}, cronlock.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		f.until(170 * second)
		for _, want := range []string{
			`level=WARN msg="cron tick skipped" job=job tick=2000-01-01T00:02:00.000Z reason=overlap`,
			`level=ERROR msg="cron job failed" job=job tick=2000-01-01T00:01:00.000Z took=1m40s error="no paper"`,
		} {
			if !strings.Contains(log.String(), want) {
				f.t.Errorf("the log lacks %s:\n%s", want, &log)
			}
		}
	})
}

func TestBadLockOptionNeverRunsTheJobUnlocked(t *testing.T) {
	inEveryMode(t, func(f *fleet, opts ...cronlock.Option) {
		f.replica(0).start("job", "* * * * *", lasting(0), append(opts, cronlock.With(core.TTL(0), core.Name("mine")))...)
		f.until(90 * second)
		f.wantTicks()
		if skips := f.outcomes(core.EventSkipped, cronlock.ReasonInvalid); len(skips) != 1 || skips[0].Name != "mine" || !errors.Is(skips[0].Err, core.ErrInvalid) {
			f.t.Errorf("got %v, want one skip of mine with ErrInvalid", f.events)
		}
	})
}

// Otherwise the mistake would show only at the first tick.
func TestNewRefusesAMissingLocker(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("New did not panic")
		}
	}()
	cronlock.New(cron.New(), nil)
}
