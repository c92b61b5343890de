// Command bench times Pawl beside other Go lock libraries, on servers that it
// starts itself. It interleaves the contenders over several rounds, checks
// exclusion as it goes, and prints medians and ratios as Markdown.
//
//	go run -C bench . [-only regexp] [-rounds 5] [-time 700ms] [-chart file.svg]
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

type settings struct {
	loads, contenders *regexp.Regexp
	rounds            int
	duration          time.Duration
	chart, profile    string
}

func main() {
	log.SetFlags(0)
	logging.Disable()
	var s settings
	pattern := func(name, usage string, into **regexp.Regexp) {
		*into = regexp.MustCompile("")
		flag.Func(name, usage, func(text string) (err error) {
			*into, err = regexp.Compile(text)
			return err
		})
	}
	pattern("only", "run the loads whose name matches this `regexp`", &s.loads)
	pattern("who", "run the contenders whose name matches this `regexp`", &s.contenders)
	flag.IntVar(&s.rounds, "rounds", 5, "how often each contender runs each load")
	flag.DurationVar(&s.duration, "time", 700*time.Millisecond, "how long one run lasts")
	flag.StringVar(&s.chart, "chart", "", "draw the ratios to peers in this SVG `file`")
	flag.StringVar(&s.profile, "cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if s.rounds < 1 || s.duration <= 0 {
		log.Fatal("-rounds and -time must be positive")
	}
	if err := run(os.Stdout, s); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, s settings) error {
	if s.profile != "" {
		file, err := os.Create(s.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	servers := newServers()
	defer servers.stop()

	var outcomes []outcome
	ran := false
	for _, l := range slices.Concat(redisLoads(), storeLoads(), adapterLoads(), taskLoads(), saleLoads()) {
		if s.loads.MatchString(l.name) {
			o := l.measure(servers, s)
			o.print(out)
			outcomes, ran = append(outcomes, o), true
		}
	}
	for _, c := range censuses() {
		if s.loads.MatchString(c.name) {
			c.print(out)
			ran = true
		}
	}
	if title := "1,000 cron jobs due each second, 3 replicas"; s.loads.MatchString(title) {
		printCronBurst(out, title)
		ran = true
	}
	if !ran {
		return fmt.Errorf("no load matches %q", s.loads)
	}
	summarize(out, outcomes)
	if s.chart != "" {
		return os.WriteFile(s.chart, chart(outcomes), 0o644)
	}
	return nil
}
