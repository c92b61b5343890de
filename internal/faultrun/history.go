package faultrun

import (
	"fmt"
	"time"
)

// An Instant is a reading of a monotonic clock that all processes share.
type Instant = time.Duration

// A Kind says what an [Event] records.
type Kind string

// The steps of a transfer, in order. It ends with one of the last three, unless
// its process is killed.
const (
	Granted   Kind = "granted"   // Lock returned a hold
	Live      Kind = "live"      // the hold was still live after At
	Lingering Kind = "lingering" // it has read, and will not write until it is told to
	Committed Kind = "committed" // the database confirmed the write
	Refused   Kind = "refused"   // the fence refused the read or the write
	Failed    Kind = "failed"    // it may or may not have been written
)

// An Event is one line of a client's record.
type Event struct {
	Kind     Kind
	At       Instant
	Transfer string
	Client   string           `json:",omitempty"` // for Granted, as are Asked and Tokens
	Asked    Instant          `json:",omitempty"`
	Tokens   map[string]int64 `json:",omitempty"`
	Err      string           `json:",omitempty"`
}

// A Transfer is one hold on two accounts, and the outcome of the work under it.
type Transfer struct {
	ID, Client     string
	Tokens         map[string]int64 // by account
	Asked, Granted Instant
	// LiveUntil is 0 if the hold was never seen live. Otherwise it was live from
	// Granted to at least then, however its process was paused.
	LiveUntil Instant
	Stage     Kind // the last step other than Live
}

func (t *Transfer) String() string {
	return fmt.Sprintf("%s (tokens %v, asked %v, granted %v, live until %v, %s)",
		t.ID, t.Tokens, t.Asked, t.Granted, t.LiveUntil, t.Stage)
}

// A Fault is one step of the schedule.
type Fault struct {
	Name                     string
	Began, Healed, Recovered Instant
	// Unwarned names a client that was started after the store lost its data,
	// while no earlier client could reach the store. Its holds alone may overlap
	// those that earlier clients were granted before the fault healed.
	Unwarned string `json:",omitempty"`
}

// A History is what the clients saw, and what was done to them.
type History struct {
	Transfers []*Transfer // in the order of their Granted events
	Faults    []Fault

	byID map[string]*Transfer
}

// Add takes in an event. Those of one transfer must come in order.
func (h *History) Add(e Event) {
	switch e.Kind {
	case Granted:
		if h.byID == nil {
			h.byID = map[string]*Transfer{}
		}
		t := &Transfer{ID: e.Transfer, Client: e.Client, Tokens: e.Tokens, Asked: e.Asked, Granted: e.At, Stage: Granted}
		h.Transfers, h.byID[t.ID] = append(h.Transfers, t), t
	case Live:
		h.byID[e.Transfer].LiveUntil = e.At
	default:
		h.byID[e.Transfer].Stage = e.Kind
	}
}

// Count returns how many transfers are at the given stage.
func (h *History) Count(stage Kind) (n int) {
	for _, t := range h.Transfers {
		if t.Stage == stage {
			n++
		}
	}
	return n
}

// faultAt returns the last fault to begin by the given time.
func (h *History) faultAt(at Instant) (last Fault) {
	last.Name = "none"
	for _, f := range h.Faults {
		if f.Began <= at {
			last = f
		}
	}
	return last
}
