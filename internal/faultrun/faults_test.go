//go:build unix

package faultrun

import (
	"time"

	"github.com/pawl-go/pawl/internal/rig"
)

const stopFault = "stop a client"

// clientFaults apply to every topology.
var clientFaults = []fault{
	{stopFault, func(_ *run, b *blow) { b.freeze(b.victim.Process) }},
	{"kill a client", func(_ *run, b *blow) { b.victim.Restart() }},
	{"partition a client", func(_ *run, b *blow) { b.partition((*rig.Proxy).Stall, b.victim.links) }},
	{"partition a client one way", func(_ *run, b *blow) { b.partition((*rig.Proxy).StallReplies, b.victim.links) }},
	{"delay links", func(r *run, b *blow) {
		links := r.links()
		each(links, func(link *rig.Proxy) { link.Delay(upTo(r.random, r.lease/5)) })
		time.Sleep(b.span)
		each(links, func(link *rig.Proxy) { link.Delay(0) })
	}},
	{"drop replies", func(r *run, b *blow) {
		mode := choose(b, rig.Cut, rig.Swallow)
		for end := now() + b.span; now() < end; time.Sleep(250 * time.Millisecond) {
			each(r.links(), func(link *rig.Proxy) { link.DropReply(mode, "") })
		}
		// TCP never resumes after a gap, so a connection with one must end.
		each(r.links(), func(link *rig.Proxy) {
			link.DropReply(mode, "no request has this text")
			link.CutAll()
		})
	}},
}

func each[T any](all []T, do func(T)) {
	for _, one := range all {
		do(one)
	}
}

func choose[T any](b *blow, options ...T) T { return options[b.pick%len(options)] }

func (b *blow) freeze(processes ...*rig.Process) {
	each(processes, (*rig.Process).Pause)
	time.Sleep(b.span)
	each(processes, (*rig.Process).Resume)
}

// partition ends either by delivering what was held back, or by losing it.
func (b *blow) partition(stall func(*rig.Proxy), links []*rig.Proxy) {
	each(links, stall)
	time.Sleep(b.span)
	if choose(b, false, true) {
		each(links, (*rig.Proxy).CutAll)
	}
	each(links, (*rig.Proxy).Resume)
}

func (r *run) links() (links []*rig.Proxy) {
	for _, c := range r.clients {
		links = append(links, c.links...)
	}
	return links
}

func (r *run) linksTo(server int) (links []*rig.Proxy) {
	for _, c := range r.clients {
		links = append(links, c.links[server])
	}
	return links
}
