package redisx

import (
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl-go/pawl/core"
)

//go:embed lua
var luaFiles embed.FS

var (
	queueProgram = joinLua("[12]_*", "queue/1_*", "3_*", "queue/2_*", "4_*", "queue/[34]_*", "5_*")

	errReply = errors.New("the script's reply is malformed")
)

// A program is the text of a Lua script, and the hash by which it is called.
type program struct{ source, hash string }

func joinLua(patterns ...string) *program {
	var source strings.Builder
	for _, pattern := range patterns {
		// Embedded files always read.
		names, _ := fs.Glob(luaFiles, "lua/"+pattern)
		for _, name := range names {
			text, _ := luaFiles.ReadFile(name)
			source.Write(text)
		}
	}
	return &program{source.String(), redis.NewScript(source.String()).Hash()}
}

// A script is one call of the Lua script, for the ops of a batch that share a
// zone and a lease.
type script struct {
	store *Store
	zone  *zone
	ttl   time.Duration
	ops   []*op // without pings, which the script is not told of
	pings []*op
	cmd   *redis.Cmd

	sends    int
	reported int64 // the longest lease that its last send told of
}

func (s *Store) groupIntoScripts(batch []*op) []*script {
	var scripts []*script
	for _, o := range batch {
		i := slices.IndexFunc(scripts, func(sc *script) bool { return sc.zone == o.zone && sc.ttl == o.ttl })
		if i < 0 {
			i, scripts = len(scripts), append(scripts, &script{store: s, zone: o.zone, ttl: o.ttl})
		}
		if sc := scripts[i]; o.kind == opPing {
			sc.pings = append(sc.pings, o)
		} else {
			sc.ops = append(sc.ops, o)
		}
	}
	return scripts
}

// command calls the script by its hash or, for a server that lacks it, in full.
func (sc *script) command(ctx context.Context, inFull bool) *redis.Cmd {
	args := make([]any, 0, 7+2*len(sc.ops))
	if inFull {
		args = append(args, "eval", &sc.store.program.source)
	} else {
		args = append(args, "evalsha", &sc.store.program.hash)
	}
	args = append(args, 1+len(sc.ops), sc.zone.key)
	letters := make([]byte, len(sc.ops))
	for i, o := range sc.ops {
		args, letters[i] = append(args, &o.key), byte(o.kind) // a pointer saves an allocation
	}
	args = append(args, sc, letters, millis(sc.ttl))
	for _, o := range sc.ops {
		args = append(args, &o.arg)
	}
	sc.cmd = redis.NewCmd(ctx, args...)
	sc.cmd.SetFirstKeyPos(3)
	return sc.cmd
}

// MarshalBinary gives the script's first argument: what this client knows of the
// zone. go-redis asks for it each time that it writes the command, which is how
// a silent resend is noticed.
func (sc *script) MarshalBinary() ([]byte, error) {
	sc.sends++
	known := sc.zone.knowledge()
	sc.reported = known.longest
	pause, floor, name := grace, int64(0), ""
	if v := sc.store.voter; v != nil {
		pause, floor, name = v.panel.maxTTL, v.panel.Floor(), v.name
	}
	b := make([]byte, 0, 5*8+len(name))
	for _, n := range [...]int64{known.born, known.counter, known.longest, millis(pause), floor} {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return append(b, name...), nil
}

func (sc *script) unknownToServer() bool {
	err := sc.cmd.Err()
	return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT")
}

// settle gives each op its result, and returns the script's own error.
func (sc *script) settle(s *Store, ack *acknowledgement) error {
	for _, o := range sc.ops {
		o.sends += sc.sends
	}
	err := sc.decode(s, ack)
	for _, o := range sc.pings {
		o.err = err
	}
	for _, o := range sc.ops {
		switch word := o.result.word; {
		case err != nil:
			o.err = err
		case word == wordFailed:
			o.err = refusal{errors.New(o.result.text)}
		case o.kind.needsAck() && word != wordGone && word != wordBroken:
			o.err = ack.err
		default:
			o.err = nil
		}
	}
	return err
}

func (sc *script) decode(s *Store, ack *acknowledgement) error {
	fields, err := sc.cmd.Slice()
	if err != nil {
		return err
	}
	if len(fields) == 0 { // all were releases of plain strings
		for _, o := range sc.ops {
			o.result = result{}
		}
		return nil
	}
	reply := reader{fields: fields}
	packed, grant, now := next[string](&reply), next[int64](&reply), next[int64](&reply)
	state, ok := unpackState(packed)
	if !ok || reply.bad {
		return errReply
	}
	if sc.zone.learn(state, now, sc.reported, ack.durable) {
		s.notifyAll(sc.zone, core.Notice{}) // each renews, and learns whether it survived
	}
	if s.voter != nil {
		if err := s.voter.identify(packed[stateSize:]); err != nil {
			return err
		}
	}

	for _, o := range sc.ops {
		o.result = result{repeated: o.sends > 1, paused: now < state.pausedUntil}
		if o.kind.acquires() && s.voter == nil { // a vote is for its own proposal
			o.result.word, o.result.number = wordGranted, grant
		}
	}
	for len(reply.fields) > 0 {
		i, word, value := next[int64](&reply), next[string](&reply), next[any](&reply)
		if reply.bad || i < 1 || i > int64(len(sc.ops)) {
			return fmt.Errorf("%w: operation %d of %d", errReply, i, len(sc.ops))
		}
		r := &sc.ops[i-1].result
		r.word = word
		r.number, _ = value.(int64)
		r.text, _ = value.(string)
		r.fields, _ = value.([]any)
	}
	return nil
}

// A reader takes the fields of a reply in order.
type reader struct {
	fields []any
	bad    bool // a field was missing, or of another type
}

func next[T any](r *reader) (value T) {
	ok := len(r.fields) > 0
	if ok {
		value, ok = r.fields[0].(T)
		r.fields = r.fields[1:]
	}
	r.bad = r.bad || !ok
	return value
}
