package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

func table(out io.Writer, title string, columns ...string) {
	fmt.Fprintf(out, "\n### %s\n\n", title)
	row(out, columns...)
	fmt.Fprintf(out, "|---|%s\n", strings.Repeat("--:|", len(columns)-1))
}

func row(out io.Writer, cells ...string) { fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | ")) }

func (o outcome) print(out io.Writer) {
	table(out, o.name, "", "a second", "first ÷ this", "p99 wait", "worst wait", "key in use")
	for i, m := range o.medians {
		inUse := ""
		if m.inUse > 0 {
			inUse = fmt.Sprintf("%.0f%%", 100*m.inUse)
		}
		row(out, o.names[i], count(m.rate), times(o.medians[0].rate/m.rate), span(m.p99), span(m.worst), inUse)
	}
}

// fastestPeer returns the index of the peer with the highest rate, or 0 if none ran.
func (o outcome) fastestPeer() (fastest int) {
	for i, name := range o.names {
		if i > 0 && name != noLock.name && (fastest == 0 || o.medians[i].rate > o.medians[fastest].rate) {
			fastest = i
		}
	}
	return fastest
}

func (o outcome) ratio() float64 { return o.medians[0].rate / o.medians[o.fastestPeer()].rate }

func withPeers(outcomes []outcome) []outcome {
	return slices.DeleteFunc(slices.Clone(outcomes), func(o outcome) bool { return !o.peers || o.fastestPeer() == 0 || o.names[0] != ourName })
}

func summarize(out io.Writer, outcomes []outcome) {
	if outcomes = withPeers(outcomes); len(outcomes) == 0 {
		return
	}
	table(out, "Pawl against the fastest peer", "Load", "Pawl", "Peer", "Ratio", "p99 wait", "Peer's p99", "Worst wait", "Peer's worst", "Fastest peer")
	for _, o := range outcomes {
		ours, theirs := o.medians[0], o.medians[o.fastestPeer()]
		row(out, o.name, count(ours.rate), count(theirs.rate), times(o.ratio()),
			span(ours.p99), span(theirs.p99), span(ours.worst), span(theirs.worst), o.names[o.fastestPeer()])
	}
}

// chart draws each ratio as a bar from 1x, on a logarithmic scale.
func chart(outcomes []outcome) []byte {
	const (
		width, top, step = 860, 56, 24
		origin, doubling = 420, 85 // where 1x is, and the width of a factor of two
	)
	outcomes = withPeers(outcomes)
	height := top + step*len(outcomes) + 12
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
<text x="12" y="22" font-weight="bold">Pawl's throughput as a multiple of the fastest peer's</text>
`, width, height)
	for i := range 5 {
		fmt.Fprintf(&svg, `<path d="M%[1]d %[2]dV%[3]d" stroke="#d0d7de"/><text x="%[1]d" y="%[4]d" text-anchor="middle" fill="#57606a">%[5]dx</text>`+"\n",
			origin+doubling*i, top-6, height-8, top-12, 1<<i)
	}
	for i, o := range outcomes {
		y, length, color := top+step*i, doubling*min(math.Log2(o.ratio()), 4.5), "#1f6feb"
		if length < 0 {
			color = "#bc4c00"
		}
		fmt.Fprintf(&svg, `<text x="12" y="%[1]d">%[2]s</text><rect x="%.0[3]f" y="%[4]d" width="%.0[5]f" height="16" fill="%[6]s"/><text x="%.0[7]f" y="%[1]d">%[8]s</text>`+"\n",
			y+13, html.EscapeString(o.name), origin+min(length, 0), y, max(math.Abs(length), 1), color, origin+max(length, 0)+6, times(o.ratio()))
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

// count gives three significant digits, with commas.
func count(n float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", n), 64)
	digits := fmt.Sprintf("%.0f", rounded)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func times(ratio float64) string {
	if ratio >= 10 {
		return fmt.Sprintf("%.1fx", ratio)
	}
	return fmt.Sprintf("%.2fx", ratio)
}

func span(d time.Duration) string {
	switch ms := d.Seconds() * 1000; {
	case d == 0:
		return ""
	case ms < 1:
		return fmt.Sprintf("%.2f ms", ms)
	case ms < 10:
		return fmt.Sprintf("%.1f ms", ms)
	default:
		return fmt.Sprintf("%.0f ms", ms)
	}
}
