package redisx

import (
	"fmt"
	"time"

	"github.com/pawl-go/pawl/core"
)

// A Verb is what a [Request] asks of a voter.
type Verb opKind

// The verbs for a lock. Each is safe to repeat.
const (
	Try       = Verb(opTry)     // vote for an attempt, which proposes a grant, or else note that its entry waits
	WriteBack = Verb('w')       // record the agreed grant, if the attempt still has the vote
	Renew     = Verb(opRenew)   // restart the lease, likewise
	Restore   = Verb('s')       // record an attempt that a majority has confirmed, if the key is free
	Undo      = Verb('u')       // take back the vote for one attempt, whose entry waits on
	Release   = Verb(opRelease) // forget the entry
	Break     = Verb(opBreak)   // mark the holder as broken
	Inspect   = Verb(opInspect) // describe the holder
)

// The verbs for a mark.
const (
	Read    = Verb('g') // say what was last accepted
	Promise = Verb('h') // say so too, and accept no lower ballot from now on
	Accept  = Verb('c') // record a text, unless a higher ballot was promised
)

// A Request can be sent to any voter of the panel that made it.
type Request struct {
	verb     Verb
	key, arg string
	ttl      time.Duration
}

// An Attempt is one bid by an entry for a majority.
type Attempt struct {
	Number int64 // never used twice by one entry
	Rank   int64 // the waiter with the lowest goes first; 0 does not wait
}

// LockRequest returns a request about an attempt by e.
func (p *Panel) LockRequest(verb Verb, e core.Entry, a Attempt) Request {
	return Request{verb, p.keys.key(shardOf(e.Key), kindLock, e.Key), entryText(p.process, e, a.Number, a.Rank), e.TTL}
}

// MarkRequest returns a request about a mark. Only Accept uses text and ttl.
func (p *Panel) MarkRequest(verb Verb, name string, ballot int64, text string, ttl time.Duration) Request {
	return Request{verb: verb, key: p.keys.key(shardOf(name), kindMark, name), arg: fmt.Sprintf("%d %d %s", ballot, millis(ttl), text)}
}

// Process tells this panel from all others.
func (p *Panel) Process() string { return p.process }

// A Call is a request on its way to one voter and back.
type Call struct {
	op       op
	answered func(Answer)
}

// Send queues r and returns at once. Unless it returns an error or the call is
// withdrawn, answered is called once, on another goroutine, and must be quick.
// Calls may overtake each other.
func (v *Voter) Send(r Request, answered func(Answer)) (*Call, error) {
	if err := v.unready.Load(); err != nil {
		return nil, *err
	}
	c := &Call{answered: answered}
	c.op = op{kind: opKind(r.verb), zone: v.store.zones[0], key: r.key, arg: r.arg, ttl: r.ttl, call: c}
	v.node.submit(&c.op)
	return c, nil
}

// Withdraw cancels c if it has not been sent, and reports whether it did.
func (c *Call) Withdraw() bool { return c.op.over.CompareAndSwap(false, true) }

func (c *Call) answer() { c.answered(Answer{Err: c.op.err, result: c.op.result}) }

// An Answer is a voter's reply. After an error, the request may or may not have
// taken effect, and the methods mean nothing.
type Answer struct {
	Err    error
	result result
}

// Agreed reports whether the voter did as it was asked.
func (a Answer) Agreed() bool {
	return a.result.word == "" || a.result.word == wordDone || a.result.word == wordGranted
}

// Abstained reports whether the voter was too young to say yes or no.
func (a Answer) Abstained() bool { return a.result.word == wordPaused }

// Young reports whether the voter would have abstained from a vote.
func (a Answer) Young() bool { return a.result.paused }

// Broken reports whether a renewal found its holder broken.
func (a Answer) Broken() bool { return a.result.word == wordBroken }

// Repeated reports whether the request may have run more than once.
func (a Answer) Repeated() bool { return a.result.repeated }

// Grant is the voter's number for a Try that it agreed to. It may be 0 if that is
// the one that was proposed.
func (a Answer) Grant() int64 { return a.result.number }

// Obstacle says, of a Try that got no vote, for how long that stands unless the
// key is renewed or released, and which rival has it, if one does.
func (a Answer) Obstacle() (lasts time.Duration, rival string) {
	if a.Abstained() {
		return time.Duration(a.result.number) * time.Millisecond, ""
	}
	reply := reader{fields: a.result.fields}
	return time.Duration(next[int64](&reply)) * time.Millisecond, next[string](&reply)
}

// Holder is the answer to Inspect. Its Token is 0 if the key has none.
func (a Answer) Holder() core.EntryInfo {
	if info, _ := keyInfo("", a.result); len(info.Holders) > 0 {
		return info.Holders[0]
	}
	return core.EntryInfo{}
}

// A Register is what one voter has of a mark.
type Register struct {
	Promised int64         // a new ballot should be greater
	Accepted int64         // the ballot of Text
	TTL      time.Duration // what is left; 0 for ever
	Text     string        // empty if absent or expired
}

// Register is the answer to a verb for a mark.
func (a Answer) Register() Register {
	reply := reader{fields: a.result.fields}
	return Register{
		Promised: next[int64](&reply),
		Accepted: next[int64](&reply),
		TTL:      time.Duration(next[int64](&reply)) * time.Millisecond,
		Text:     next[string](&reply),
	}
}
