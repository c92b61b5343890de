package etcdstore

import (
	"slices"
	"sync"
)

// slots numbers a session's entries so that they use the same few etcd keys over
// and over. A range visits every key that was deleted since the last compaction,
// so with a new one for each entry, a lock would slow down with each use.
type slots struct {
	mu         sync.Mutex
	taken      map[string][]bool // by key; never ends in false
	generation int
}

// take returns the least slot of key that is free.
func (s *slots) take(key string) (generation, slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken == nil {
		s.taken = make(map[string][]bool)
	}
	taken := s.taken[key]
	if slot = slices.Index(taken, false); slot < 0 {
		slot, taken = len(taken), append(taken, false)
	}
	taken[slot], s.taken[key] = true, taken
	return s.generation, slot
}

// free gives a slot back. If a delete of it may still be on its way, no entry
// may ever have that name again, and a new generation begins.
func (s *slots) free(key string, slot int, deletePending bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if deletePending {
		s.generation++
	}
	taken := s.taken[key]
	taken[slot] = false
	for len(taken) > 0 && !taken[len(taken)-1] {
		taken = taken[:len(taken)-1]
	}
	if s.taken[key] = taken; len(taken) == 0 {
		delete(s.taken, key)
	}
}
