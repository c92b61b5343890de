package faultrun

import (
	"slices"
	"testing"
)

func hold(client string, token int64, asked, granted, liveUntil Instant) *Transfer {
	return &Transfer{Client: client, Tokens: map[string]int64{"k": token}, Asked: asked, Granted: granted, LiveUntil: liveUntil}
}

func TestCheckJudgesHistories(t *testing.T) {
	const allowed Promise = "allowed"
	unseen := []Fault{{Began: 15, Healed: 50, Unwarned: "new"}}
	twoPostings := map[string]Posting{"t1": {"ann", "bob", 5}, "t2": {"bob", "ann", 5}}
	for name, c := range map[string]struct {
		holds  []*Transfer
		faults []Fault
		books  Books
		want   []Promise
	}{
		"one after another":  {holds: []*Transfer{hold("a", 1, 1, 10, 20), hold("b", 2, 2, 21, 30)}},
		"heard of too late":  {holds: []*Transfer{hold("a", 1, 1, 25, 0), hold("b", 2, 2, 21, 30)}},
		"overlap":            {holds: []*Transfer{hold("a", 1, 1, 10, 22), hold("b", 2, 2, 21, 30)}, want: []Promise{Exclusion}},
		"token repeats":      {holds: []*Transfer{hold("a", 1, 1, 10, 0), hold("b", 1, 2, 21, 0)}, want: []Promise{TokensRise}},
		"falls for a waiter": {holds: []*Transfer{hold("a", 2, 1, 10, 20), hold("b", 1, 2, 21, 30)}, want: []Promise{TokensRise}},
		"falls after a loss": {holds: []*Transfer{hold("a", 2, 1, 10, 0), hold("b", 1, 11, 21, 0)}, want: []Promise{TokensRise}},
		"one hold spans two": {
			holds: []*Transfer{hold("a", 1, 1, 10, 90), hold("b", 2, 2, 21, 30), hold("c", 3, 3, 31, 40)},
			want:  []Promise{Exclusion, Exclusion},
		},
		"unwarned client overlaps": {
			holds: []*Transfer{hold("a", 1, 1, 10, 22), hold("new", 2, 16, 21, 30)}, faults: unseen, want: []Promise{allowed},
		},
		"earlier client overlaps in the same fault": {
			holds: []*Transfer{hold("a", 1, 1, 10, 22), hold("b", 2, 16, 21, 30)}, faults: unseen, want: []Promise{Exclusion},
		},
		"unwarned client overlaps itself": {
			holds: []*Transfer{hold("new", 1, 16, 17, 22), hold("new", 2, 16, 21, 30)}, faults: unseen, want: []Promise{Exclusion},
		},
		"books agree": {books: Books{map[string]Account{"ann": {0, 2}, "bob": {0, 2}}, twoPostings}},
		"lost updates cancel out": {
			books: Books{map[string]Account{"ann": {0, 1}, "bob": {0, 2}}, twoPostings}, want: []Promise{NoLostUpdate},
		},
		"commit vanishes": {holds: []*Transfer{{ID: "t1", Stage: Committed}}, want: []Promise{NoLostUpdate}},
		"refusal lands": {
			holds: []*Transfer{{ID: "t1", Stage: Refused}, {ID: "t2", Stage: Failed}},
			books: Books{Ledger: twoPostings}, want: []Promise{NoLostUpdate},
		},
	} {
		var got []Promise
		for _, v := range (&History{Transfers: c.holds, Faults: c.faults}).Check(c.books) {
			if v.Allowed {
				v.Promise = allowed
			}
			got = append(got, v.Promise)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
