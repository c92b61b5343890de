package faultrun

import (
	"cmp"
	"fmt"
	"slices"
)

// Books are the database's contents at one moment, read after the history.
type Books struct {
	Accounts map[string]Account
	Ledger   map[string]Posting // by transfer; written in the transfer's own transaction
}

// An Account opens at zero. A transfer writes back the values that it read, with
// its amount applied and Version one higher.
type Account struct{ Balance, Version int64 }

// A Posting is a transfer that the database committed.
type Posting struct {
	Payer, Payee string
	Amount       int64
}

// A Promise is a property of every history.
type Promise string

// The promises that [History.Check] judges.
const (
	Exclusion    Promise = "live holds never overlap"
	TokensRise   Promise = "tokens rise"
	NoLostUpdate Promise = "no update is lost"
)

// A Violation is evidence against a promise.
type Violation struct {
	Promise Promise
	Detail  string
	Allowed bool // the one documented exception; see [Fault.Unwarned]
}

// Check returns every violation in h and books.
func (h *History) Check(books Books) []Violation {
	byKey := map[string][]*Transfer{}
	for _, t := range h.Transfers {
		for key := range t.Tokens {
			byKey[key] = append(byKey[key], t)
		}
	}
	found := h.lostUpdates(books)
	for key, holds := range byKey {
		found = slices.Concat(found, h.overlaps(key, holds), h.fallingTokens(key, holds))
	}
	return found
}

func (h *History) overlaps(key string, holds []*Transfer) (found []Violation) {
	slices.SortFunc(holds, func(a, b *Transfer) int { return cmp.Compare(a.Granted, b.Granted) })
	var live []*Transfer
	for _, second := range holds {
		if second.LiveUntil == 0 {
			continue
		}
		live = slices.DeleteFunc(live, func(t *Transfer) bool { return t.LiveUntil <= second.Granted })
		for _, first := range live {
			fault := h.faultAt(second.Granted)
			found = append(found, Violation{
				Promise: Exclusion,
				Detail:  fmt.Sprintf("%s was held by %v and %v; last fault: %s", key, first, second, fault.Name),
				Allowed: second.Client == fault.Unwarned && first.Client != fault.Unwarned && first.Granted < fault.Healed,
			})
		}
		live = append(live, second)
	}
	return found
}

// fallingTokens finds each hold that came wholly before one whose token is no
// greater: it was granted before the other was asked for, or was last seen live
// before the other was first.
func (h *History) fallingTokens(key string, holds []*Transfer) (found []Violation) {
	slices.SortFunc(holds, func(a, b *Transfer) int { return cmp.Compare(a.Tokens[key], b.Tokens[key]) })
	var previous, lastAsked, lastLive *Transfer // among those with lower tokens
	for _, t := range holds {
		var later *Transfer
		switch {
		case previous == nil:
		case previous.Tokens[key] == t.Tokens[key]:
			later = previous
		case t.Granted < lastAsked.Asked:
			later = lastAsked
		case t.LiveUntil != 0 && lastLive != nil && t.LiveUntil < lastLive.Granted:
			later = lastLive
		}
		if later != nil {
			found = append(found, Violation{
				Promise: TokensRise,
				Detail:  fmt.Sprintf("%s went from %v to %v; last fault: %s", key, t, later, h.faultAt(later.Granted).Name),
			})
		}
		previous = t
		if lastAsked == nil || t.Asked > lastAsked.Asked {
			lastAsked = t
		}
		if t.LiveUntil != 0 && (lastLive == nil || t.Granted > lastLive.Granted) {
			lastLive = t
		}
	}
	return found
}

// lostUpdates replays the ledger. A write over a value that it had not read
// leaves the account's version short of its postings, whatever the amounts.
func (h *History) lostUpdates(books Books) (found []Violation) {
	report := func(format string, args ...any) {
		found = append(found, Violation{Promise: NoLostUpdate, Detail: fmt.Sprintf(format, args...)})
	}
	replayed := map[string]Account{}
	for _, p := range books.Ledger {
		replayed[p.Payer] = replayed[p.Payer].plus(-p.Amount)
		replayed[p.Payee] = replayed[p.Payee].plus(p.Amount)
	}
	for name, account := range books.Accounts {
		if account != replayed[name] {
			report("%s is %+v, but its postings come to %+v", name, account, replayed[name])
		}
	}
	for _, t := range h.Transfers {
		switch _, posted := books.Ledger[t.ID]; {
		case t.Stage == Committed && !posted:
			report("%v is not in the ledger", t)
		case t.Stage == Refused && posted:
			report("%v is in the ledger", t)
		}
	}
	return found
}

func (a Account) plus(amount int64) Account { return Account{a.Balance + amount, a.Version + 1} }
