package panel

import (
	"slices"
	"time"
)

const (
	decades        = 10 // from a microsecond to over two hours
	stepsPerDecade = 10
)

// bounds are the upper bounds of a histogram's buckets. The last bucket also
// takes whatever is longer.
var bounds = func() (b [decades * stepsPerDecade]time.Duration) {
	steps := [stepsPerDecade]int64{100, 125, 150, 200, 250, 300, 400, 500, 600, 800}
	unit := int64(time.Microsecond / 100)
	for decade := range decades {
		for i, step := range steps {
			b[decade*stepsPerDecade+i] = time.Duration(step * unit)
		}
		unit *= 10
	}
	return b
}()

type histogram struct {
	counts  [len(bounds)]uint32
	longest time.Duration
}

func (h *histogram) add(d time.Duration) {
	i, _ := slices.BinarySearch(bounds[:len(bounds)-1], d)
	h.counts[i]++
	h.longest = max(h.longest, d)
}

func (h *histogram) merge(other *histogram) {
	for i, n := range other.counts {
		h.counts[i] += n
	}
	h.longest = max(h.longest, other.longest)
}

// quantiles are in seconds. Each is a bucket's bound, so it errs upwards, by at
// most a third.
type quantiles struct {
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
}

// quantiles returns nil for an empty histogram.
func (h *histogram) quantiles() *quantiles {
	var total uint64
	for _, n := range h.counts {
		total += uint64(n)
	}
	if total == 0 {
		return nil
	}
	percentile := func(p uint64) float64 {
		var seen uint64
		for i, n := range h.counts[:len(bounds)-1] {
			if seen += uint64(n); seen*100 >= total*p {
				return min(bounds[i], h.longest).Seconds()
			}
		}
		return h.longest.Seconds()
	}
	return &quantiles{P50: percentile(50), P99: percentile(99)}
}

// A bar counts the durations above the bar before it, up to UpTo seconds.
type bar struct {
	UpTo  float64 `json:"upTo"`
	Count uint64  `json:"count"`
}

// bars merges the buckets into steps of 1, 2 and 5, which are few enough to read.
func (h *histogram) bars() []bar {
	var bars []bar
	var count uint64
	for i, n := range h.counts {
		count += uint64(n)
		if step := i % stepsPerDecade; step == 0 || step == 3 || step == 7 {
			bars, count = append(bars, bar{UpTo: bounds[i].Seconds(), Count: count}), 0
		}
	}
	if count > 0 {
		bars = append(bars, bar{UpTo: h.longest.Seconds(), Count: count})
	}
	return bars
}
