package redisx

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// AutoAcks asks for one acknowledgement from a primary that has shown a replica.
const AutoAcks = -1

const (
	ackTimeout     = 500 * time.Millisecond
	surveyInterval = 500 * time.Millisecond
	blindInterval  = 5 * time.Second
)

// replicas is what a node has shown of its replication.
type replicas struct {
	mu       sync.Mutex
	required bool
	// shown has each primary, by its term, that has had a replica. Losing the
	// replica changes nothing, since a primary that is cut off looks just so.
	shown    map[string]bool
	surveyed time.Time
	blind    bool // INFO is refused
}

// An acknowledgement is the part of a batch that concerns replicas.
type acknowledgement struct {
	needed bool // some op in the batch needs it
	asked  int  // how many replicas WAIT asks for
	survey bool // INFO goes too

	wait                *redis.Cmd
	server, replication *redis.StringCmd

	durable bool // as many replicas have the batch as must
	err     error
}

func (n *node) planAck(needed bool) acknowledgement {
	ack := acknowledgement{needed: needed}
	if !needed {
		return ack
	}
	if n.store.acks != AutoAcks {
		ack.asked = n.store.acks
		return ack
	}
	r := &n.replicas
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.required {
		ack.asked = 1
	}
	switch age := time.Since(r.surveyed); {
	case !r.blind:
		ack.survey = age > surveyInterval || n.lastFailure() != nil
	case !r.required && age > blindInterval:
		r.surveyed = time.Now()
		go n.surveyBlind(n.store.life)
	}
	return ack
}

func (a *acknowledgement) enqueue(ctx context.Context, pipe redis.Pipeliner) {
	if a.asked > 0 {
		a.wait = pipe.Do(ctx, "wait", a.asked, ackTimeout.Milliseconds())
	}
	if a.survey {
		a.server, a.replication = pipe.Info(ctx, "server"), pipe.Info(ctx, "replication")
	}
}

// judgeAck reads the replies. It reports whether the batch must go again, now
// with a WAIT, because the server has just shown a replica.
func (n *node) judgeAck(a *acknowledgement) (again bool) {
	required := a.asked
	if !a.needed {
		a.durable = !n.store.replicated.Load()
		return false
	}
	if a.survey {
		if required = n.recordSurvey(a.server, a.replication); required > a.asked {
			return true
		}
	}
	if required == 0 {
		a.durable = true
		return false
	}
	switch got, err := a.wait.Int(); {
	case err != nil:
		a.err = refusal{fmt.Errorf("replicas must acknowledge, but WAIT failed: %w; allow WAIT, or accept the risk with Acks(0)", err)}
	case got < required:
		a.err = refusal{fmt.Errorf("%d of %d replicas acknowledged within %v; restore them, or change Acks", got, required, ackTimeout)}
	default:
		a.durable = true
	}
	return false
}

// recordSurvey returns how many acknowledgements the server that answered needs.
func (n *node) recordSurvey(server, replication *redis.StringCmd) int {
	r := &n.replicas
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := errors.Join(server.Err(), replication.Err()); err != nil {
		r.blind = r.blind || forbidden(err)
	} else {
		// The offset changes when a server is promoted, and the id when it restarts.
		term := infoField(server.Val(), "run_id") + infoField(replication.Val(), "second_repl_offset")
		if strings.Contains(replication.Val(), "state=online") {
			if r.shown == nil {
				r.shown = make(map[string]bool)
			}
			r.shown[term] = true
			n.store.replicated.Store(true)
		}
		r.required, r.surveyed = r.shown[term], time.Now()
	}
	if r.required {
		return 1
	}
	return 0
}

// surveyBlind looks for a replica without INFO, by asking one to acknowledge.
func (n *node) surveyBlind(ctx context.Context) {
	if got, _ := n.client.Do(ctx, "wait", 1, ackTimeout.Milliseconds()/2).Int(); got > 0 {
		n.replicas.mu.Lock()
		defer n.replicas.mu.Unlock()
		n.replicas.required = true
		n.store.replicated.Store(true)
	}
}

// forbidden reports whether the server will never run the command for this user.
func forbidden(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	return ok && (redis.IsPermissionError(reply) ||
		strings.HasPrefix(reply.Error(), "ERR ") && !redis.IsMaxClientsError(reply))
}

func infoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
