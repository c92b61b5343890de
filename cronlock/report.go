package cronlock

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/pawl-go/pawl/core"
)

// The reasons for which a replica skips a tick, as found in [core.Event].Reason
// and in logs.
const (
	ReasonTaken       = "taken"       // another replica has it
	ReasonLate        = "late"        // a later tick has been taken
	ReasonOverlap     = "overlap"     // an earlier run still holds the lock
	ReasonMissed      = "missed"      // it is too old for CatchUp
	ReasonStopped     = "stopped"     // the Cron was stopped, or the Locker shut down
	ReasonUnavailable = "unavailable" // the store did not answer
	ReasonLost        = "lost"        // the lock was lost before the job could start
	ReasonInvalid     = "invalid"     // the lock's options are malformed or unsupported
)

// A verdict is a reason to skip that involves no failure.
type verdict string

func (v verdict) Error() string { return string(v) }

const (
	errTaken   verdict = ReasonTaken
	errLate    verdict = ReasonLate
	errOverlap verdict = ReasonOverlap
	errMissed  verdict = ReasonMissed
)

func reasonFor(err error) string {
	if v, ok := errors.AsType[verdict](err); ok {
		return string(v)
	}
	switch {
	case err == nil:
		return ""
	case errors.Is(err, core.ErrClosed):
		return ReasonStopped
	case errors.Is(err, core.ErrLost):
		return ReasonLost
	case errors.Is(err, core.ErrUnavailable):
		return ReasonUnavailable
	case errors.Is(err, context.Canceled):
		return ReasonStopped
	}
	return ReasonInvalid
}

func (j *job) reportRun(ctx context.Context, took time.Duration, err error) {
	if err != nil {
		j.log(ctx, slog.LevelError, "cron job failed", slog.Duration("took", took), slog.Any("error", err))
	} else {
		j.log(ctx, slog.LevelDebug, "cron job ran", slog.Duration("took", took))
	}
	j.owner.locker.Report(ctx, core.Event{Kind: core.EventRan, Claim: j.claim, Held: took, Err: err}, j.lock...)
}

func (j *job) reportSkip(ctx context.Context, err error) {
	event := core.Event{Kind: core.EventSkipped, Claim: j.claim, Reason: reasonFor(err)}
	reason := slog.String("reason", event.Reason)
	switch event.Reason {
	case ReasonTaken, ReasonStopped:
		j.log(ctx, slog.LevelDebug, "cron tick skipped", reason)
	case ReasonLate, ReasonOverlap, ReasonMissed:
		j.log(ctx, slog.LevelWarn, "cron tick skipped", reason)
	default:
		event.Err = err
		j.log(ctx, slog.LevelError, "cron tick skipped", reason, slog.Any("error", err))
	}
	j.owner.locker.Report(ctx, event, j.lock...)
}

func (j *job) reportOutage(ctx context.Context, err error) {
	j.log(ctx, slog.LevelWarn, "cron tick delayed", slog.Any("error", err))
}

func (j *job) log(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	if logger := cmp.Or(j.logger, slog.Default()); logger.Enabled(ctx, level) {
		about := []slog.Attr{slog.String("job", j.name), slog.Time("tick", Tick(ctx))}
		logger.LogAttrs(ctx, level, message, append(about, attrs...)...)
	}
}
