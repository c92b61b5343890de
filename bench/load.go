package main

import (
	"cmp"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"
)

// A load is one comparison. Its first contender is measured against the rest.
type load struct {
	name string
	// peers says that the rest are other libraries, so the ratio belongs in the chart.
	peers bool
	setUp func(*scope, *servers) []contender
}

// ourName is Pawl's as a contender.
const ourName = "Pawl"

type contender struct {
	name string
	run  func(time.Duration) sample
}

// A sample is one run of one contender.
type sample struct {
	rate       float64 // cycles a second
	p99, worst time.Duration
	inUse      float64 // the share of the time for which a single key was held
}

type outcome struct {
	load
	names   []string
	medians []sample
}

func (l load) measure(shared *servers, s settings) outcome {
	sc := &scope{}
	defer sc.stop()
	contenders := slices.DeleteFunc(l.setUp(sc, shared), func(c contender) bool { return !s.contenders.MatchString(c.name) })
	samples := make([][]sample, len(contenders))
	for _, c := range contenders {
		c.run(s.duration / 5) // connects, and loads scripts
	}
	for range s.rounds {
		for _, i := range rand.Perm(len(contenders)) { // so that none always follows the same one
			runtime.GC()
			samples[i] = append(samples[i], contenders[i].run(s.duration))
		}
	}

	o := outcome{load: l}
	for i, c := range contenders {
		o.names = append(o.names, c.name)
		o.medians = append(o.medians, sample{
			rate:  median(samples[i], func(s sample) float64 { return s.rate }),
			p99:   median(samples[i], func(s sample) time.Duration { return s.p99 }),
			worst: median(samples[i], func(s sample) time.Duration { return s.worst }),
			inUse: median(samples[i], func(s sample) float64 { return s.inUse }),
		})
	}
	return o
}

func median[T cmp.Ordered](samples []sample, field func(sample) T) T {
	values := make([]T, len(samples))
	for i, s := range samples {
		values[i] = field(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}
