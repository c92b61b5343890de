package queue

// An order is a key's queue at one moment. Positions count from 0.
type order struct {
	names []string
	// For each position, the last entry up to there with the least limit.
	tightest []struct{ position, limit int }
}

func orderOf(names []string) order {
	o := order{names: names, tightest: make([]struct{ position, limit int }, len(names))}
	for p, name := range names {
		o.tightest[p].position, o.tightest[p].limit = p, limitOf(name)
		if p > 0 && o.tightest[p-1].limit < o.tightest[p].limit {
			o.tightest[p] = o.tightest[p-1]
		}
	}
	return o
}

func (o order) holds(p int) bool { return p < o.tightest[p].limit }

// holders returns how many entries hold. They are at the front.
func (o order) holders() int {
	n := 0
	for n < len(o.names) && o.holds(n) {
		n++
	}
	return n
}

// blockers returns entries of which one must go before the waiter at p can hold.
func (o order) blockers(p int) []string {
	at, limit := o.tightest[p].position, o.tightest[p].limit
	if limit == 1 && at < p {
		return o.names[at : at+1]
	}
	// While the tightest entry and these all stay, p is past its limit.
	ahead := o.names[p-limit : p : p]
	if at < p-limit {
		return append(ahead, o.names[at])
	}
	return ahead
}
