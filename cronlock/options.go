package cronlock

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/pawl-go/pawl/core"
)

// defaultWait outlasts a replica that has locked only to find its tick taken.
const defaultWait = 250 * time.Millisecond

// An Option adjusts a job. Options given with a job override those given to
// [New].
type Option func(*config)

type config struct {
	lock        []core.Option
	logger      *slog.Logger
	atLeastOnce bool
	catchUp     time.Duration
	err         error
}

// With passes options to the job's lock. The defaults are a [core.Wait] of
// 250 ms and the job's name as [core.Name]. Use [core.Observe] for a callback at
// each [core.EventRan] and [core.EventSkipped].
func With(opts ...core.Option) Option {
	return func(c *config) { c.lock = append(c.lock, opts...) }
}

// Logger sets where runs, errors and skips are logged. The default is
// [slog.Default]. What is routine, such as a tick that another replica took, is
// logged at the debug level.
func Logger(l *slog.Logger) Option { return func(c *config) { c.logger = l } }

// AtLeastOnce runs a tick again if its runner dies, or if the job fails after
// being stopped or losing its lease. The other replicas stand by while it runs;
// if they are gone too, the next to start finishes it. A tick that meets an
// outage is tried until the next is due. The job must be safe to repeat.
//
// A job that fails or panics of its own accord has had its run.
func AtLeastOnce() Option { return func(c *config) { c.atLeastOnce = true } }

// CatchUp runs the latest tick when the scheduler starts, or when an outage
// ends, if no replica ran it and it is no older than within. Earlier ticks stay
// missed, and so do those from before the job was first started anywhere.
func CatchUp(within time.Duration) Option {
	return func(c *config) {
		c.catchUp = within
		if within <= 0 {
			c.err = fmt.Errorf("CatchUp is %v, and must be more than 0", within)
		}
	}
}
